// The persistent Hopper kernel. A block has these roles, joined by rings of barriers:
//
//   the scheduler warp looks tiles up, a few ahead;
//   two producers fill the stages, one with A and one with B, so that B can start before the wait for
//   the previous launch;
//   one or two consumers, a warpgroup each, multiply their slices of the M side and store them.
//
// A tile's shape and the stages' layout come from the plan, so few entries serve every size.
#ifndef KERNELS_HOPPER_HOPPER_CUH_
#define KERNELS_HOPPER_HOPPER_CUH_

#include "kernels/hopper/epilogue.cuh"
#include "kernels/hopper/mainloop.cuh"
#include "kernels/hopper/producers.cuh"

namespace hopper {

template <class Input, int kAccumulators, int kSlices>
TL_INLINE void consume(const Block &block, uint32_t consumer) {
  Mainloop<Input, kAccumulators, kSlices> mainloop(block, consumer);
  Epilogue<Input, kAccumulators, kSlices> epilogue(block, consumer);
  const uint32_t own_split = block.plan.splits > 1 ? block.rank().split : 0;
  wait_for_operands(block.header.common);
#pragma unroll 1
  for (Cursor at;; at.advance(kSlots)) {
    wait_for_phase(block.located(at.index), at.lap);
    const tl_hopper_tile &tile = block.slot(at.index);
    const uint32_t flags = uniform(tile.flags), k_tiles = uniform(tile.k_tiles);
    if (flags & TL_HOPPER_END) {
      break;
    }
    Range range = {0, uniform(block.plan.swapped ? tile.m : tile.n)};
    const bool has_lines = consumer * kSlice < uniform(m_side_lines(block, tile));
    float acc[kAccumulators] = {};
    if (has_lines && k_tiles) {
      prefetch_epilogue(block, tile);
      __syncwarp();
      mainloop.multiply(acc, flags, range.end, k_tiles);
    } else {
      mainloop.skip(k_tiles);
    }
    if (block.plan.one_tile) {
      drain_stages(block, own_split);
    }
    if (has_lines) {
      if (block.plan.splits > 1) {
        range = add_splits<kAccumulators, kSlices>(acc, block, consumer, own_split, range.end);
      }
      epilogue.store(acc, tile, range);
    }
    if (block.plan.one_tile) {
      break;
    }
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      arrive(block.retired(at.index));
    }
  }
  epilogue.finish();
  outlast_joined_grid(block.header.common);
}

TL_INLINE Block open_block(const tl_hopper_parameter &parameter) {
  const tl_hopper_header &header = parameter.header;
  const char *maps = header.common.table ? reinterpret_cast<const char *>(header.common.table) : parameter.bytes;
  const char *table = maps + tl_hopper_table_offset(&header);
  uint32_t index = 0;
  if (header.plan_count > 1) {
    wait_for_offsets(header.common);
    index = tl_hopper_pick_plan(&header, *group_offsets(header.common, table));
  }
  index = uniform(index);
  return {header, header.plans[index], maps + tl_hopper_map_offset(index, 0), table};
}

template <class Input, int kAccumulators, int kSlices>
TL_INLINE void run(const tl_hopper_parameter &parameter) {
  constexpr bool kSmall = kAccumulators == TL_HOPPER_SMALL_ACCUMULATORS;
  const Block block = open_block(parameter);
  const uint32_t warp = uniform(threadIdx.x / 32);
  block.init_barriers();
  // The three warpgroups start with 80 or 168 registers each, and only trade them.
  if (warp < 8) {
    grow_registers<kSmall ? 96 : 224>();
    if (warp / 4 < block.plan.consumers) {
      consume<Input, kAccumulators, kSlices>(block, warp / 4);
    }
  } else {
    shrink_registers<kSmall ? 48 : 56>();
    if (warp == 8) {
      schedule(block);
    } else if (warp == 9) {
      if (elected()) {
        Producer<true>(block).run();
      }
    } else if (block.header.gathers) {
      gather<2 * kAccumulators / kSlices>(block);
    } else if (warp == 10 && elected()) {
      Producer<false>(block).run();
    }
  }
}

}  // namespace hopper

#define TL_HOPPER_KERNEL(prefix, Input, accumulators, slices)                                  \
  extern "C" __global__ __launch_bounds__(TL_HOPPER_THREADS, TL_HOPPER_LARGE_ACCUMULATORS / accumulators) void prefix##_##accumulators##_##slices( \
      const __grid_constant__ tl_hopper_parameter parameter) {                     \
    hopper::run<Input, accumulators, slices>(parameter);                           \
  }

#endif  // KERNELS_HOPPER_HOPPER_CUH_
