// A pool's traffic, written as the CSV that the pool benchmark replays, and as a profiler's
// counters.
#ifndef POOL_CORE_TRACE_H_
#define POOL_CORE_TRACE_H_

#include <stdio.h>

#include "pool/heap/tlsf.h"

typedef struct tl_trace {
  pthread_mutex_t lock;  // Guards the rest. `on` may be tested without it.
  atomic_bool on;        // It has a file, or counters.
  FILE *file;
  uint64_t first_id, last_id;  // Ids are never reused, so blocks of an earlier trace stay out.
  int error;                   // The errno of the first write that failed.
  uint32_t track_group;        // Of its counters, or 0. This and their name never change.
  char name[TL_LABEL_SIZE + 24];
  uint64_t allocated_bytes;
  uint64_t slab_bytes;  // As last counted. Guarded by the pool's lock instead.
} tl_trace;

static inline bool tl_trace_is_on(const tl_trace *trace) {
  return atomic_load_explicit(&trace->on, memory_order_relaxed);
}

// For a new pool, on a device with this group of tracks.
void tl_trace_init(tl_trace *trace, uint32_t track_group, const char *label);

// After the pool's slabs have changed, under its lock.
void tl_trace_slabs(tl_trace *trace, uint64_t bytes);

tl_status tl_trace_start(tl_trace *trace, const char *path);
tl_status tl_trace_stop(tl_trace *trace);

// After the block is allocated, and before it is freed, so that lives in the file never overlap
// where they did not.
void tl_trace_alloc(tl_trace *trace, tl_block *block, uint64_t size);
void tl_trace_free(tl_trace *trace, tl_block *block);

#endif  // POOL_CORE_TRACE_H_
