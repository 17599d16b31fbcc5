#include "bench/common/peer_cuda.h"

#include <stdlib.h>

#include "bench/common/symbols.h"

#define QUOTE(name) #name
#define SYMBOL(name) {QUOTE(name), &out_cuda->name, false},

bool bench_cuda_check(const bench_cuda *cuda, CUresult result, const char *name,
                      bench_error *error) {
  if (result == CUDA_SUCCESS) return true;
  const char *text = NULL;
  cuda->cuGetErrorName(result, &text);
  return bench_refuse(error, "%s gave %s (%d)", name, text ? text : "an error", (int)result);
}

bool bench_cuda_open(uint32_t ordinal, bench_cuda *out_cuda, bench_error *error) {
  static const char *const kFiles[] = {"libcuda.so.1"};
  const bench_symbol symbols[] = {BENCH_CUDA_FUNCTIONS(SYMBOL)};
  if (!bench_symbols_load(kFiles, BENCH_COUNT(kFiles), symbols, BENCH_COUNT(symbols), error) ||
      !BENCH_CUDA(out_cuda, error, cuInit, 0) ||
      !BENCH_CUDA(out_cuda, error, cuDeviceGet, &out_cuda->device, (int)ordinal) ||
      !BENCH_CUDA(out_cuda, error, cuDevicePrimaryCtxRetain, &out_cuda->context,
                  out_cuda->device)) {
    return false;
  }
  if (BENCH_CUDA(out_cuda, error, cuCtxSetCurrent, out_cuda->context)) return true;
  bench_cuda_close(out_cuda);
  return false;
}

void bench_cuda_close(const bench_cuda *cuda) {
  cuda->cuCtxSetCurrent(NULL);
  cuda->cuDevicePrimaryCtxRelease(cuda->device);
}

// A captured copy reads its source at every launch. Pageable memory there is a temporary of the
// captured call, and replaying from it could fault the context for everyone.
static bool check_node(const bench_cuda *cuda, CUgraphNode node, bench_error *error) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  if (!BENCH_CUDA(cuda, error, cuGraphNodeGetType, node, &type)) return false;
  if (type != CU_GRAPH_NODE_TYPE_MEMCPY) return true;
  CUDA_MEMCPY3D copy = {0};
  if (!BENCH_CUDA(cuda, error, cuGraphMemcpyNodeGetParams, node, &copy)) return false;
  const CUdeviceptr source =
      copy.srcMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)copy.srcHost : copy.srcDevice;
  unsigned kind = 0;
  if (cuda->cuPointerGetAttribute(&kind, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, source) || !kind) {
    return bench_refuse(error, "its graph would copy from pageable memory that it does not own");
  }
  return true;
}

static bool check_graph(const bench_cuda *cuda, CUgraph graph, bench_error *error) {
  size_t count = 0;
  if (!BENCH_CUDA(cuda, error, cuGraphGetNodes, graph, NULL, &count)) return false;
  if (count == 0) return bench_refuse(error, "nothing was captured");
  CUgraphNode *nodes = bench_alloc(count, sizeof(CUgraphNode));
  bool ok = BENCH_CUDA(cuda, error, cuGraphGetNodes, graph, nodes, &count);
  for (size_t i = 0; ok && i < count; ++i) ok = check_node(cuda, nodes[i], error);
  free(nodes);
  return ok;
}

bool bench_cuda_capture(const bench_cuda *cuda, CUstream stream,
                        bool (*issue)(void *context, bench_error *error), void *context,
                        CUgraphExec *out_graph, bench_error *error) {
  // The relaxed mode lets a library allocate, and other threads go on, during the capture.
  if (!BENCH_CUDA(cuda, error, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED)) {
    return false;
  }
  const bool issued = issue(context, error);
  CUgraph graph = NULL;
  const CUresult ended = cuda->cuStreamEndCapture(stream, &graph);
  const bool ok = issued && bench_cuda_check(cuda, ended, "cuStreamEndCapture", error) &&
                  check_graph(cuda, graph, error) &&
                  BENCH_CUDA(cuda, error, cuGraphInstantiateWithFlags, out_graph, graph, 0);
  if (ended == CUDA_SUCCESS && graph) cuda->cuGraphDestroy(graph);
  return ok;
}
