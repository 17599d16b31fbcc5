// Hopper's own instructions: transaction barriers, clusters, TMA and wgmma.
#ifndef KERNELS_HOPPER_PTX_CUH_
#define KERNELS_HOPPER_PTX_CUH_

#include <type_traits>

#include "kernels/common/ptx.cuh"
#include "kernels/hopper/table.h"

namespace hopper {

constexpr uint32_t kSpanBytes = TL_HOPPER_SPAN * TL_HOPPER_K * 2;

TL_INLINE uint32_t aligned_shared_base() {
  return (shared_base() + TL_HOPPER_ALIGNMENT - 1) & ~(TL_HOPPER_ALIGNMENT - 1U);
}

TL_INLINE const char *maps_of(const tl_hopper_parameter &parameter) {
  const uint64_t table = parameter.header.common.table;
  return table ? reinterpret_cast<const char *>(table) : parameter.bytes;
}

// A place in a ring, and the parity of the lap. Whoever fills a ring waits for the lap before.
struct Cursor {
  uint32_t index = 0, lap = 0;

  TL_INLINE void advance(uint32_t size) {
    if (++index == size) {
      index = 0;
      lap ^= 1;
    }
  }
};

// Describes an operand in a stage to wgmma: rows of 128 swizzled bytes, in groups of eight. Across,
// a row is one k, and each further 64 of m or n are a span away.
template <bool kAcross>
TL_INLINE uint64_t describe(uint32_t shared, uint32_t sixteenth) {
  constexpr uint32_t kLeading = kAcross ? kSpanBytes : 16, kStep = kAcross ? 16 * 128 : 32;
  const uint32_t low = ((shared & 0x3ffff) >> 4 | kLeading >> 4 << 16) + sixteenth * (kStep >> 4);
  return uint64_t{1} << 62 | uint64_t{1024 >> 4} << 32 | low;
}

TL_INLINE void init_barrier(uint32_t barrier, uint32_t arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Shows new barriers to TMA and to the other block of a pair. Every thread calls it.
TL_INLINE void publish_barriers(bool paired) {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if (paired) {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
  }
}

// Without clusters, each block counts as one.
TL_INLINE uint32_t cluster_index() { return __clusterIdx().x; }
TL_INLINE uint32_t cluster_count() { return __clusterGridDimInClusters().x; }
TL_INLINE uint32_t rank_in_cluster() { return __clusterRelativeBlockRank(); }

template <int kThreads>
TL_INLINE void sync_first_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

// A barrier that publishes only the block's shared memory, which spares it a fence across the card.
TL_INLINE void publish_to_cluster() {
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;"
      "barrier.cluster.arrive.relaxed; barrier.cluster.wait.acquire;" ::
          : "memory");
}

// The two halves of a barrier that orders no stores.
TL_INLINE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
TL_INLINE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

TL_INLINE void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the same barrier of the cluster's block `rank`.
TL_INLINE void arrive_at(uint32_t barrier, uint32_t rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

TL_INLINE void arrive_expecting(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Waits for the end of the phase with this parity. On a new barrier, parity 1 has already ended.
TL_INLINE void wait_for_phase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "  @!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// True in one lane of a whole warp, always the same.
TL_INLINE bool elected() {
  uint32_t chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(chosen));
  return chosen;
}

template <int kRegisters>
TL_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
TL_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Drops whatever TMA remembers of an earlier map at this address.
TL_INLINE void acquire_map(uint64_t map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
}

TL_INLINE void prefetch_map(uint64_t map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// With `to_pair`, the box and its count of bytes reach both blocks, at the same offsets.
TL_INLINE void load_box(uint32_t shared, uint64_t map, uint32_t x, uint32_t y, uint32_t z,
                        uint32_t barrier, bool to_pair) {
  if (to_pair) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared),
        "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"(uint16_t{3})
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared),
        "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier)
        : "memory");
  }
}

// Each store is a group of its own.
TL_INLINE void store_box(uint32_t shared, uint64_t map, uint32_t x, uint32_t y, uint32_t z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];"
      "cp.async.bulk.commit_group;" ::"r"(shared),
      "l"(map), "r"(x), "r"(y), "r"(z)
      : "memory");
}

