// One thread's graph of submissions, its nodes. They are generated in the order in which the model
// runs them, and wait only for the earlier nodes that they conflict with. They are submitted in
// another order: some are held back, so that their consumers wait before the signal exists, and
// some wait at a gate that the host opens later.
//
// Three rules keep this free of deadlock, however the threads interleave:
// 1. An in-order queue gets a thread's nodes in the model's order.
// 2. A node goes to a shared in-order queue only after all of its thread's earlier nodes have been
//    submitted. So whatever it holds back there, it depends only on older submissions, or on gates.
// 3. A thread submits all its nodes and opens its gates before it waits for any of them.
#ifndef BENCH_STRESS_GRAPH_H_
#define BENCH_STRESS_GRAPH_H_

#include "bench/common/random.h"
#include "bench/stress/commands.h"

enum {
  STRESS_MAX_NODES = 64,
  STRESS_OWN_QUEUES = 3,  // They come first. All but the last are in order.
  STRESS_QUEUES = STRESS_OWN_QUEUES + STRESS_SHARED_QUEUES,
};

// A thread's use of a queue. If that is in order, the thread's nodes count up one timeline there.
typedef struct stress_track {
  stress_queue queue;
  tl_semaphore *timeline;
  uint64_t generated, submitted, signalled;  // The highest value that has got so far.
} stress_track;

typedef struct stress_list {
  tl_list *handle;  // NULL once released: a list keeps its buffers from being freed by a drop.
  stress_command *commands;
  size_t command_count;
  size_t users;     // Its nodes that are not submitted yet, and the graph if it keeps the list.
  bool repeatable;  // Whoever adds a command that cannot run twice clears this.
  stress_nodes last_run;
} stress_list;

typedef struct stress_node {
  stress_track *track;
  stress_list *list;
  stress_nodes after;
  uint64_t gate;  // The value of the gate that it waits for, or 0.
  tl_point signal;
  bool silent;  // It leaves its signal to a later submission on the same queue.
} stress_node;

typedef struct stress_graph {
  stress_rig *rig;
  uint64_t thread;
  uint64_t round;
  uint64_t random;  // Nothing that depends on timing may decide whether this is drawn from.
  // A round that parks next to nothing, since parked work holds no memory that could be in flight.
  bool brisk;
  stress_track tracks[STRESS_QUEUES];
  tl_semaphore *semaphores[STRESS_MAX_NODES];  // For the nodes of out-of-order queues.
  tl_semaphore *gate;
  uint64_t gates_made, gates_open;
  stress_node nodes[STRESS_MAX_NODES];
  stress_list lists[STRESS_MAX_NODES];
  size_t count;  // Also the number of the open node.
  stress_nodes held;
  stress_list *kept;  // To be submitted again.
} stress_graph;

static inline uint64_t stress_below(stress_graph *graph, uint64_t limit) {
  return bench_random(&graph->random) % limit;
}

static inline bool stress_one_in(stress_graph *graph, uint64_t odds) {
  return stress_below(graph, odds) == 0;
}

static inline stress_nodes stress_node_bit(size_t node) { return (stress_nodes)1 << node; }

#define STRESS_EACH_NODE(node, set)                                                              \
  for (stress_nodes rest_ = (set), (node) = 0; rest_ && ((node) = __builtin_ctzll(rest_), true); \
       rest_ &= rest_ - 1)

void stress_graph_open(stress_rig *rig, uint64_t thread, stress_graph *out_graph);
void stress_graph_close(stress_graph *graph);

// Starts the next round, once every node has been waited for.
void stress_graph_next_round(stress_graph *graph);

// Opens a node with a new list, adds to it, and ends it. The end gives the node's number.
void stress_node_begin(stress_graph *graph, size_t queue);
void stress_node_add(stress_graph *graph, const stress_command *command);
size_t stress_node_end(stress_graph *graph);

static inline stress_node *stress_open_node(stress_graph *graph) {
  return &graph->nodes[graph->count];
}

// Makes a node of the kept list, if there is one.
void stress_graph_repeat(stress_graph *graph, size_t queue);

// Stops keeping a list that names the buffer.
void stress_graph_forget(stress_graph *graph, const stress_buffer *buffer);

void stress_graph_submit_held(stress_graph *graph);
void stress_graph_open_gates(stress_graph *graph, uint64_t up_to);

// A point that is reached when the node has finished. It has a signal, though maybe a held one.
tl_point stress_graph_point(stress_graph *graph, size_t node);

#endif  // BENCH_STRESS_GRAPH_H_
