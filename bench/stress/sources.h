// Where buffers come from: pools of every kind, some with tight budgets, and imports.
#ifndef BENCH_STRESS_SOURCES_H_
#define BENCH_STRESS_SOURCES_H_

#include "bench/stress/rig.h"

typedef enum stress_source {
  STRESS_DEVICE_POOL,
  STRESS_SECOND_POOL,
  STRESS_TIGHT_POOL,  // Each thread has its own.
  STRESS_HOST_SHARED_POOL,
  STRESS_PINNED_POOL,
  STRESS_HOST_IMPORT,
  STRESS_DEVICE_IMPORT,
  STRESS_SOURCE_COUNT,
} stress_source;

// A pool with a budget has a share for each thread. In a round, a thread keeps to a quota of small
// buffers there, live and dead together. Twice that many, with a gap between each two that is just
// too small for another, fit in the share. So out-of-memory is always the library's fault.
enum { STRESS_SHARE_BYTES = 2 << 20, STRESS_QUOTA = 7, STRESS_QUOTA_SIZE = 64 << 10 };

static inline bool stress_has_budget(stress_source source) {
  return source >= STRESS_TIGHT_POOL && source <= STRESS_PINNED_POOL;
}

static inline bool stress_is_import(stress_source source) { return source >= STRESS_HOST_IMPORT; }

static inline bool stress_is_host_visible(stress_source source) {
  return source >= STRESS_HOST_SHARED_POOL && source <= STRESS_HOST_IMPORT;
}

void stress_sources_open(stress_rig *rig);

// Once every buffer has been released: waits for the imports' callbacks, and fails the run unless
// each pool's statistics add up, nothing is live, and a trim gives back everything.
void stress_sources_close(stress_rig *rig);

// NULL for the device's own.
tl_pool *stress_pool_of(const stress_rig *rig, stress_source source, uint64_t thread);

// The buffer begins `skew` bytes into its memory, and holds a copy of `contents`.
tl_buffer *stress_import(stress_rig *rig, stress_source source, const uint8_t *contents,
                         uint64_t size, uint64_t skew);

// Asks a pool that all threads overdraw for these sizes at once, and gives them back. Refusals are
// counted. Fails the run unless the pool's statistics add up.
enum { STRESS_SCARCE_BYTES = 8 << 20, STRESS_OVERDRAFTS = 4 };
void stress_overdraw(stress_rig *rig, const uint64_t sizes[STRESS_OVERDRAFTS]);

// Runs an episode of elastic.h, if the device has virtual memory.
void stress_stretch(stress_rig *rig, uint64_t seed);

#endif  // BENCH_STRESS_SOURCES_H_
