// The producers: a thread that loads A through TMA, and one that loads B.
#ifndef KERNELS_HOPPER_PRODUCERS_CUH_
#define KERNELS_HOPPER_PRODUCERS_CUH_

#include "kernels/hopper/block.cuh"

namespace hopper {

// For each multiprocessor, whether a block there has much of its B left. No result depends on it.
__device__ uint32_t streaming[256];

TL_INLINE uint32_t *own_streaming() { return &streaming[multiprocessor() % 256]; }

// Lets the next launch start. One thread calls it, once it has followed the launches before.
TL_INLINE void release_next_launch(const Block &block) {
  if (block.plan.handover) {
    store_relaxed(own_streaming(), 1);
  }
  arrive(block.waited());
  launch_dependents();
}

// The block must outlive the last arrivals of the other blocks' consumers.
TL_INLINE void outlast_arrivals(const Block &block, Ring ring) {
#pragma unroll 1
  for (uint32_t i = 0; block.sharers() > 1 && i < block.plan.stages; i++) {
    wait_for_phase(ring.empty(), ring.lap ^ 1);
    ring.advance(block.plan);
  }
}

enum Operand { kA, kB, kPackedB };

template <Operand kOperand>
class Producer {
 public:
  TL_INLINE explicit Producer(const Block &block) : block_(block), plan_(block.plan) {
    const tl_hopper_rank rank = block.rank();
    // B is shared by the blocks along m, and A by those along n.
    sharers_ = kIsB ? plan_.team_m : plan_.team_n;
    part_ = kIsB ? rank.m : rank.n;
    blocks_ = sharers_ == 1 ? 0 : kIsB ? block.b_blocks() : block.a_blocks();
  }

  // The whole warp calls it. `problem` is the first in the parameter.
  TL_INLINE void run(const tl_hopper_problem *problem) {
    if (block_.header.common.count == 1 && !block_.header.common.table && elected()) {
      if (kOperand != kPackedB) {
        prefetch_map(block_.map(block_.first_set, kIsB));
      }
      if (kIsB && plan_.maps_c) {
        prefetch_map(block_.map(block_.first_set, TL_HOPPER_MAP_C));
      }
    }
    // The scheduler warp takes a microsecond to find the first tile.
    const bool knows_first = plan_.first_height;
    if (knows_first) {
      take(tl_hopper_locate_first(&plan_, problem, tl_hopper_teams(&plan_, blockIdx.x),
                                  block_.rank()));
    }
    __syncwarp();
    block_.join(block_.sharers() > 1);
    if (elected()) {
      if (knows_first) {
        leave_slot();
      }
      produce(knows_first || next_tile());
    }
  }

 private:
  static constexpr bool kIsB = kOperand != kA;

  TL_INLINE void produce(bool any) {
    if constexpr (kIsB) {
      start_on_b(any);
    } else if (!any) {
      start_on_a();
    }
#pragma unroll 1
    for (; any; any = next_tile()) {
      if (kIsB && plan_.read_once) {
        blocks_ ? load<true, kIsB>() : load<false, kIsB>();
      } else {
        blocks_ ? load<true, false>() : load<false, false>();
      }
    }
    if constexpr (kIsB) {
      hand_over();
    } else {
      outlast_arrivals(block_, ring_);
    }
  }

  template <bool kMulticast, bool kReadOnce>
  TL_INLINE void load() {
    if constexpr (kOperand == kPackedB) {
      load_cells<kMulticast, kReadOnce>();
    } else if (load_.boxes.count > sharers_) {
      load_boxes<kMulticast, kReadOnce, false>();
    } else {
      load_boxes<kMulticast, kReadOnce, true>();
    }
  }

  TL_INLINE void take(const tl_hopper_tile &tile) {
    const uint32_t flags = tile.flags;
    load_ = kIsB ? tile.b : tile.a;
    map_ = block_.map(tile.maps, kIsB);
    mn_major_ = kIsB ? tl_hopper_b_is_mn_major(flags) : tl_hopper_a_is_mn_major(flags);
    up_distance_ = kIsB && flags & TL_GEMM_CONCATENATED ? tile.up_distance : 0;
    k_first_ = tile.k_first;
    k_tiles_ = tile.k_tiles;
  }

