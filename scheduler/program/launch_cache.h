// The planned launches, device tables and graphs of a program, kept for its next submission.
//
// Each lane has its own, which its queue's lock guards. A lane's submissions cannot overlap on the
// GPU, so they can share tables.
#ifndef SCHEDULER_PROGRAM_LAUNCH_CACHE_H_
#define SCHEDULER_PROGRAM_LAUNCH_CACHE_H_

#include "driver/graph.h"
#include "scheduler/program/program.h"

typedef enum tl_batch_state {
  TL_UNPLANNED,
  TL_PLANNED_FOR_ONCE,
  TL_PLANNED_FOR_REPEATS
} tl_batch_state;

typedef struct tl_batch {
  tl_batch_state state;
  tl_gemm_batch *plan;
  tl_block *table;
  bool just_uploaded;   // No launch has followed the upload yet, so the next must not overlap it.
  uint64_t generation;  // When it was planned.
  size_t nodes;         // How many launches it has in its graph.
} tl_batch;

typedef struct tl_range_graph {
  tl_graph *graph;
  uint64_t generation;   // That its nodes are of.
  uint32_t launches;     // Of this graph, counted up to TL_REPLAY_PAUSE.
  uint32_t pause;        // Runs that go step by step before the next attempt to build it.
  const char *obstacle;  // Why it was last given up. A literal.
} tl_range_graph;

typedef struct tl_known_address {
  uint64_t address;
  uint64_t generation;  // When it changed.
} tl_known_address;

struct tl_launches {
  tl_launches *next;
  tl_lane *lane;
  tl_batch *batches;  // All of its capacity is initialised.
  tl_gemm *gemms;     // Of the steps that are not in place, as their batches were planned.
  size_t batch_capacity, gemm_capacity;

  // Rises whenever a plan or an address changes, which outdates the nodes that have it.
  uint64_t generation;
  tl_range_graph *graphs;  // One for each graph range, once the list is replayed.
  size_t graph_count;
  tl_known_address *addresses;  // Of the last replay's temporaries and parameters.
};

tl_status tl_launches_for(tl_program *program, tl_lane *lane, tl_launches **out_launches);

// Frees the batch's table behind the lane's work, and marks it as unplanned.
void tl_batch_forget(tl_batch *batch, tl_lane *lane);

// For every lane's, from `first` on: frees the tables and graphs; or frees the rest.
void tl_launches_clear(tl_launches *first);
void tl_launches_destroy(tl_launches *first);

#endif  // SCHEDULER_PROGRAM_LAUNCH_CACHE_H_
