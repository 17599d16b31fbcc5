// Graphs that are one chain of kernel nodes. A launch queues each node as a kernel of its own.
#include <stdlib.h>
#include <string.h>

#include "driver/emulator/captures.h"
#include "driver/emulator/modules.h"

#define EDGE_DATA_VERSION 12030

typedef struct graph_kernel {
  CUfunction function;
  CUlaunchConfig config;      // Without its stream and attributes.
  CUlaunchAttribute cluster;  // Its id is 0 until it is set.
  void **parameters;          // One block: the pointers, and then the copies.
} graph_kernel;

typedef struct emu_graph {
  emu_object object;
  tl_dlist nodes;
  size_t count;
} emu_graph;

typedef struct graph_node {
  emu_object object;
  tl_dlist link;
  emu_graph *graph;
  size_t index;
  bool linked;  // It has an edge from the node before it.
  graph_kernel kernel;
} graph_node;

// Shares nothing with the graph that it was made from.
typedef struct emu_executable {
  emu_object object;
  size_t count;
  graph_kernel kernels[];
} emu_executable;

static CUlaunchConfig config_of(graph_kernel *kernel, CUstream stream) {
  CUlaunchConfig config = kernel->config;
  config.hStream = stream;
  config.attrs = &kernel->cluster;
  config.numAttrs = kernel->cluster.id != 0;
  return config;
}

// Checks the kernel, and gives the copy parameters of its own.
static CUresult copy_kernel(graph_kernel kernel, graph_kernel *out_copy) {
  EMU_RESOLVE(emu_function, function, kernel.function, EMU_FUNCTION);
  const CUlaunchConfig config = config_of(&kernel, NULL);
  EMU_TRY(tl_emu_check_launch(function, &config, kernel.parameters, NULL));
  const tl_twin *twin = function->twin;
  size_t size = twin->parameter_count * sizeof(void *);
  for (size_t i = 0; i < twin->parameter_count; i++) {
    size += twin->parameter_sizes[i];
  }
  void **parameters = (void **)malloc(size ? size : 1);
  if (!parameters) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  char *next = (char *)(parameters + twin->parameter_count);
  for (size_t i = 0; i < twin->parameter_count; i++) {
    parameters[i] = memcpy(next, kernel.parameters[i], twin->parameter_sizes[i]);
    next += twin->parameter_sizes[i];
  }
  *out_copy = kernel;
  out_copy->parameters = parameters;
  return CUDA_SUCCESS;
}

typedef struct captured_kernel {
  emu_captured_call call;
  graph_kernel kernel;
} captured_kernel;

static CUresult repeat_kernel(emu_captured_call *call, CUstream stream) {
  graph_kernel *kernel = &((captured_kernel *)call)->kernel;
  const CUlaunchConfig config = config_of(kernel, stream);
  return tl_emu_launch(&config, kernel->function, kernel->parameters, NULL);
}