  TL_INLINE void leave_slot() {
    arrive(block_.retired(slot_.index));
    slot_.advance(kSlots);
  }

  TL_INLINE bool next_tile() {
    wait_for_phase(block_.located(slot_.index), slot_.lap);
    const tl_hopper_tile &tile = block_.slot(slot_.index);
    const bool ends = tile.flags & TL_HOPPER_END;
    take(tile);
    leave_slot();
    return !ends;
  }

  TL_INLINE Box box_at(uint32_t box, uint32_t k) const {
    const uint32_t line = tl_hopper_box_line(load_, box, up_distance_);
    return {map_, mn_major_ ? line : k, mn_major_ ? k : line, load_.entry};
  }

  // Each box of packed weights is a slice. One beyond the last is never stored, so any will do.
  TL_INLINE uint64_t slice_at(uint32_t box) const {
    const tl_hopper_header &header = block_.header;
    const uint32_t slice =
        min(tl_hopper_box_line(load_, box, up_distance_) / kSlice, header.b_slices - 1);
    return header.b + load_.entry * header.b_stride + slice * header.b_pitch;
  }

  // The place of a k-tile's cell in its slice, whose last cell may be short.
  TL_INLINE uint32_t cell_at(uint32_t k_tile) const {
    const tl_packed_form form = block_.extras().packed;
    const uint32_t cell = form.format == TL_PACKED_FP8_BOTH ? k_tile : k_tile / 2;
    return min(tl_packed_first_cell(form) + cell * form.cell_bytes,
               static_cast<uint32_t>(block_.header.b_pitch));
  }

  TL_INLINE void prefetch(uint32_t k_tiles) const {
#pragma unroll 1
    for (uint32_t i = 0; i < (kOperand == kPackedB ? min(k_tiles, 1) : k_tiles); i++) {
#pragma unroll 1
      for (uint32_t box = part_; box < load_.boxes.count; box += sharers_) {
        if constexpr (kOperand == kPackedB) {
          const uint32_t first = cell_at(k_first_);
          prefetch_bytes(slice_at(box) + first, cell_at(k_first_ + k_tiles) - first);
        } else {
          prefetch_box(box_at(box, (k_first_ + i) * TL_HOPPER_K));
        }
      }
    }
  }

  // Memory would idle from one launch's last load to the next one's first. So B starts to arrive as
  // the block before this one runs out; any sooner would only slow that block. A B that is not
  // known to be ready comes no further than L2.
  TL_INLINE void start_on_b(bool any) {
    while (plan_.handover && !phase_has_ended(block_.waited(), 0) &&
           load_relaxed(own_streaming())) {
    }
    if (!(block_.header.common.order & TL_GEMM_B_READY)) {
      if (any && !phase_has_ended(block_.waited(), 0)) {
        prefetch(min(k_tiles_, plan_.stages * plan_.depth));
      }
      wait_for_operands(block_.header.common);
    }
  }

  TL_INLINE void start_on_a() {
    wait_for_operands(block_.header.common);
    release_next_launch(block_);
    started_ = true;
  }

  // This loop sets the pace of small tiles, so its usual form, at most one box for each block, is
  // apart.
  template <bool kMulticast, bool kReadOnce, bool kOneBox>
  TL_INLINE void load_boxes() {
    const bool on_m_side = kIsB == plan_.swapped;
    const uint32_t k_step = kIsB ? TL_HOPPER_K : tl_hopper_k_tile(block_.extras().packed.format);
    const uint32_t box_bytes = load_.boxes.lines * kLine, bytes = load_.boxes.count * box_bytes;
    const uint32_t offset = (on_m_side ? plan_.m_offset : plan_.n_offset) + part_ * box_bytes;
    const uint32_t step = on_m_side ? plan_.m_step : plan_.n_step;
    const uint32_t x_step = mn_major_ ? 0 : k_step, y_step = k_step - x_step;
    uint32_t k = k_first_ * k_step;
    Box own = box_at(part_, k);
    // As late as can be, since the first load follows at once.
    if (!kIsB && !started_) {
      start_on_a();
    }
#pragma unroll 1
    for (uint32_t left = k_tiles_; left > 0; ring_.advance(plan_), issued_++) {
      uint32_t count = min(left, uint32_t{plan_.depth}), shared = ring_.memory + offset;
      left -= count;
      wait_for_phase(ring_.empty(), ring_.lap ^ 1);
      arrive_expecting(ring_.full(), count * bytes);
#pragma unroll 1
      do {
        if constexpr (kOneBox) {
          if (!kMulticast || part_ < load_.boxes.count) {
            load_box<kMulticast, kReadOnce>(shared, own, ring_.full(), blocks_);
          }
          own.x += x_step;
          own.y += y_step;
        } else {
#pragma unroll 1
          for (uint32_t box = part_; box < load_.boxes.count; box += kMulticast ? sharers_ : 1) {
            load_box<kMulticast, kReadOnce>(shared + (box - part_) * box_bytes, box_at(box, k),
                                            ring_.full(), blocks_);
          }
          k += k_step;
        }
        shared += step;
      } while (--count);
    }
  }

