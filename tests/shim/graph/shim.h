// Graphs of launches on the emulator's first device, for C++ tests.
#ifndef TESTS_SHIM_GRAPH_SHIM_H_
#define TESTS_SHIM_GRAPH_SHIM_H_

#include <cuda.h>

#include "tideline/status.h"

struct tl_graph;

// A launch of four blocks.
typedef struct shim_node {
  void *parameter;
  uint32_t cluster;
  bool pdl, may_overlap;
} shim_node;

// A failure leaves no graph. The caller has the primary context current for a launch.
TL_API tl_status shim_graph_build(CUfunction function, const shim_node *nodes, size_t count,
                                  struct tl_graph **out_graph);
TL_API tl_status shim_graph_launch(struct tl_graph *graph, CUstream stream);
TL_API void shim_graph_destroy(struct tl_graph *graph);

#endif  // TESTS_SHIM_GRAPH_SHIM_H_