CUresult tl_emu_capture_kernel(emu_capture *capture, const CUlaunchConfig *config,
                               CUfunction function, void **parameters) {
  graph_kernel kernel = {.function = function, .config = *config, .parameters = parameters};
  EMU_TRY(copy_kernel(kernel, &kernel));
  captured_kernel *node = malloc(sizeof *node);
  if (!node) {
    free((void *)kernel.parameters);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *node = (captured_kernel){{.repeat = repeat_kernel, .owned = (void *)kernel.parameters}, kernel};
  tl_emu_capture_add(capture, &node->call);
  return CUDA_SUCCESS;
}

static void drop_graph(void *object) {
  emu_graph *graph = object;
  TL_DLIST_EACH(link, &graph->nodes) {
    graph_node *node = TL_CONTAINER(link, graph_node, link);
    tl_emu_handle_close(&node->object);
    free((void *)node->kernel.parameters);
    free(node);
  }
  tl_emu_handle_close(&graph->object);
  free(graph);
}

static void drop_executable(void *object) {
  emu_executable *executable = object;
  for (size_t i = 0; i < executable->count; i++) {
    free((void *)executable->kernels[i].parameters);
  }
  tl_emu_handle_close(&executable->object);
  free(executable);
}

void tl_emu_graphs_close(emu_device *device) {
  tl_emu_handles_sweep(device, EMU_EXECUTABLE, drop_executable);
  tl_emu_handles_sweep(device, EMU_GRAPH, drop_graph);
}

static CUresult need_working(const emu_object *object) {
  EMU_TRY(tl_emu_need_context_of(object->device));
  return object->device->lost;
}

CUresult tl_emu_graph_create(CUgraph *out_graph, unsigned flags) {
  EMU_CALL(graph_create);
  EMU_REQUIRE(out_graph);
  if (flags) {
    return EMU_INVALID("the flags are %u, but must be 0", flags);
  }
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  emu_graph *graph = calloc(1, sizeof *graph);
  if (!graph || tl_emu_handle_open(&graph->object, EMU_GRAPH, device) != CUDA_SUCCESS) {
    free(graph);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  tl_dlist_init(&graph->nodes);
  *out_graph = graph->object.handle;
  return CUDA_SUCCESS;
}

CUresult tl_emu_graph_destroy(CUgraph handle) {
  EMU_CALL(graph_destroy);
  EMU_RESOLVE(emu_graph, graph, handle, EMU_GRAPH);
  const emu_device *device = graph->object.device;
  EMU_TRY(tl_emu_need_context_of(device));
  drop_graph(graph);
  return device->lost;
}

static CUresult check_edge(const emu_graph *graph, CUgraphNode from_handle, size_t to_index) {
  EMU_RESOLVE(graph_node, from, from_handle, EMU_NODE);
  if (from->graph != graph || from->index + 1 != to_index) {
    return EMU_INVALID("the emulator takes an edge only from the node added just before");
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_graph_add_kernel(CUgraphNode *out_node, CUgraph handle, const CUgraphNode *after,
                                 size_t after_count, const CUDA_KERNEL_NODE_PARAMS_v2 *given) {
  EMU_CALL(graph_add_kernel);
  EMU_REQUIRE(out_node);
  EMU_REQUIRE(given);
  EMU_RESOLVE(emu_graph, graph, handle, EMU_GRAPH);
  EMU_TRY(need_working(&graph->object));
  if (after_count > 1 || given->extra) {
    return EMU_INVALID("the emulator takes one dependency at most, and no `extra`");
  }
  if (after_count) {
    EMU_REQUIRE(after);
    EMU_TRY(check_edge(graph, *after, graph->count));
  }
  graph_kernel kernel = {
      .function = given->func,
      .config = {given->gridDimX, given->gridDimY, given->gridDimZ, given->blockDimX,
                 given->blockDimY, given->blockDimZ, given->sharedMemBytes, NULL, NULL, 0},
      .parameters = given->kernelParams,
  };
  EMU_TRY(copy_kernel(kernel, &kernel));
  graph_node *node = malloc(sizeof *node);
  if (node) {
    *node = (graph_node){
        .graph = graph, .index = graph->count, .linked = after_count != 0, .kernel = kernel};
  }
  if (!node || tl_emu_handle_open(&node->object, EMU_NODE, graph->object.device) != CUDA_SUCCESS) {
    free((void *)kernel.parameters);
    free(node);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  tl_dlist_append(&graph->nodes, &node->link);
  graph->count++;
  *out_node = node->object.handle;
  return CUDA_SUCCESS;
}

CUresult tl_emu_graph_set_attribute(CUgraphNode handle, CUkernelNodeAttrID id,
                                    const CUkernelNodeAttrValue_v1 *value) {
  EMU_CALL(graph_set_attribute);
  EMU_REQUIRE(value);
  EMU_RESOLVE(graph_node, node, handle, EMU_NODE);
  EMU_TRY(need_working(&node->object));
  if (id != CU_KERNEL_NODE_ATTRIBUTE_CLUSTER_DIMENSION) {
    return EMU_INVALID("the emulator does not know node attribute %d", (int)id);
  }
  graph_kernel changed = node->kernel;
  changed.cluster = (CUlaunchAttribute){.id = id, .value = *value};
  EMU_RESOLVE(emu_function, function, changed.function, EMU_FUNCTION);
  const CUlaunchConfig config = config_of(&changed, NULL);
  EMU_TRY(tl_emu_check_launch(function, &config, changed.parameters, NULL));
  node->kernel = changed;
  return CUDA_SUCCESS;
}

// A programmatic edge acts as a full one: a twin has no early part.
static CUresult check_edge_data(const emu_device *device, const CUgraphEdgeData *data) {
  static const CUgraphEdgeData full = {0};
  static const CUgraphEdgeData programmatic = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  if (memcmp(data, &full, sizeof full) == 0) {
    return CUDA_SUCCESS;
  }
  if (memcmp(data, &programmatic, sizeof programmatic) != 0) {
    return EMU_INVALID("an edge of type %u from port %u is neither full nor programmatic",
                       data->type, data->from_port);
  }
  return device->model->major >= 9 ? CUDA_SUCCESS : EMU_INVALID("a programmatic edge needs sm_90");
}

CUresult tl_emu_graph_add_edges(CUgraph handle, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *data, size_t count) {
  EMU_CALL(graph_add_edges);
  if (tl_emu.settings.profile->driver_version < EDGE_DATA_VERSION) {
    return EMU_INVALID("a driver before 12.3 has no edge data");
  }
  EMU_RESOLVE(emu_graph, graph, handle, EMU_GRAPH);
  EMU_TRY(need_working(&graph->object));
  for (size_t i = 0; i < count; i++) {
    EMU_REQUIRE(from);
    EMU_REQUIRE(to);
    EMU_RESOLVE(graph_node, node, to[i], EMU_NODE);
    if (node->graph != graph || node->linked) {
      return EMU_INVALID("node %zu is in another graph, or has its edge already", node->index);
    }
    EMU_TRY(check_edge(graph, from[i], node->index));
    if (data) {
      EMU_TRY(check_edge_data(graph->object.device, &data[i]));
    }
    node->linked = true;
  }
  return CUDA_SUCCESS;
}

static CUresult copy_nodes(emu_graph *graph, emu_executable *executable) {
  TL_DLIST_EACH(link, &graph->nodes) {
    const graph_node *node = TL_CONTAINER(link, graph_node, link);
    if (node->index && !node->linked) {
      return EMU_INVALID("node %zu has no edge from the one before it", node->index);
    }
    EMU_TRY(copy_kernel(node->kernel, &executable->kernels[executable->count]));
    executable->count++;
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_graph_instantiate(CUgraphExec *out_executable, CUgraph handle,
                                  unsigned long long flags) {
  EMU_CALL(graph_instantiate);
  EMU_REQUIRE(out_executable);
  if (flags) {
    return EMU_INVALID("the emulator does not know flags %llu", flags);
  }
  EMU_RESOLVE(emu_graph, graph, handle, EMU_GRAPH);
  EMU_TRY(need_working(&graph->object));
  emu_executable *executable = calloc(1, sizeof *executable + graph->count * sizeof(graph_kernel));
  if (!executable ||
      tl_emu_handle_open(&executable->object, EMU_EXECUTABLE, graph->object.device)) {
    free(executable);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  const CUresult result = copy_nodes(graph, executable);
  if (result != CUDA_SUCCESS) {
    drop_executable(executable);
    return result;
  }
  *out_executable = executable->object.handle;
  return CUDA_SUCCESS;
}

CUresult tl_emu_graph_exec_set_kernel(CUgraphExec handle, CUgraphNode node_handle,
                                      const CUDA_KERNEL_NODE_PARAMS_v2 *given) {
  EMU_CALL(graph_exec_set_kernel);
  EMU_REQUIRE(given);
  EMU_RESOLVE(emu_executable, executable, handle, EMU_EXECUTABLE);
  EMU_RESOLVE(graph_node, node, node_handle, EMU_NODE);
  EMU_TRY(need_working(&executable->object));
  if (node->index >= executable->count) {
    return EMU_INVALID("node %zu is not in the executable graph", node->index);
  }
  graph_kernel *old = &executable->kernels[node->index];
  graph_kernel kernel = {
      .function = given->func,
      .config = {given->gridDimX, given->gridDimY, given->gridDimZ, given->blockDimX,
                 given->blockDimY, given->blockDimZ, given->sharedMemBytes, NULL, NULL, 0},
      .cluster = old->cluster,
      .parameters = given->kernelParams,
  };
  EMU_TRY(copy_kernel(kernel, &kernel));
  free((void *)old->parameters);
  *old = kernel;
  return CUDA_SUCCESS;
}

// Queued kernels have their own copies of their parameters, so they outlive the executable.
CUresult tl_emu_graph_exec_destroy(CUgraphExec handle) {
  EMU_CALL(graph_exec_destroy);
  EMU_RESOLVE(emu_executable, executable, handle, EMU_EXECUTABLE);
  const emu_device *device = executable->object.device;
  EMU_TRY(tl_emu_need_context_of(device));
  drop_executable(executable);
  return device->lost;
}

CUresult tl_emu_graph_launch(CUgraphExec handle, CUstream stream_handle) {
  EMU_CALL(graph_launch);
  for (size_t i = 0;; i++) {
    // Waiting for room drops the lock, so everything is looked up again for each node.
    emu_stream *stream = NULL;
    EMU_TRY(tl_emu_stream_for_work(stream_handle, &stream));
    EMU_RESOLVE(emu_executable, executable, handle, EMU_EXECUTABLE);
    EMU_TRY(tl_emu_need_context_of(executable->object.device));
    if (i < executable->count) {
      graph_kernel *kernel = &executable->kernels[i];
      const CUlaunchConfig config = config_of(kernel, stream_handle);
      EMU_TRY(tl_emu_launch(&config, kernel->function, kernel->parameters, NULL));
    }
    if (i + 1 >= executable->count) {
      return CUDA_SUCCESS;
    }
  }
}
