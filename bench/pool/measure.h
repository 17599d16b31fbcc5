// The measurements of //bench:pool.
#ifndef BENCH_POOL_MEASURE_H_
#define BENCH_POOL_MEASURE_H_

#include "bench/pool/side.h"

enum { POOL_OURS, POOL_PEER, POOL_SIDES };

typedef struct pool_rig {
  pool_side sides[POOL_SIDES];  // With no peer, its entry is all zeroes.
  double budget_ratio;          // Our budget for a trace, over its peak live bytes. 0 is none.
  bool emulated;                // If so, the cases are smaller.
} pool_rig;

// By side. A figure that was not measured is NAN.
typedef struct pool_figures {
  double seconds[POOL_SIDES];   // For each pair, counting all threads' pairs, or for each byte.
  double reserved[POOL_SIDES];  // Peak bytes reserved over peak bytes requested.
  bool correct;
} pool_figures;

pool_figures pool_measure_trace(const pool_rig *rig, const char *name, const pool_script *trace);
pool_figures pool_measure_churn(const pool_rig *rig, const char *name, size_t threads);

// Ours with 100,000 live blocks. The peer is ours with 10,000.
pool_figures pool_measure_live_blocks(const pool_rig *rig, const char *name);

pool_figures pool_measure_transfer(const pool_rig *rig, const char *name, bool upload);

// An elastic pool that wakes with its contents, beside an upload from pinned memory.
pool_figures pool_measure_wake(const pool_rig *rig, const char *name);

// The size and the contents of what those two move. The caller frees the words.
uint64_t pool_transfer_bytes(const pool_rig *rig);
uint64_t *pool_random_words(uint64_t bytes, uint64_t seed);

#endif  // BENCH_POOL_MEASURE_H_
