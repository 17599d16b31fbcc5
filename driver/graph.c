#include "driver/graph.h"

#include <assert.h>

#include "base/alloc.h"
#include "base/math.h"

typedef struct graph_node {
  CUgraphNode handle;
  uint32_t cluster;
  bool pdl;
} graph_node;

struct tl_graph {
  tl_context *context;
  CUgraph definition;      // Until it is finished, or for good if it is updatable.
  CUgraphExec executable;  // Once it is finished.
  graph_node *nodes;       // Of the definition.
  size_t node_count, node_capacity;
};

bool tl_graphs_supported(const tl_context *context) {
  const tl_driver *driver = context->driver;
  return driver->graph_create && driver->graph_destroy && driver->graph_add_kernel &&
         driver->graph_set_attribute && driver->graph_instantiate && driver->graph_exec_destroy &&
         driver->graph_exec_set_kernel && driver->graph_launch;
}

static bool has_programmatic_edges(const tl_context *context) {
  return context->driver->graph_add_edges && context->caps.compute_capability >= 90;
}

tl_status tl_graph_create(tl_context *context, tl_graph **out_graph) {
  *out_graph = NULL;
  if (!tl_graphs_supported(context)) {
    return TL_FAIL(TL_UNAVAILABLE, "graphs need a driver for CUDA 12.0 or later");
  }
  tl_graph *graph = tl_calloc(1, sizeof *graph);
  if (!graph) {
    return TL_NO_HOST_MEMORY("a graph");
  }
  const tl_status status = TL_CU(context, graph_create, &graph->definition, 0);
  if (status != TL_OK) {
    tl_free(graph);
    return status;
  }
  graph->context = tl_context_retain(context);
  *out_graph = graph;
  return TL_OK;
}

static CUDA_KERNEL_NODE_PARAMS_v2 node_parameters(const tl_launch *launch) {
  return (CUDA_KERNEL_NODE_PARAMS_v2){
      .func = launch->function,
      .gridDimX = launch->grid[0],
      .gridDimY = launch->grid[1],
      .gridDimZ = launch->grid[2],
      .blockDimX = launch->block[0],
      .blockDimY = launch->block[1],
      .blockDimZ = launch->block[2],
      .sharedMemBytes = launch->shared_bytes,
      .kernelParams = tl_launch_parameters(launch),
  };
}

tl_status tl_graph_add(tl_graph *graph, const tl_launch *launch, bool may_overlap) {
  assert(!graph->executable);
  tl_context *context = graph->context;
  TL_TRY(TL_RESERVE(graph->nodes, graph->node_capacity, graph->node_count + 1));
  assert(graph->nodes);
  const CUDA_KERNEL_NODE_PARAMS_v2 kernel = node_parameters(launch);
  const CUgraphNode *last = graph->node_count ? &graph->nodes[graph->node_count - 1].handle : NULL;
  const bool pdl = last && may_overlap && launch->pdl && has_programmatic_edges(context);
  const CUgraphNode *after = pdl ? NULL : last;
  CUgraphNode node = NULL;
  TL_TRY(TL_CU(context, graph_add_kernel, &node, graph->definition, after, after ? 1 : 0, &kernel));
  if (launch->cluster > 1) {
    const CUkernelNodeAttrValue value = {.clusterDim = {launch->cluster, 1, 1}};
    TL_TRY(TL_CU(context, graph_set_attribute, node, CU_KERNEL_NODE_ATTRIBUTE_CLUSTER_DIMENSION,
                 &value));
  }
  if (pdl) {
    const CUgraphEdgeData edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                  .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    TL_TRY(TL_CU(context, graph_add_edges, graph->definition, last, &node, &edge, 1));
  }
  graph->nodes[graph->node_count++] = (graph_node){node, tl_max(launch->cluster, 1), pdl};
  return TL_OK;
}

tl_status tl_graph_finish_updatable(tl_graph *graph) {
  assert(!graph->executable);
  CUgraphExec executable = NULL;
  TL_TRY(TL_CU(graph->context, graph_instantiate, &executable, graph->definition, 0));
  graph->executable = executable;
  return TL_OK;
}

tl_status tl_graph_finish(tl_graph *graph) {
  TL_TRY(tl_graph_finish_updatable(graph));
  TL_CU_UNDO(graph->context, graph_destroy, graph->definition);
  tl_free(graph->nodes);
  *graph = (tl_graph){.context = graph->context, .executable = graph->executable};
  return TL_OK;
}

tl_status tl_graph_update(tl_graph *graph, size_t index, const tl_launch *launch) {
  assert(graph->executable && graph->definition);
  const graph_node *node = index < graph->node_count ? &graph->nodes[index] : NULL;
  if (!node || node->cluster != tl_max(launch->cluster, 1) || (node->pdl && !launch->pdl)) {
    return TL_FAIL(TL_UNSUPPORTED, "launch %zu no longer fits its node of the graph", index);
  }
  const CUDA_KERNEL_NODE_PARAMS_v2 kernel = node_parameters(launch);
  return TL_CU(graph->context, graph_exec_set_kernel, graph->executable, node->handle, &kernel);
}

tl_status tl_graph_launch(tl_graph *graph, CUstream stream) {
  assert(graph->executable);
  return TL_CU(graph->context, graph_launch, graph->executable, stream);
}

void tl_graph_destroy(tl_graph *graph) {
  if (!graph) {
    return;
  }
  tl_context *context = graph->context;
  tl_scope scope;
  tl_context_enter_to_clean_up(context, &scope);
  if (graph->executable) {
    TL_CU_UNDO(context, graph_exec_destroy, graph->executable);
  }
  if (graph->definition) {
    TL_CU_UNDO(context, graph_destroy, graph->definition);
  }
  tl_context_leave(&scope);
  tl_context_release(context);
  tl_free(graph->nodes);
  tl_free(graph);
}
