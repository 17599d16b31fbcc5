// The scheduler warp, which locates the block's tiles and readies their maps, a few tiles ahead.
#ifndef KERNELS_HOPPER_SCHEDULER_CUH_
#define KERNELS_HOPPER_SCHEDULER_CUH_

#include "kernels/hopper/block.cuh"

namespace hopper {

// Several large tiles of C for each block would not fit L2, so one waits for the end of the last.
// On new barriers, that of the first tile has ended.
TL_INLINE void prefetch_c(const Block &block, Cursor at, uint32_t flags) {
  const tl_hopper_tile &tile = block.slot(at.index);
  const bool few = tile.m <= TL_HOPPER_DIRECT_LINES;
  if (!few) {
    wait_for_phase(block.retired((at.index - 1) % kSlots), at.lap ^ (at.index == 0));
  }
  const uint32_t bytes = tile.n * (flags & TL_GEMM_F32_OUTPUT ? 4 : 2);
#pragma unroll 1
  for (uint32_t row = threadIdx.x % 32; row < tile.m; row += 32) {
#pragma unroll 1
    for (uint32_t byte = 0; byte < bytes; byte += 128) {
      const uint64_t address = tile.c + row * tile.c_pitch + byte;
      few ? prefetch_to_l1(address) : prefetch_to_l2(address);
    }
  }
}

// Asks for what a tile's epilogue will read, so that it arrives during the mainloop.
TL_INLINE void prefetch_epilogue(const Block &block, Cursor at) {
  const tl_hopper_tile &tile = block.slot(at.index);
  const uint32_t flags = tile.flags, line = threadIdx.x % 32 * 8;
  if (!(flags & TL_GEMM_BIAS) && tile.beta == 0) {
    return;
  }
  wait_for_operands(block.header.common);
  if (flags & TL_GEMM_BIAS && line < (flags & TL_GEMM_BIAS_PER_ROW ? tile.m : tile.n)) {
    prefetch_to_l1(tl_gemm_bias_at(tile.bias, flags, line, line));
  }
  if (tile.beta != 0) {
    prefetch_c(block, at, flags);
  }
  __syncwarp();
}

// `sets` is in the parameter, where loads are quicker, or else in device memory. The last tile is
// TL_HOPPER_END.
template <bool kUploaded>
TL_INLINE void schedule(const Block &block, const char *sets) {
  block.join_as_scheduler();
  const tl_hopper_header &header = block.header;
  const tl_hopper_plan &plan = block.plan;
  const tl_hopper_rank rank = block.rank();
  tl_tile_walk walk = {opaque_pointer<const int32_t>(header.extras.offsets), header.extras.groups};
  if (walk.offsets) {
    wait_for_offsets(header.common);
  }
  uint32_t ready = kUploaded || header.common.count > 1 ? ~0U : block.first_set;
  const uint32_t teams = tl_hopper_teams(&plan, gridDim.x);
  Cursor at;
#pragma unroll 1
  for (uint32_t index = tl_hopper_teams(&plan, blockIdx.x), wave_end = teams;; wave_end += teams) {
    wait_for_phase(block.retired(at.index), at.lap ^ 1);
    uint32_t set = block.first_set, flags = TL_HOPPER_END;
    if (index < plan.tiles) {
      if (header.common.count > 1) {
        const char *starts = sets + tl_hopper_starts_offset(&header);
        set = tl_gemm_search(&header.common, reinterpret_cast<const uint32_t *>(starts), index);
      }
      const auto *problem =
          reinterpret_cast<const tl_hopper_problem *>(sets + tl_hopper_problem_offset(set));
      const tl_hopper_tile tile = tl_hopper_locate(&plan, problem, set, index, rank, &walk);
      flags = tile.flags;
      if (elected()) {
        block.slot(at.index) = tile;
      }
    } else if (elected()) {
      block.slot(at.index).flags = flags;
    }
    if (set != ready && !(flags & TL_HOPPER_END) && elected()) {
#pragma unroll 1
      for (uint32_t i = 0; i < TL_HOPPER_MAP_COUNT; i++) {
        if (kUploaded) {
          acquire_map(block.map(set, i));
        }
        prefetch_map(block.map(set, i));
      }
    }
    __syncwarp();
    if (elected()) {
      arrive(block.located(at.index));
    }
    if (flags & TL_HOPPER_END) {
      return;
    }
    prefetch_epilogue(block, at);
    ready = set;
    // Problems come longest first, so their tiles are dealt back and forth.
    index = header.common.count > 1 ? 2 * wave_end - 1 - index : index + teams;
    at.advance(kSlots);
  }
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_SCHEDULER_CUH_
