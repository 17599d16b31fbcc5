// A pool's traffic, written as the CSV that the pool benchmark replays.
#ifndef POOL_TRACE_H_
#define POOL_TRACE_H_

#include <stdio.h>

#include "pool/fit.h"

typedef struct tl_trace {
  pthread_mutex_t lock;  // Guards the rest. `file` may be tested without it.
  FILE *_Atomic file;
  uint64_t first_id, last_id;  // Ids are never reused, so blocks of an earlier trace stay out.
  int error;                   // The errno of the first write that failed.
} tl_trace;

static inline bool tl_trace_is_on(const tl_trace *trace) {
  return atomic_load_explicit(&trace->file, memory_order_relaxed) != NULL;
}

tl_status tl_trace_start(tl_trace *trace, const char *path);
tl_status tl_trace_stop(tl_trace *trace);

// After the block is taken, and before it is given back, so that lives in the file never overlap
// where they did not.
void tl_trace_alloc(tl_trace *trace, tl_block *block, uint64_t size);
void tl_trace_free(tl_trace *trace, tl_block *block);

#endif  // POOL_TRACE_H_
