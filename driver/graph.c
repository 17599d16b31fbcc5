#include "driver/graph.h"

#include <assert.h>

#include "base/alloc.h"

struct tl_graph {
  tl_context *context;
  CUgraph draft;           // Until it is finished.
  CUgraphNode last;        // Of the draft. NULL while that is empty.
  CUgraphExec executable;  // Once it is finished.
};

bool tl_graphs_supported(const tl_context *context) {
  const tl_driver *driver = context->driver;
  return driver->graph_create && driver->graph_destroy && driver->graph_add_kernel &&
         driver->graph_set_attribute && driver->graph_instantiate && driver->graph_exec_destroy &&
         driver->graph_launch;
}

static bool has_programmatic_edges(const tl_context *context) {
  return context->driver->graph_add_edges && context->caps.driver_version >= 12030 &&
         context->caps.compute_capability >= 90;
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
  const tl_status status = TL_CU(context, graph_create, &graph->draft, 0);
  if (status != TL_OK) {
    tl_free(graph);
    return status;
  }
  graph->context = tl_context_retain(context);
  *out_graph = graph;
  return TL_OK;
}

tl_status tl_graph_add(tl_graph *graph, const tl_launch *launch, bool may_overlap) {
  assert(!graph->executable);
  tl_context *context = graph->context;
  const CUDA_KERNEL_NODE_PARAMS_v2 kernel = {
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
  const bool early = graph->last && may_overlap && launch->pdl && has_programmatic_edges(context);
  const CUgraphNode *after = graph->last && !early ? &graph->last : NULL;
  CUgraphNode node = NULL;
  TL_TRY(TL_CU(context, graph_add_kernel, &node, graph->draft, after, after ? 1 : 0, &kernel));
  if (launch->cluster > 1) {
    const CUkernelNodeAttrValue value = {.clusterDim = {launch->cluster, 1, 1}};
    TL_TRY(TL_CU(context, graph_set_attribute, node, CU_KERNEL_NODE_ATTRIBUTE_CLUSTER_DIMENSION,
                 &value));
  }
  if (early) {
    const CUgraphEdgeData edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                  .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    TL_TRY(TL_CU(context, graph_add_edges, graph->draft, &graph->last, &node, &edge, 1));
  }
  graph->last = node;
  return TL_OK;
}

tl_status tl_graph_finish(tl_graph *graph) {
  assert(!graph->executable);
  CUgraphExec executable = NULL;
  TL_TRY(TL_CU(graph->context, graph_instantiate, &executable, graph->draft, 0));
  TL_CU_UNDO(graph->context, graph_destroy, graph->draft);
  *graph = (tl_graph){.context = graph->context, .executable = executable};
  return TL_OK;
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
  } else {
    TL_CU_UNDO(context, graph_destroy, graph->draft);
  }
  tl_context_leave(&scope);
  tl_context_release(context);
  tl_free(graph);
}
