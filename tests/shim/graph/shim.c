#include "tests/shim/graph/shim.h"

#include "driver/emulator/emulator.h"
#include "driver/graph.h"

static tl_status build(tl_context *context, CUfunction function, const shim_node *nodes,
                       size_t count, tl_graph **out_graph) {
  TL_TRY(tl_graph_create(context, out_graph));
  for (size_t i = 0; i < count; i++) {
    const tl_launch launch = {.function = function,
                              .grid = {4, 1, 1},
                              .block = {32, 1, 1},
                              .cluster = nodes[i].cluster,
                              .pdl = nodes[i].pdl,
                              .parameters = {nodes[i].parameter}};
    TL_TRY(tl_graph_add(*out_graph, &launch, nodes[i].may_overlap));
  }
  return tl_graph_finish(*out_graph);
}

tl_status shim_graph_build(CUfunction function, const shim_node *nodes, size_t count,
                           tl_graph **out_graph) {
  *out_graph = NULL;
  tl_context *context = NULL;
  TL_TRY(tl_context_open(tl_emulator_driver(), 0, &context));
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  if (status == TL_OK) {
    status = build(context, function, nodes, count, out_graph);
  }
  tl_context_leave(&scope);
  tl_context_release(context);
  if (status != TL_OK) {
    tl_graph_destroy(*out_graph);
    *out_graph = NULL;
  }
  return status;
}

tl_status shim_graph_launch(tl_graph *graph, CUstream stream) {
  return tl_graph_launch(graph, stream);
}

void shim_graph_destroy(tl_graph *graph) { tl_graph_destroy(graph); }
