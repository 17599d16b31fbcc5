// The few-rows kernel. One warpgroup copies A and B through a ring of stages, and the other
// multiplies them. The blocks of a cluster then add their sums in rank order.
#ifndef KERNELS_FEW_ROWS_CUH_
#define KERNELS_FEW_ROWS_CUH_

#include "kernels/epilogue.cuh"
#include "kernels/few_rows_ptx.cuh"

namespace few_rows {

constexpr uint32_t kTeam = TL_FEW_ROWS_THREADS / 2;
constexpr uint32_t kLine = TL_FEW_ROWS_LINE_BYTES, kSlab = TL_FEW_ROWS_SLAB;
constexpr uint32_t kGroup = TL_FEW_ROWS_GROUP;

// A place in the ring. A stage's barriers change phase once in each lap.
struct Cursor {
  const tl_few_rows_plan &plan;
  uint32_t ring, barriers;
  uint32_t index = 0, parity = 0;

  TL_INLINE uint32_t stage() const { return ring + index * plan.stage_bytes; }
  TL_INLINE uint32_t full() const { return barriers + index * 16; }
  TL_INLINE uint32_t empty() const { return full() + 8; }

  TL_INLINE void advance() {
    if (++index == plan.stages) {
      index = 0;
      parity ^= 1;
    }
  }
};

// One thread's part in copying stored rows into swizzled lines. A row is cut into 1, 2 or 4 lines,
// which go to pieces `piece_bytes` apart. The thread takes the same 16 bytes of every few rows.
template <bool kReadOnce>
struct RowCopier {
  uint32_t row, row_step, byte, target;
  uint64_t source, source_step;

  TL_INLINE RowCopier(uint64_t first, uint64_t pitch, uint32_t pieces, uint32_t piece_bytes) {
    const uint32_t thread = threadIdx.x % kTeam, shift = 3 + pieces / 2;
    const uint32_t chunk = thread & ((1 << shift) - 1);
    row = thread >> shift;
    row_step = kTeam >> shift;
    byte = chunk * 16;
    target = chunk / 8 * piece_bytes + row * kLine + (chunk ^ row) % 8 * 16;
    source = first + row * pitch + byte;
    source_step = row_step * pitch;
  }

  // Fills `rows` rows: from the first `row_bytes` of the first `stored_rows`, and else with zeros.
  TL_INLINE void copy(uint32_t base, uint32_t rows, uint32_t stored_rows,
                      uint32_t row_bytes) const {
    const uint32_t bytes = min(row_bytes - min(row_bytes, byte), 16U);
    const uint32_t step = row_step * kLine, twist = row_step % 8 * 16;
    uint32_t to = base + target, at = row;
    uint64_t from = source;
    if (bytes == 16) {
      // Four at a time have their own registers, so that none waits for the one before it.
#pragma unroll 1
      for (; at + 3 * row_step < stored_rows;
           at += 4 * row_step, to += 4 * step, from += 4 * source_step) {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
          copy_chunk<kReadOnce>((to + i * step) ^ (i % 2 * twist), from + i * source_step);
        }
      }
#pragma unroll 1
      for (; at < stored_rows; at += row_step, to = (to + step) ^ twist, from += source_step) {
        copy_chunk<kReadOnce>(to, from);
      }
    }
#pragma unroll 1
    for (; at < rows; at += row_step, to = (to + step) ^ twist, from += source_step) {
      copy_part(to, from, at < stored_rows ? bytes : 0);
    }
  }
};

// Rows of A and columns of B beyond the tile keep whatever the stage held: they reach only sums
// that are never stored. The end of k is padded with zeros on both sides.
template <int kRows, int kGroups, bool kTurned>
TL_INLINE void copy_operands(const tl_gemm_tile &tile, Cursor cursor) {
  const tl_few_rows_plan &plan = cursor.plan;
  const uint32_t step = plan.depth * kSlab;
  const uint32_t a_offset = plan.stage_bytes - plan.depth * kRows * kLine;
  RowCopier<false> a(tile.a, tile.a_pitch, plan.depth, kRows * kLine);
  RowCopier<true> b(tile.b, tile.b_pitch, kTurned ? kGroups : plan.depth,
                    (kTurned ? step : plan.width) * kLine);
  // Columns outside the tile need no zeros.
  const bool copies_b = !kTurned || b.byte < tile.n * 2;
  wait_for_previous_grid();
#pragma unroll 1
  for (uint32_t done = 0; done < tile.k; done += step, cursor.advance()) {
    const uint32_t count = min(tile.k - done, step);
    barrier_wait(cursor.empty(), cursor.parity ^ 1);
    if constexpr (kTurned) {
      if (copies_b) {
        b.copy(cursor.stage(), step, count, tile.n * 2);
      }
      b.source += step * tile.b_pitch;
    } else {
      b.copy(cursor.stage(), tile.n, tile.n, count * 2);
      b.source += step * 2;
    }
    a.copy(cursor.stage() + a_offset, tile.m, tile.m, count * 2);
    a.source += step * 2;
    barrier_arrive_after_copies(cursor.full());
  }
}