  template <bool kMulticast, bool kReadOnce>
  TL_INLINE void load_cells() {
    uint64_t slices[4];
#pragma unroll
    for (uint32_t box = 0; box < 4; box++) {
      slices[box] = slice_at(box);
    }
    const uint32_t end = cell_at(k_first_ + k_tiles_);
#pragma unroll 1
    for (uint32_t at = cell_at(k_first_); at < end;
         at += plan_.slice_bytes, ring_.advance(plan_), issued_++) {
      const uint32_t bytes = min(end - at, plan_.slice_bytes),
                     shared = ring_.memory + plan_.m_offset;
      wait_for_phase(ring_.empty(), ring_.lap ^ 1);
      const uint32_t missing = at + bytes == block_.header.b_pitch ? block_.header.b_missing : 0;
      arrive_expecting(ring_.full(), (bytes + missing) * load_.boxes.count);
#pragma unroll
      for (uint32_t box = 0; box < 4; box++) {
        if (box < load_.boxes.count && (box & (sharers_ - 1)) == part_) {
          load_bytes<kMulticast, kReadOnce>(shared + box * plan_.slice_bytes, slices[box] + at,
                                            bytes, ring_.full(), blocks_);
        }
      }
      if (missing) {
        repeat_last_plane<kMulticast>(shared + bytes, missing);
      }
    }
  }

  // The last plane stands in for those that the last cell lacks, and multiplies the zeros that TMA
  // gives for A. Stale bytes could be NaN.
  template <bool kMulticast>
  TL_INLINE void repeat_last_plane(uint32_t shared, uint32_t bytes) const {
    const uint32_t plane = tl_packed_plane_bytes(block_.extras().packed.format);
#pragma unroll 1
    for (uint32_t box = part_; box < load_.boxes.count; box += sharers_) {
#pragma unroll 1
      for (uint32_t done = 0; done < bytes; done += plane) {
        load_bytes<kMulticast, false>(shared + box * plan_.slice_bytes + done,
                                      slice_at(box) + block_.header.b_pitch - plane, plane,
                                      ring_.full(), blocks_);
      }
    }
  }

  // Waits until all but the last few stages have arrived. No later load reuses their barriers.
  TL_INLINE void hand_over() const {
    if (!plan_.handover) {
      return;
    }
    wait_for_phase(block_.waited(), 0);
    const uint32_t back = plan_.handover, next = ring_.barrier / sizeof(uint64_t);
    if (back <= issued_) {
      const bool wraps = next < back;
      wait_for_phase(block_.full(next - back + (wraps ? plan_.stages : 0)), ring_.lap ^ wraps);
    }
    store_relaxed(own_streaming(), 0);
  }

  const Block &block_;
  const tl_hopper_plan &plan_;
  uint32_t sharers_, part_;
  uint16_t blocks_;
  Cursor slot_;
  Ring ring_;
  uint32_t issued_ = 0;  // Stages.
  bool started_ = false;

  // Of the present tile.
  tl_hopper_load load_;
  uint64_t map_;
  bool mn_major_;
  uint32_t up_distance_, k_first_, k_tiles_;
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_PRODUCERS_CUH_
