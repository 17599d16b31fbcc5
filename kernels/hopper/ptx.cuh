// Hopper's own instructions: transaction barriers, clusters and TMA.
#ifndef KERNELS_HOPPER_PTX_CUH_
#define KERNELS_HOPPER_PTX_CUH_

#include "kernels/common/ptx.cuh"

namespace hopper {

TL_INLINE uint32_t multiprocessor() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(index));
  return index;
}

// Tells the compiler that a value is the same in all lanes of a whole warp.
TL_INLINE uint32_t uniform(uint32_t value) { return __shfl_sync(~0U, value, 0); }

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

// A word that other blocks change, and that orders nothing.
TL_INLINE uint32_t load_relaxed(const uint32_t *word) {
  uint32_t value;
  asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

TL_INLINE void store_relaxed(uint32_t *word, uint32_t value) {
  asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

// With no branch, which the compiler would put around an ordinary store and its address.
TL_INLINE void store_global_if(bool stores, uint64_t address, uint4 value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.u32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          uint32_t{stores}),
      "l"(address), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
      : "memory");
}

// ---- Barriers ----

TL_INLINE void init_barrier(uint32_t barrier, uint32_t arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Shows new barriers to TMA and, after its barrier, to the rest of the cluster.
TL_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// The warps may be in different places of the code.
template <int kThreads>
TL_INLINE void sync_block() {
  asm volatile("barrier.sync 0, %0;" ::"n"(kThreads) : "memory");
}

template <int kThreads>
TL_INLINE void arrive_at_block_barrier() {
  asm volatile("barrier.arrive 0, %0;" ::"n"(kThreads) : "memory");
}

TL_INLINE void arrive_at_cluster_barrier() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

TL_INLINE void wait_at_cluster_barrier() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

TL_INLINE void sync_warpgroup(uint32_t warpgroup) {
  if (warpgroup) {
    asm volatile("bar.sync 2, 128;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 128;" ::: "memory");
  }
}

// The address at which the cluster's block `rank` has what this one has at `shared`.
TL_INLINE uint32_t in_block(uint32_t rank, uint32_t shared) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared), "r"(rank));
  return remote;
}

TL_INLINE void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

TL_INLINE void arrive_in_cluster(uint32_t remote) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(remote) : "memory");
}

TL_INLINE void arrive_expecting(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Arrives once this thread's cp.async copies have.
TL_INLINE void arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Waits for the end of the phase with this parity. On a new barrier, parity 1 has already ended.
TL_INLINE void wait_for_phase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "  @!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

TL_INLINE bool phase_has_ended(uint32_t barrier, uint32_t parity) {
  uint32_t ended;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
      "  selp.u32 %0, 1, 0, p; }"
      : "=r"(ended)
      : "r"(barrier), "r"(parity)
      : "memory");
  return ended;
}

// Stores into another block's shared memory, and counts the bytes on a barrier there.
TL_INLINE void send(uint32_t remote, float4 value, uint32_t remote_barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(remote),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(remote_barrier)
      : "memory");
}

// ---- TMA ----

// Drops whatever TMA remembers of an earlier map at this address.
TL_INLINE void acquire_map(uint64_t map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
}

TL_INLINE void prefetch_map(uint64_t map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Data that is read once is the first to leave L2. Other loads have no policy, not even the normal
// one: with a policy, those of the same bytes by neighbouring multiprocessors are far slower.
TL_INLINE uint64_t read_once_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

struct Box {
  uint64_t map;
  uint32_t x, y, z;
};

// With multicast, the box and its count of bytes reach each block in the mask of ranks `blocks`.
template <bool kMulticast, bool kReadOnce>
TL_INLINE void load_box(uint32_t shared, Box box, uint32_t barrier, uint16_t blocks) {
#define TL_LOAD(qualifiers, more)                                                              \
  asm volatile(                                                                                \
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" qualifiers \
      " [%0], [%1, {%2, %3, %4}], [%5]" more ";" ::"r"(shared),                                \
      "l"(box.map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(barrier), "h"(blocks),             \
      "l"(read_once_policy())                                                                  \
      : "memory")
  if constexpr (kMulticast && kReadOnce) {
    TL_LOAD(".multicast::cluster.L2::cache_hint", ", %6, %7");
  } else if constexpr (kMulticast) {
    TL_LOAD(".multicast::cluster", ", %6");
  } else if constexpr (kReadOnce) {
    TL_LOAD(".L2::cache_hint", ", %7");
  } else {
    TL_LOAD("", "");
  }
#undef TL_LOAD
}

// The same for a run of bytes.
template <bool kMulticast, bool kReadOnce>
TL_INLINE void load_bytes(uint32_t shared, uint64_t source, uint32_t bytes, uint32_t barrier,
                          uint16_t blocks) {
#define TL_LOAD(qualifiers, more)                                                             \
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes" qualifiers \
               " [%0], [%1], %2, [%3]" more ";" ::"r"(shared),                                \
               "l"(source), "r"(bytes), "r"(barrier), "h"(blocks), "l"(read_once_policy())    \
               : "memory")
  if constexpr (kMulticast && kReadOnce) {
    TL_LOAD(".multicast::cluster.L2::cache_hint", ", %4, %5");
  } else if constexpr (kMulticast) {
    TL_LOAD(".multicast::cluster", ", %4");
  } else if constexpr (kReadOnce) {
    TL_LOAD(".L2::cache_hint", ", %5");
  } else {
    TL_LOAD("", "");
  }
#undef TL_LOAD
}

TL_INLINE void prefetch_bytes(uint64_t source, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
}

// L2 is coherent, so this is safe even while another kernel writes the box.
TL_INLINE void prefetch_box(Box box) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(box.map),
               "r"(box.x), "r"(box.y), "r"(box.z)
               : "memory");
}

TL_INLINE void store_box(uint32_t shared, Box box) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];" ::"r"(
          shared),
      "l"(box.map), "r"(box.x), "r"(box.y), "r"(box.z)
      : "memory");
}

TL_INLINE void commit_box_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's latest `kPending` groups of stores have read their shared
// memory.
template <int kPending>
TL_INLINE void wait_for_box_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Orders ordinary accesses to shared memory before those of TMA and wgmma.
TL_INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Four 8x8 matrices of 16-bit elements, as they are, or transposed, or not at all. Each lane gives
// the shared address of one stored row.
TL_INLINE void store_matrices(uint32_t shared, const uint32_t (&words)[4], bool straight,
                              bool transposed) {
  asm volatile(
      "{ .reg .pred p, q; setp.ne.u32 p, %5, 0; setp.ne.u32 q, %6, 0;"
      "  @p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
      "  @q stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4}; }" ::"r"(shared),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(uint32_t{straight}),
      "r"(uint32_t{transposed})
      : "memory");
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_PTX_CUH_
