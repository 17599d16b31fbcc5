// A matmul as the scheduler hands it to the planner.
#ifndef KERNELS_PLAN_GEMM_H_
#define KERNELS_PLAN_GEMM_H_

#include "kernels/common/table.h"
#include "kernels/plan/types.h"

enum { TL_PACKED_ALIGNMENT = 16 };  // Of the address of packed weights.

// What an operand is to a matmul.
typedef enum tl_operand_role {
  TL_OPERAND_C,
  TL_OPERAND_A,
  TL_OPERAND_B,
  TL_OPERAND_BIAS,
  TL_OPERAND_OFFSETS,
  TL_OPERAND_ROWS,
  TL_OPERAND_A_SCALES,
  TL_OPERAND_COUNT
} tl_operand_role;

// Where a gated matmul's B, and its bias, have the gate and the up of column j of C.
typedef enum tl_gemm_gating {
  TL_GEMM_UNGATED,
  TL_GEMM_GATES_FIRST,  // Columns j and n + j.
  TL_GEMM_GATE_PAIRS,   // Columns 2j and 2j + 1.
} tl_gemm_gating;

static inline uint32_t tl_gemm_gating_flags(uint32_t gating) {
  return gating == TL_GEMM_GATES_FIRST  ? TL_GEMM_CONCATENATED
         : gating == TL_GEMM_GATE_PAIRS ? TL_GEMM_INTERLEAVED
                                        : 0;
}

// One checked matmul on device addresses: C = activation(alpha * A * B + beta * C + bias).
// m, n and batch are between 1 and 2^31 - 1, and C is row-major. With k = 0, A and B are not read;
// with beta = 0, C is not. Addresses are aligned to their elements, and to nothing more.
//
// A grouped matmul has `offsets`. Its m is the most rows that all groups have together, its batch
// is 1, its A is row-major, and stride_b and stride_bias lead from one group's B and bias to the
// next's.
//
// A gated matmul has 2n columns of B and of bias, and C = activation(gate) * up, where each is
// alpha * A * B + bias. Its beta is 0. Neither kind has a bias for each row.
//
// A packed B counts as transposed, and its ldb and stride_b are the bytes of a slice and of a
// matrix. With FP8 on both sides, A has bytes, and `input_type` is the 16-bit type that C and the
// bias use.
typedef struct tl_gemm {
  union {
    uint64_t address[TL_OPERAND_COUNT];  // By role. 0 for an operand that is absent.
    struct {
      uint64_t c, a, b;
      uint64_t bias;      // One element for each column of C, or for each row.
      uint64_t offsets;   // For each group, the int32 row at which it ends.
      uint64_t rows;      // Only with offsets: for each row of C, the int32 row of A that it uses.
      uint64_t a_scales;  // Of an FP8 A.
    };
  };
  uint64_t lda, ldb, ldc;                 // In elements, and never 0 where they are used.
  uint64_t stride_a, stride_b, stride_c;  // In elements.
  uint32_t m, n, k, batch;
  float alpha, beta;
  uint32_t groups;               // How many offsets there are.
  uint32_t source_rows;          // With `rows`: how many A has, at least 1.
  uint32_t stride_bias;          // In elements.
  float gate_alpha, gate_limit;  // Of the clamped gate.
  tl_packed_form packed;
  uint16_t gating;                  // tl_gemm_gating
  uint16_t a_scaling;               // tl_scaling
  uint8_t input_type, output_type;  // tl_type: the output is the input's, or f32.
  uint8_t bias_type;                // tl_type: the input's, or f32.
  uint8_t activation;               // tl_activation
  bool a_transposed, b_transposed;
  bool bias_per_row, allow_tf32;
} tl_gemm;

// Such a matmul has a launch to itself.
static inline bool tl_gemm_has_extras(const tl_gemm *gemm) {
  return gemm->groups | gemm->gating | gemm->packed.format;
}

static inline uint32_t tl_gemm_a_bytes(const tl_gemm *gemm) {
  return gemm->packed.format == TL_PACKED_FP8_BOTH ? 1 : tl_type_bytes(gemm->input_type);
}

// How many scales each row of an FP8 A has.
static inline uint32_t tl_gemm_row_scales(const tl_gemm *gemm) {
  return gemm->a_scaling == TL_SCALE_BLOCK ? (gemm->k + TL_PACKED_CELL_K - 1) / TL_PACKED_CELL_K
                                           : gemm->a_scaling == TL_SCALE_ROW;
}

// How many groups can have rows, if there are `rows` in all.
static inline uint32_t tl_gemm_most_busy_groups(const tl_gemm *gemm, uint32_t rows) {
  return gemm->groups < rows ? gemm->groups : rows;
}

static inline tl_arithmetic tl_gemm_arithmetic(const tl_gemm *gemm) {
  return gemm->allow_tf32 && gemm->input_type == TL_F32 ? TL_ARITHMETIC_TF32
                                                        : tl_types[gemm->input_type].arithmetic;
}

#endif  // KERNELS_PLAN_GEMM_H_
