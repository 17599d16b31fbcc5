// A sequence of kernel launches that is built once and replayed as a CUDA graph.
//
// It is built node by node: a stream capture would make another thread's cuCtxSynchronize fail.
// All but tl_graphs_supported() and tl_graph_destroy() run inside a scope of the context.
#ifndef DRIVER_GRAPH_H_
#define DRIVER_GRAPH_H_

#include "driver/launch.h"

// One thread uses it at a time. It retains its context, but not the modules or the memory that its
// launches name. After a failed add or finish it can only be destroyed.
typedef struct tl_graph tl_graph;

bool tl_graphs_supported(const tl_context *context);

// TL_UNAVAILABLE where graphs are not supported.
tl_status tl_graph_create(tl_context *context, tl_graph **out_graph);

// Appends a launch after the one before it, and copies its parameters. It starts early if both
// `may_overlap` and the launch allow that, on sm_90 with CUDA 12.3 or later. The first never does.
tl_status tl_graph_add(tl_graph *graph, const tl_launch *launch, bool may_overlap);

// Ends the adding, and makes the graph ready to launch.
tl_status tl_graph_finish(tl_graph *graph);

// The same, but the driver's definition of the graph is kept, which updates need.
tl_status tl_graph_finish_updatable(tl_graph *graph);

// Replaces launch number `index` of an updatable graph. Launches of the graph that are already
// issued keep the old one. A node's cluster size and PDL edge cannot change, so a launch that needs
// that, or an index past the end, gives TL_UNSUPPORTED and changes nothing.
tl_status tl_graph_update(tl_graph *graph, size_t index, const tl_launch *launch);

// Allocates nothing. Launches of one graph run one after another, even on different streams.
tl_status tl_graph_launch(tl_graph *graph, CUstream stream);

// Accepts NULL. A launch that is in flight runs to its end.
void tl_graph_destroy(tl_graph *graph);

#endif  // DRIVER_GRAPH_H_
