// What an allocator is asked to do: allocs and frees, read from a trace or drawn at random.
#ifndef BENCH_POOL_SCRIPT_H_
#define BENCH_POOL_SCRIPT_H_

#include "bench/common/error.h"

// A slot holds one live block at a time. Slots are dense, so that a replay only indexes an array.
typedef struct pool_step {
  uint64_t bytes;  // Of an alloc.
  uint32_t slot;
  bool frees;
} pool_step;

typedef struct pool_steps {
  pool_step *items;
  size_t count;
} pool_steps;

// `body` leaves the same slots live as it found, so it can run any number of times.
typedef struct pool_script {
  pool_steps opening, body, closing;
  uint32_t slots;
  uint64_t peak_bytes;  // The most that is live at once, however often the body runs.
} pool_script;

// Reads a trace as a body, which ends by freeing what the file leaves live. A refusal leaves
// nothing to free.
bool pool_script_read(const char *path, pool_script *out_script, bench_error *error);

typedef struct pool_churn {
  uint32_t live_blocks;
  size_t pairs;
  uint64_t min_bytes, max_bytes;  // Sizes are log-uniform between these.
} pool_churn;

// Opens with the live blocks. Each pair of the body frees a random one and allocates another.
pool_script pool_script_draw(const pool_churn *churn, uint64_t seed);

void pool_script_free(pool_script *script);

#endif  // BENCH_POOL_SCRIPT_H_
