#include "bench/gemm/cublas.h"

#include "bench/common/symbols.h"

bool gemm_cublas_open(uint32_t ordinal, gemm_cublas *out_cublas, bench_error *error) {
  static const char *const kFiles[] = {
      "libcublas.so.13",
      "/usr/local/cuda/lib64/libcublas.so.13",
      "libcublas.so.12",
      "/usr/local/cuda/lib64/libcublas.so.12",
  };
  const bench_symbol symbols[] = {
      {"cublasGetStatusName", &out_cublas->status_name, false},
      {"cublasCreate_v2", &out_cublas->create, false},
      {"cublasDestroy_v2", &out_cublas->destroy, false},
      {"cublasSetStream_v2", &out_cublas->set_stream, false},
      {"cublasSetWorkspace_v2", &out_cublas->set_workspace, false},
      {"cublasSetMathMode", &out_cublas->set_math_mode, false},
      {"cublasGemmEx", &out_cublas->gemm, false},
      {"cublasGemmStridedBatchedEx", &out_cublas->strided, false},
      {"cublasGemmGroupedBatchedEx", &out_cublas->grouped, true},
      {"cublasLtCreate", &out_cublas->lt_create, false},
      {"cublasLtDestroy", &out_cublas->lt_destroy, false},
      {"cublasLtMatmulDescCreate", &out_cublas->lt_operation_create, false},
      {"cublasLtMatmulDescSetAttribute", &out_cublas->lt_operation_set, false},
      {"cublasLtMatmulDescDestroy", &out_cublas->lt_operation_destroy, false},
      {"cublasLtMatrixLayoutCreate", &out_cublas->lt_layout_create, false},
      {"cublasLtMatrixLayoutDestroy", &out_cublas->lt_layout_destroy, false},
      {"cublasLtMatmulPreferenceCreate", &out_cublas->lt_preference_create, false},
      {"cublasLtMatmulPreferenceSetAttribute", &out_cublas->lt_preference_set, false},
      {"cublasLtMatmulPreferenceDestroy", &out_cublas->lt_preference_destroy, false},
      {"cublasLtMatmulAlgoGetHeuristic", &out_cublas->lt_heuristic, false},
      {"cublasLtMatmul", &out_cublas->lt_matmul, false},
  };
  if (!bench_symbols_load(kFiles, BENCH_COUNT(kFiles), symbols, BENCH_COUNT(symbols), error) ||
      !bench_cuda_open(ordinal, &out_cublas->cuda, error)) {
    return false;
  }
  if (GEMM_CUBLAS(out_cublas, error, lt_create, &out_cublas->lt)) return true;
  bench_cuda_close(&out_cublas->cuda);
  return false;
}

void gemm_cublas_close(const gemm_cublas *cublas) {
  cublas->lt_destroy(cublas->lt);
  bench_cuda_close(&cublas->cuda);
}

bool gemm_cublas_check(const gemm_cublas *cublas, int status, const char *name,
                       bench_error *error) {
  return status == 0 || bench_refuse(error, "cuBLAS %s gave %s", name, cublas->status_name(status));
}

// Setting the stream resets the workspace, so it comes first. The math mode keeps the partial
// results of a split-K in f32, as ours are, and leaves TF32 off.
bool gemm_lane_open(const gemm_cublas *cublas, gemm_lane *out_lane, bench_error *error) {
  const bench_cuda *cuda = &cublas->cuda;
  *out_lane = (gemm_lane){0};
  return BENCH_CUDA(cuda, error, cuStreamCreate, &out_lane->stream, CU_STREAM_NON_BLOCKING) &&
         BENCH_CUDA(cuda, error, cuEventCreate, &out_lane->event, CU_EVENT_DISABLE_TIMING) &&
         BENCH_CUDA(cuda, error, cuMemAlloc, &out_lane->workspace, GEMM_WORKSPACE_BYTES) &&
         GEMM_CUBLAS(cublas, error, create, &out_lane->handle) &&
         GEMM_CUBLAS(cublas, error, set_stream, out_lane->handle, out_lane->stream) &&
         GEMM_CUBLAS(cublas, error, set_workspace, out_lane->handle, out_lane->workspace,
                     GEMM_WORKSPACE_BYTES) &&
         GEMM_CUBLAS(cublas, error, set_math_mode, out_lane->handle,
                     CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

void gemm_lane_close(const gemm_cublas *cublas, gemm_lane *lane) {
  if (lane->stream) cublas->cuda.cuStreamSynchronize(lane->stream);
  if (lane->handle) cublas->destroy(lane->handle);
  if (lane->workspace) cublas->cuda.cuMemFree(lane->workspace);
  if (lane->event) cublas->cuda.cuEventDestroy(lane->event);
  if (lane->stream) cublas->cuda.cuStreamDestroy(lane->stream);
  *lane = (gemm_lane){0};
}