template <class Input, int kRows, int kGroups, bool kTurned>
TL_INLINE void multiply_stage(const Cursor &cursor, float (&sums)[kGroups][kRows / 2]) {
  const tl_few_rows_plan &plan = cursor.plan;
  const uint32_t group_step = (kTurned ? plan.depth * kSlab : kGroup) * kLine / 16;
  uint64_t b = describe(cursor.stage());
  uint64_t a = describe(cursor.stage() + plan.stage_bytes - plan.depth * kRows * kLine);
#pragma unroll 1
  for (uint32_t slab = 0; slab < plan.depth; slab++) {
    pin(sums);
    begin_products();
#pragma unroll
    for (uint32_t k = 0; k < kSlab; k += 16) {
#pragma unroll
      for (uint32_t group = 0; group < kGroups; group++) {
        add_product<Input, kTurned>(
            sums[group], b + group * group_step + k * (kTurned ? kLine : 2) / 16, a + k * 2 / 16);
      }
    }
    finish_products();
    pin(sums);
    b += (kTurned ? kSlab : plan.width) * kLine / 16;
    a += kRows * kLine / 16;
  }
}

template <int kRows, int kGroups>
TL_INLINE void leave_sums(uint32_t ring, const float (&sums)[kGroups][kRows / 2]) {
  const uint32_t pitch = tl_few_rows_sums_pitch(kGroups), lane = threadIdx.x % 32;
  const uint32_t first = ring + (lane % 4 * 2 * pitch + threadIdx.x / 32 * 16 + lane / 4) * 4;
#pragma unroll
  for (uint32_t group = 0; group < kGroups; group++) {
#pragma unroll
    for (uint32_t i = 0; i < kRows / 2; i++) {
      const uint32_t row = i / 4 * 8 + i % 2, column = group * kGroup + i / 2 % 2 * 8;
      shared_at<float>(first + (row * pitch + column) * 4) = sums[group][i];
    }
  }
}

template <class Input, int kRows, int kGroups, bool kTurned>
TL_INLINE void multiply_operands(const tl_gemm_tile &tile, Cursor cursor) {
  const tl_few_rows_plan &plan = cursor.plan;
  float sums[kGroups][kRows / 2] = {};
  wait_for_previous_grid();
#pragma unroll 1
  for (uint32_t done = 0; done < tile.k; done += plan.depth * kSlab, cursor.advance()) {
    barrier_wait(cursor.full(), cursor.parity);
    __syncwarp();
    publish_copies();
    multiply_stage<Input, kRows, kGroups, kTurned>(cursor, sums);
    if (threadIdx.x % 32 == 0) {
      barrier_arrive(cursor.empty());
    }
  }
  let_next_grid_start();
  // The sums replace stages that the other warps may still be reading.
  warpgroup_sync();
  leave_sums<kRows>(cursor.ring, sums);
}

TL_INLINE float4 add_blocks(uint32_t shared, uint32_t split) {
  if (split == 1) {
    return shared_at<float4>(shared);
  }
  float4 parts[TL_FEW_ROWS_MAX_SPLIT] = {};
#pragma unroll
  for (uint32_t rank = 0; rank < TL_FEW_ROWS_MAX_SPLIT; rank++) {
    if (rank < split) {
      parts[rank] = load_from_block(shared, rank);
    }
  }
  float4 total = parts[0];
#pragma unroll
  for (uint32_t rank = 1; rank < TL_FEW_ROWS_MAX_SPLIT; rank++) {
    const float4 part = parts[rank];
    total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  }
  return total;
}

