// The part of cuBLAS that the peer uses. It is declared here because a minimal toolchain has no
// cuBLAS headers. Enumerations are passed as int, and device addresses as CUdeviceptr.
#ifndef BENCH_GEMM_CUBLAS_H_
#define BENCH_GEMM_CUBLAS_H_

#include "bench/common/peer_cuda.h"

typedef struct cublasContext *cublas_handle;

enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 };
enum { CUBLAS_TYPE_F32 = 0, CUBLAS_TYPE_F16 = 2, CUBLAS_TYPE_BF16 = 14, CUBLAS_TYPE_E4M3 = 28 };
enum { CUBLAS_COMPUTE_32F = 68, CUBLAS_GEMM_DEFAULT = -1 };
enum { CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };

enum { CUBLASLT_MATMUL_DESC_TRANSA = 3, CUBLASLT_MATMUL_DESC_TRANSB = 4 };
enum { CUBLASLT_MATMUL_DESC_A_SCALE_POINTER = 17, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER = 18 };
enum { CUBLASLT_MATMUL_DESC_A_SCALE_MODE = 31, CUBLASLT_MATMUL_DESC_B_SCALE_MODE = 32 };
enum { CUBLASLT_SCALE_VEC128_32F = 4, CUBLASLT_SCALE_BLK128X128_32F = 5 };
enum {
  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3
};
enum { CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2, CUBLASLT_REDUCTION_SCHEME_MASK = 7 };

typedef struct cublasLtContext *cublas_lt_handle;
typedef struct cublas_lt_operation_object *cublas_lt_operation;
typedef struct cublas_lt_layout_object *cublas_lt_layout;
typedef struct cublas_lt_preference_object *cublas_lt_preference;

typedef struct cublas_lt_algorithm {
  uint64_t data[8];
} cublas_lt_algorithm;

typedef struct cublas_lt_heuristic {
  cublas_lt_algorithm algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
} cublas_lt_heuristic;

// Each stream's workspace has the size that NVIDIA recommends for Hopper.
#define GEMM_WORKSPACE_BYTES ((size_t)32 << 20)

typedef struct gemm_cublas {
  bench_cuda cuda;
  const char *(*status_name)(int status);
  int (*create)(cublas_handle *out_handle);
  int (*destroy)(cublas_handle handle);
  int (*set_stream)(cublas_handle handle, CUstream stream);
  int (*set_workspace)(cublas_handle handle, CUdeviceptr workspace, size_t size);
  int (*set_math_mode)(cublas_handle handle, int mode);
  int (*gemm)(cublas_handle handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
              CUdeviceptr a, int a_type, int lda, CUdeviceptr b, int b_type, int ldb,
              const void *beta, CUdeviceptr c, int c_type, int ldc, int compute, int algorithm);
  int (*strided)(cublas_handle handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
                 CUdeviceptr a, int a_type, int lda, long long a_stride, CUdeviceptr b, int b_type,
                 int ldb, long long b_stride, const void *beta, CUdeviceptr c, int c_type, int ldc,
                 long long c_stride, int count, int compute, int algorithm);
  // NULL before CUDA 12.5. The arrays of addresses are on the device, with an entry for each
  // problem. The others are on the host, with an entry for each group.
  int (*grouped)(cublas_handle handle, const int *op_a, const int *op_b, const int *m, const int *n,
                 const int *k, const void *alpha, CUdeviceptr a_array, int a_type, const int *lda,
                 CUdeviceptr b_array, int b_type, const int *ldb, const void *beta,
                 CUdeviceptr c_array, int c_type, const int *ldc, int group_count,
                 const int *group_sizes, int compute);

  // cuBLASLt, which cuBLAS itself links.
  cublas_lt_handle lt;
  int (*lt_create)(cublas_lt_handle *out_handle);
  int (*lt_destroy)(cublas_lt_handle handle);
  int (*lt_operation_create)(cublas_lt_operation *out_operation, int compute, int scale_type);
  int (*lt_operation_set)(cublas_lt_operation operation, int attribute, const void *value,
                          size_t size);
  int (*lt_operation_destroy)(cublas_lt_operation operation);
  int (*lt_layout_create)(cublas_lt_layout *out_layout, int type, uint64_t rows, uint64_t columns,
                          int64_t ld);
  int (*lt_layout_destroy)(cublas_lt_layout layout);
  int (*lt_preference_create)(cublas_lt_preference *out_preference);
  int (*lt_preference_set)(cublas_lt_preference preference, int attribute, const void *value,
                           size_t size);
  int (*lt_preference_destroy)(cublas_lt_preference preference);
  int (*lt_heuristic)(cublas_lt_handle handle, cublas_lt_operation operation, cublas_lt_layout a,
                      cublas_lt_layout b, cublas_lt_layout c, cublas_lt_layout d,
                      cublas_lt_preference preference, int wanted, cublas_lt_heuristic *out_results,
                      int *out_count);
  int (*lt_matmul)(cublas_lt_handle handle, cublas_lt_operation operation, const void *alpha,
                   CUdeviceptr a, cublas_lt_layout a_layout, CUdeviceptr b,
                   cublas_lt_layout b_layout, const void *beta, CUdeviceptr c,
                   cublas_lt_layout c_layout, CUdeviceptr d, cublas_lt_layout d_layout,
                   const cublas_lt_algorithm *algorithm, CUdeviceptr workspace,
                   size_t workspace_bytes, CUstream stream);
} gemm_cublas;

bool gemm_cublas_open(uint32_t ordinal, gemm_cublas *out_cublas, bench_error *error);
void gemm_cublas_close(const gemm_cublas *cublas);

// Like BENCH_CUDA.
#define GEMM_CUBLAS(cublas, error, name, ...) \
  gemm_cublas_check(cublas, (cublas)->name(__VA_ARGS__), #name, error)
bool gemm_cublas_check(const gemm_cublas *cublas, int status, const char *name, bench_error *error);

// A stream, with a handle and a workspace of its own.
typedef struct gemm_lane {
  CUstream stream;
  CUevent event;
  cublas_handle handle;
  CUdeviceptr workspace;
} gemm_lane;

// Close the lane after a refusal too.
bool gemm_lane_open(const gemm_cublas *cublas, gemm_lane *out_lane, bench_error *error);
void gemm_lane_close(const gemm_cublas *cublas, gemm_lane *lane);

#endif  // BENCH_GEMM_CUBLAS_H_
