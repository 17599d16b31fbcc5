// Split-K within a cluster. The N side of a tile is dealt to the blocks in units of 8 lines. Each
// block sends its partial sums to their owners through distributed shared memory, where they may
// replace the stages. An owner adds them in order of k, so results repeat.
#ifndef KERNELS_HOPPER_SPLIT_K_CUH_
#define KERNELS_HOPPER_SPLIT_K_CUH_

#include "kernels/hopper/block.cuh"

namespace hopper {

// Lines of the N side. `first` is never beyond `end`.
struct Range {
  uint32_t first, end;
};

// Waits until the stages can be reused, in this block and in those that have the other shares of k.
TL_INLINE void drain_stages(const Block &block, uint32_t own_split) {
  const uint32_t lane = threadIdx.x % 32;
  if (lane < block.plan.splits) {
    arrive_in_cluster(in_block(block.block_of_split(lane, own_split), block.drained()));
  }
  wait_for_phase(block.drained(), 0);
  __syncwarp();
}

// Gives this block's part of `lines`, whose sums it leaves at the start of each slice's
// accumulators.
template <int kAccumulators, int kSlices>
TL_INLINE Range add_splits(float (&acc)[kAccumulators], const Block &block, uint32_t consumer,
                           uint32_t own_split, uint32_t lines) {
  constexpr uint32_t kEach = kAccumulators / kSlices, kSliceBytes = 128 * sizeof(float4);
  constexpr uint32_t kUnitBytes = kSlices * kSliceBytes;
  const uint32_t splits = block.plan.splits, units = (lines + 7) / 8;
  const uint32_t share = (units + splits - 1) / splits, first = min(own_split * share, units);
  const uint32_t owned = min(units - first, share);
  // The memory is [consumer][sender][unit][slice][thread].
  const uint32_t inbox = block.stages() + block.plan.inbox_offset +
                         consumer * splits * share * kUnitBytes +
                         threadIdx.x % 128 * sizeof(float4);
  if (owned && threadIdx.x % 128 == 0) {
    arrive_expecting(block.received(consumer), (splits - 1) * owned * kUnitBytes);
  }

  uint32_t owner = 0, position = 0;
#pragma unroll
  for (uint32_t unit = 0; unit < kEach / 4; unit++) {
    if (unit >= units) {
      break;
    }
    const uint32_t at = inbox + (own_split * share + position) * kUnitBytes;
    const uint32_t rank = block.block_of_split(owner, own_split);
#pragma unroll
    for (uint32_t slice = 0; slice < kSlices; slice++) {
      const float *from = acc + slice * kEach + unit * 4;
      const float4 value = {from[0], from[1], from[2], from[3]};
      if (owner == own_split) {
        shared_at<float4>(at + slice * kSliceBytes) = value;
      } else {
        send(in_block(rank, at) + slice * kSliceBytes, value,
             in_block(rank, block.received(consumer)));
      }
    }
    if (++position == share) {
      position = 0;
      owner++;
    }
  }

  // An early return for a block that owns nothing would keep nvcc 13.0 from ever finishing.
#pragma unroll
  for (uint32_t i = 0; i < kAccumulators / 2; i++) {
    acc[i / (kEach / 2) * kEach + i % (kEach / 2)] = 0;
  }
  wait_for_phase(block.received(consumer), owned == 0);
  __syncwarp();
#pragma unroll 1
  for (uint32_t sender = 0; sender < splits; sender++) {
    const uint32_t at = inbox + sender * share * kUnitBytes;
#pragma unroll
    for (uint32_t unit = 0; unit < kEach / 8; unit++) {
      if (unit % 2 == 1 && unit >= owned) {
        break;
      }
#pragma unroll
      for (uint32_t slice = 0; slice < kSlices; slice++) {
        if (unit < owned) {
          const float4 part = shared_at<float4>(at + unit * kUnitBytes + slice * kSliceBytes);
          float *sums = acc + slice * kEach + unit * 4;
          sums[0] += part.x;
          sums[1] += part.y;
          sums[2] += part.z;
          sums[3] += part.w;
        }
      }
    }
  }
  return {min(first * 8, lines), min((first + owned) * 8, lines)};
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_SPLIT_K_CUH_