// The cluster's threads take four neighbouring columns at a time.
template <class Input, class Type, int kGroups>
TL_INLINE void store_sums(const tl_gemm_tile &tile, uint32_t ring, uint32_t split, uint32_t rank) {
  using C = Output<Type>;
  constexpr uint32_t kFours = kGroups * kGroup / 4;
  const uint32_t column = threadIdx.x % kFours * 4;
  if (column >= tile.n) {
    return;
  }
  const bool whole = column + 4 <= tile.n &&
                     tl_gemm_alignment(tile.flags, TL_GEMM_C_ALIGNMENT_SHIFT) >= 4 * Type::kBytes;
#pragma unroll 1
  for (uint32_t row = threadIdx.x / kFours * split + rank; row < tile.m;
       row += TL_FEW_ROWS_THREADS / kFours * split) {
    const uint64_t at = tile.c + row * tile.c_pitch + column * Type::kBytes;
    float bias[4] = {}, old[4] = {};
    if (tile.flags & TL_GEMM_BIAS) {
#pragma unroll
      for (uint32_t i = 0; i < 4; i++) {
        bias[i] = load_bias<Input>(tile, row, min(column + i, tile.n - 1));
      }
    }
    if (tile.beta != 0) {
#pragma unroll
      for (uint32_t i = 0; i < 4; i++) {
        old[i] = C::load(at + min(i, tile.n - 1 - column) * Type::kBytes);
      }
    }
    const float4 four =
        add_blocks(ring + (row * tl_few_rows_sums_pitch(kGroups) + column) * 4, split);
    float sums[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      sums[i] = tl_gemm_finish(tile.alpha * sums[i], tile.beta, old[i], bias[i], tile.flags);
    }
    if (whole) {
      C::store_four(at, {sums[0], sums[1], sums[2], sums[3]});
      continue;
    }
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      if (column + i < tile.n) {
        C::store(at + i * Type::kBytes, sums[i]);
      }
    }
  }
}

template <class Input, int kRows, int kGroups, bool kTurned>
TL_INLINE void sum_share(const tl_gemm_tile &tile, const Cursor &cursor) {
  // The shuffle shows the compiler that a warp does not diverge here.
  if (__shfl_sync(~0U, threadIdx.x / kTeam, 0) == 0) {
    multiply_operands<Input, kRows, kGroups, kTurned>(tile, cursor);
  } else {
    copy_operands<kRows, kGroups, kTurned>(tile, cursor);
  }
}

template <class Input, int kRows, int kGroups>
TL_INLINE void run_block(const tl_few_rows_parameter &parameter) {
  const tl_few_rows_plan &plan = parameter.plan;
  const uint32_t ring =
      (shared_base() + TL_FEW_ROWS_ATOM_BYTES - 1) & ~uint32_t{TL_FEW_ROWS_ATOM_BYTES - 1};
  const Cursor cursor = {plan, ring, ring + tl_few_rows_ring_bytes(&plan, kRows, kGroups)};
  if (threadIdx.x < plan.stages) {
    const Cursor own = {plan, ring, cursor.barriers, threadIdx.x};
    barrier_init(own.full(), kTeam);
    barrier_init(own.empty(), kTeam / 32);
  }
  const char *table = parameter.header.table
                          ? reinterpret_cast<const char *>(parameter.header.table)
                          : parameter.table;
  const uint32_t rank = blockIdx.x % plan.split;
  const tl_gemm_tile tile = tl_few_rows_locate(&parameter, table, blockIdx.x);
  if (tile.flags & TL_GEMM_BIAS && threadIdx.x % 8 == 0 && threadIdx.x < tile.n) {
    prefetch_line(tl_gemm_bias_at(tile.bias, tile.flags, 0, threadIdx.x));
  }
  __syncthreads();
  if (tile.flags & TL_GEMM_B_TRANSPOSED) {
    sum_share<Input, kRows, kGroups, false>(tile, cursor);
  } else {
    sum_share<Input, kRows, kGroups, true>(tile, cursor);
  }
  __syncwarp();
  if (plan.split == 1) {
    __syncthreads();
  } else {
    cluster_sync();
  }
  if (tile.flags & TL_GEMM_F32_OUTPUT) {
    store_sums<Input, F32, kGroups>(tile, ring, plan.split, rank);
  } else {
    store_sums<Input, Input, kGroups>(tile, ring, plan.split, rank);
  }
  if (plan.split > 1) {
    cluster_meet();
  }
}

}  // namespace few_rows

// Two blocks fit a multiprocessor, but the largest sums leave room only for a smaller neighbour.
#define TL_FEW_ROWS_KERNEL(prefix, Input, rows, groups)                                     \
  extern "C" __global__ void __maxnreg__((rows) * (groups) > 128 ? 160 : 96)                \
      prefix##_##rows##_##groups(const __grid_constant__ tl_few_rows_parameter parameter) { \
    few_rows::run_block<Input, rows, groups>(parameter);                                    \
  }

#endif  // KERNELS_FEW_ROWS_CUH_