// Waits until all but this thread's latest `kPending` stores have read their shared memory.
template <int kPending>
TL_INLINE void wait_for_box_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

TL_INLINE void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Four 8x8 matrices of 16-bit elements. Each lane gives the shared address of one row.
TL_INLINE void store_matrices(uint32_t shared, const uint32_t (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

TL_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TL_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
TL_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of the accumulators across this point.
template <int kCount>
TL_INLINE void pin(float (&acc)[kCount]) {
#pragma unroll
  for (float &sum : acc) {
    asm volatile("" : "+f"(sum)::"memory");
  }
}

// wgmma names each of its accumulators, so every tile width needs its own text.
// clang-format off
#define TL_ACC_8(i) \
  "+f"(acc[i]), "+f"(acc[i + 1]), "+f"(acc[i + 2]), "+f"(acc[i + 3]), \
  "+f"(acc[i + 4]), "+f"(acc[i + 5]), "+f"(acc[i + 6]), "+f"(acc[i + 7])
#define TL_ACC_OF_64 TL_ACC_8(0), TL_ACC_8(8), TL_ACC_8(16), TL_ACC_8(24)
#define TL_ACC_OF_128 TL_ACC_OF_64, TL_ACC_8(32), TL_ACC_8(40), TL_ACC_8(48), TL_ACC_8(56)
#define TL_ACC_OF_176 TL_ACC_OF_128, TL_ACC_8(64), TL_ACC_8(72), TL_ACC_8(80)
#define TL_ACC_OF_192 TL_ACC_OF_176, TL_ACC_8(88)
#define TL_ACC_OF_256 TL_ACC_OF_192, TL_ACC_8(96), TL_ACC_8(104), TL_ACC_8(112), TL_ACC_8(120)
#define TL_NAMES_OF_64 \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15" \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define TL_NAMES_OF_128 TL_NAMES_OF_64 \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define TL_NAMES_OF_176 TL_NAMES_OF_128 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
  ",%80,%81,%82,%83,%84,%85,%86,%87"
#define TL_NAMES_OF_192 TL_NAMES_OF_176 \
  ",%88,%89,%90,%91,%92,%93,%94,%95"
#define TL_NAMES_OF_256 TL_NAMES_OF_192 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define TL_WGMMA_AS(type, n, a_, b_, add_, a_across_, b_across_) \
  asm volatile("{ .reg .pred add; setp.ne.u32 add, %" #add_ ", 0;" \
               "  wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               "  {" TL_NAMES_OF_##n "}, %" #a_ ", %" #b_ ", add, 1, 1," \
               "  %" #a_across_ ", %" #b_across_ "; }" \
               : TL_ACC_OF_##n \
               : "l"(a), "l"(b), "r"(add), "n"(int{kAAcross}), "n"(int{kBAcross}))
// clang-format on

// Starts accumulators = A * B, plus the accumulators unless `add` is 0, for 64 x n x 16. An operand
// is "across" if its rows run along m or n. The numbers are those of the five operands that follow
// the accumulators.
#define TL_WGMMA(n, ...)                                                              \
  template <class Input, bool kAAcross, bool kBAcross>                                \
  TL_INLINE void multiply(float(&acc)[n / 2], uint64_t a, uint64_t b, uint32_t add) { \
    if constexpr (std::is_same_v<Input, F16>) {                                       \
      TL_WGMMA_AS("f16", n, __VA_ARGS__);                                             \
    } else {                                                                          \
      TL_WGMMA_AS("bf16", n, __VA_ARGS__);                                            \
    }                                                                                 \
  }
TL_WGMMA(64, 32, 33, 34, 35, 36)
TL_WGMMA(128, 64, 65, 66, 67, 68)
TL_WGMMA(176, 88, 89, 90, 91, 92)
TL_WGMMA(192, 96, 97, 98, 99, 100)
TL_WGMMA(256, 128, 129, 130, 131, 132)

}  // namespace hopper

#endif  // KERNELS_HOPPER_PTX_CUH_
