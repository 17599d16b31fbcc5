// The persistent Hopper kernel. A block has these roles, joined by rings of barriers:
//
//   the scheduler warp looks tiles up, a few ahead;
//   two producers fill the stages, one with A and one with B, so that B can start before the wait
//   for the previous launch; one or two consumers, a warpgroup each, multiply their slices of the M
//   side and store them.
//
// A tile's shape and the stages' layout come from the plan, so few entries serve every size.
#ifndef KERNELS_HOPPER_HOPPER_CUH_
#define KERNELS_HOPPER_HOPPER_CUH_

#include "kernels/hopper/epilogue.cuh"
#include "kernels/hopper/gather.cuh"
#include "kernels/hopper/mainloop.cuh"
#include "kernels/hopper/scheduler.cuh"

namespace hopper {

template <class Loop, class Input, int kAccumulators, int kSlices>
TL_INLINE void consume(const Block &block, uint32_t consumer) {
  Stages stages(block);
  Loop mainloop(block, stages, consumer);
  Epilogue<Input, kAccumulators, kSlices> epilogue(block, consumer);
  const uint32_t own_split = block.rank().split;
  // A tile's first wgmma replaces the sums. Zeros take time, but free the unused ones' registers.
  constexpr bool kKeepsSums = kAccumulators == TL_HOPPER_LARGE_ACCUMULATORS && !Loop::kPacked;
  float acc[kAccumulators] = {};
#pragma unroll 1
  for (Cursor at;; at.advance(kSlots)) {
    wait_for_phase(block.located(at.index), at.lap);
    const tl_hopper_tile &tile = block.slot(at.index);
    const uint32_t flags = uniform(tile.flags), k_tiles = uniform(tile.k_tiles);
    if (flags & TL_HOPPER_END) {
      break;
    }
    Range range = {0, uniform(block.plan.swapped ? tile.m : tile.n)};
    const uint32_t m_lines = uniform(m_side_lines(block, tile));
    const bool has_lines = consumer * kSlice < m_lines;
    if (!kKeepsSums) {
#pragma unroll
      for (float &sum : acc) {
        sum = 0;
      }
    }
    if (has_lines && k_tiles) {
      mainloop.multiply(acc, tile, flags, range.end, k_tiles);
    } else {
      mainloop.skip(k_tiles);
      if (kKeepsSums) {
        zero_sums<0, kAccumulators, 1>(acc);
      }
    }
    if (block.plan.drains) {
      drain_stages(block, own_split);
    }
    if (has_lines) {
      if (block.plan.splits > 1) {
        range = add_splits<kAccumulators, kSlices>(acc, block, consumer, own_split, range.end);
      }
      stages.follow_previous_launch();
      epilogue.store(acc, tile, flags, m_lines, range);
    }
    if (block.plan.one_tile) {
      break;
    }
    block.retire(at.index);
  }
  epilogue.finish();
  outlast_joined_grid(block.header.common);
}

TL_INLINE Block open_block(const tl_hopper_parameter &parameter) {
  const tl_hopper_header &header = parameter.header;
  const char *sets =
      header.common.table ? reinterpret_cast<const char *>(header.common.table) : parameter.bytes;
  uint32_t index = 0;
  if (header.plan_count > 1) {
    wait_for_offsets(header.common);
    index = uniform(tl_hopper_pick_plan(&header, load_global<int32_t>(header.extras.offsets)));
  }
  index = uniform(index);
  return {header, header.plans[index], index, sets};
}

template <template <class, int, int> class Loop, class Input, int kAccumulators, int kSlices>
TL_INLINE void run(const tl_hopper_parameter &parameter) {
  using OwnLoop = Loop<Input, kAccumulators, kSlices>;
  constexpr bool kSmall = kAccumulators == TL_HOPPER_SMALL_ACCUMULATORS, kPacked = OwnLoop::kPacked;
  constexpr uint32_t kMaxRows = kPacked ? TL_HOPPER_MAX_PACKED_WIDTH(kAccumulators, kSlices, 0)
                                        : TL_HOPPER_MAX_WIDTH(kAccumulators, kSlices);
  const Block block = open_block(parameter);
  const uint32_t warp = uniform(threadIdx.x / 32);
  // The three warpgroups start with 80 or 168 registers each, and only trade them.
  if (warp < 8) {
    block.init_barriers(warp);
    block.join(true);
    grow_registers<kSmall ? 96 : 224>();
    if (warp / 4 < block.plan.consumers) {
      consume<OwnLoop, Input, kAccumulators, kSlices>(block, warp / 4);
    }
    return;
  }
  shrink_registers<kSmall ? 48 : 56>();
  const auto *problem =
      reinterpret_cast<const tl_hopper_problem *>(parameter.bytes + tl_hopper_problem_offset(0));
  if (warp == 8 && block.header.common.table) {
    schedule<true>(block, global_at<const char>(block.header.common.table));
  } else if (warp == 8) {
    schedule<false>(block, parameter.bytes);
  } else if (warp == 9) {
    Producer<kPacked ? kPackedB : kB>(block).run(problem);
  } else if (block.extras().rows) {
    gather_rows<kMaxRows>(block);
  } else if (warp == 10) {
    Producer<kA>(block).run(problem);
  } else if (kPacked && block.extras().a_scales_row_step) {
    gather_scales(block);
  } else {
    block.join(false);
  }
}

}  // namespace hopper

#define TL_HOPPER_KERNEL(prefix, Loop, Input, accumulators, slices)                               \
  extern "C" __global__ __launch_bounds__(TL_HOPPER_THREADS,                                      \
                                          TL_HOPPER_LARGE_ACCUMULATORS / accumulators) void       \
      prefix##_##accumulators##_##slices(const __grid_constant__ tl_hopper_parameter parameter) { \
    hopper::run<hopper::Loop, Input, accumulators, slices>(parameter);                            \
  }

#endif  // KERNELS_HOPPER_HOPPER_CUH_
