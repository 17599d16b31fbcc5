// The scheduler warp, which locates the block's tiles and readies their maps, a few tiles ahead.
#ifndef KERNELS_HOPPER_SCHEDULER_CUH_
#define KERNELS_HOPPER_SCHEDULER_CUH_

#include "kernels/hopper/block.cuh"

namespace hopper {

// `sets` is in the parameter, where loads are quicker, or else in device memory. The last tile is
// TL_HOPPER_END.
template <bool kUploaded>
TL_INLINE void schedule(const Block &block, const char *sets) {
  const tl_hopper_header &header = block.header;
  const tl_hopper_plan &plan = block.plan;
  const tl_hopper_rank rank = block.rank();
  tl_tile_walk walk = {opaque_pointer<const int32_t>(header.extras.offsets), header.extras.groups};
  bool joined = walk.offsets || plan.first_height;
  if (joined) {
    block.join(false);
  }
  if (walk.offsets) {
    wait_for_offsets(header.common);
  }
  uint32_t ready = kUploaded || header.common.count > 1 ? ~0U : block.first_set;
  Cursor at;
#pragma unroll 1
  for (uint32_t index = tl_hopper_teams(&plan, blockIdx.x);;
       index += tl_hopper_teams(&plan, gridDim.x)) {
    if (joined) {
      wait_for_phase(block.retired(at.index), at.lap ^ 1);
    }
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
    if (!joined) {
      block.join(false);
    }
    if (elected()) {
      arrive(block.located(at.index));
    }
    if (flags & TL_HOPPER_END) {
      return;
    }
    joined = true;
    ready = set;
    at.advance(kSlots);
  }
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_SCHEDULER_CUH_
