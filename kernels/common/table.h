// The table of a grouped matmul launch. This file is both C and CUDA C++: the planner writes what
// it describes, and kernels and twins decode it with the same code.
#ifndef KERNELS_COMMON_TABLE_H_
#define KERNELS_COMMON_TABLE_H_

#include "kernels/common/packed.h"

// The fields of tl_gemm_problem.flags. An alignment is three bits: the log2 of a byte count, at
// most 16, that divides the address of every stored row of that operand, in every batch entry.
enum {
  TL_GEMM_A_TRANSPOSED = 1,
  TL_GEMM_B_TRANSPOSED = 2,
  TL_GEMM_F32_OUTPUT = 4,
  TL_GEMM_A_ALIGNMENT_SHIFT = 4,
  TL_GEMM_B_ALIGNMENT_SHIFT = 8,
  TL_GEMM_C_ALIGNMENT_SHIFT = 12,
  TL_GEMM_BIAS = 1 << 16,
  TL_GEMM_BIAS_PER_ROW = 1 << 17,
  TL_GEMM_F32_BIAS = 1 << 18,
  TL_GEMM_ACTIVATION_SHIFT = 20,  // Three bits: a tl_activation.
  // B has a gate column and an up column for each column of C: n gates and then n ups, or in pairs.
  TL_GEMM_CONCATENATED = 1 << 23,
  TL_GEMM_INTERLEAVED = 1 << 24,
  TL_GEMM_GATED = TL_GEMM_CONCATENATED | TL_GEMM_INTERLEAVED,
  TL_GEMM_FUSED = TL_GEMM_BIAS | 7 << TL_GEMM_ACTIVATION_SHIFT | TL_GEMM_GATED,
};

typedef struct TL_TABLE_ALIGNED tl_gemm_problem {
  uint64_t a, b, c;
  uint32_t m, n, k;
  uint32_t lda, ldb, ldc;  // The low halves, in elements.
  float alpha, beta;
  uint32_t first_tile;
  uint32_t flags;
} tl_gemm_problem;

// A problem in half the bytes, for tables in which all have one alpha and one beta, no bias or
// activation, and sizes below 2^16.
typedef struct TL_TABLE_ALIGNED tl_gemm_compact {
  uint64_t a, b, c;       // A 48-bit address, with the leading dimension above it.
  uint32_t m_n, k_flags;  // 16 bits each, the first lowest.
} tl_gemm_compact;

// What only strided batches and huge leading dimensions need.
typedef struct tl_gemm_extension {
  uint64_t stride_a, stride_b, stride_c;
  uint32_t lda_high, ldb_high, ldc_high;
  uint32_t batch;
} tl_gemm_extension;

// What only a grouped, gated or packed matmul needs. Such a one is alone in its table. See tl_gemm.
typedef struct tl_gemm_extras {
  uint64_t offsets, rows;
  uint64_t stride_bias;
  uint32_t groups, source_rows;
  float gate_alpha, gate_limit;
  tl_packed_form packed;
  // Of an FP8 A: the f32 for a row and a cell is at a_scales + row * row_step + cell * cell_step.
  uint64_t a_scales;
  uint32_t a_scales_row_step, a_scales_cell_step;
} tl_gemm_extras;

// The bits of tl_gemm_header.order: what a launch knows of its neighbours on the stream.
enum {
  TL_GEMM_JOINS = 1,          // The launch before it is of the same batch.
  TL_GEMM_B_READY = 2,        // No launch that can still be running when it starts writes any B.
  TL_GEMM_OFFSETS_READY = 4,  // The same for the offsets of a grouped matmul.
};

// The start of a kernel's only parameter. A table is, in this order: `count` problems, compact or
// full; their extensions, if `extended`; their biases' addresses, if `biased`; the extras, if it
// has them; and the problems' first tiles, if `tiles_each` is 0.
typedef struct TL_TABLE_ALIGNED tl_gemm_header {
  uint64_t table;  // In device memory; or 0, and the table follows this header.
  uint32_t count;
  uint32_t tiles_each;  // Not 0 if every problem has this many tiles.
  float alpha, beta;    // Of compact problems.
  uint8_t compact, extended, biased;
  uint8_t splits;  // How many blocks divide each tile's k.
  uint8_t has_extras;
  uint8_t order;
} tl_gemm_header;

// A launch costs more the larger its parameter is, so a kernel has an entry for each size class.
#define TL_GEMM_CLASS_COUNT 3
#define TL_GEMM_CLASS_BYTES_0 512
#define TL_GEMM_CLASS_BYTES_1 2560
#define TL_GEMM_CLASS_BYTES_2 10240

// One block computes one tile, and a grid has at most this many blocks.
#define TL_GEMM_MAX_TILES 0x7fffffffU

TL_INLINE uint64_t tl_gemm_extensions_offset(const tl_gemm_header *header) {
  return header->count * (header->compact ? sizeof(tl_gemm_compact) : sizeof(tl_gemm_problem));
}

TL_INLINE uint64_t tl_gemm_biases_offset(const tl_gemm_header *header) {
  return tl_gemm_extensions_offset(header) +
         (header->extended ? header->count * sizeof(tl_gemm_extension) : 0);
}

TL_INLINE uint64_t tl_gemm_extras_offset(const tl_gemm_header *header) {
  return tl_gemm_biases_offset(header) + (header->biased ? header->count * sizeof(uint64_t) : 0);
}

TL_INLINE uint64_t tl_gemm_starts_offset(const tl_gemm_header *header) {
  return tl_gemm_extras_offset(header) + (header->has_extras ? sizeof(tl_gemm_extras) : 0);
}

TL_INLINE const tl_gemm_extras *tl_gemm_extras_of(const tl_gemm_header *header, const char *table) {
  return (const tl_gemm_extras *)(table + tl_gemm_extras_offset(header));
}

TL_INLINE uint64_t tl_gemm_table_bytes(const tl_gemm_header *header) {
  return tl_gemm_starts_offset(header) +
         (header->tiles_each ? 0 : header->count * sizeof(uint32_t));
}

TL_INLINE uint32_t tl_gemm_alignment(uint32_t flags, int shift) {
  return 1U << ((flags >> shift) & 7);
}

TL_INLINE uint32_t tl_gemm_at_most(uint32_t value, uint32_t limit) {
  return value < limit ? value : limit;
}

TL_INLINE uint32_t tl_gemm_at_least(uint32_t value, uint32_t limit) {
  return value > limit ? value : limit;
}

// Both are for values below 2^31.
TL_INLINE uint32_t tl_gemm_ceil_div(uint32_t value, uint32_t unit) {
  return (value + unit - 1) / unit;
}
TL_INLINE uint32_t tl_gemm_round_up(uint32_t value, uint32_t unit) {
  return tl_gemm_ceil_div(value, unit) * unit;
}

TL_INLINE tl_gemm_problem tl_gemm_problem_at(const tl_gemm_header *header, const char *table,
                                             uint32_t index) {
  if (!header->compact) {
    return ((const tl_gemm_problem *)table)[index];
  }
  const tl_gemm_compact compact = ((const tl_gemm_compact *)table)[index];
  const uint32_t *starts = (const uint32_t *)(table + tl_gemm_starts_offset(header));
  const uint64_t address = ((uint64_t)1 << 48) - 1;
  const tl_gemm_problem problem = {compact.a & address,
                                   compact.b & address,
                                   compact.c & address,
                                   compact.m_n & 0xffff,
                                   compact.m_n >> 16,
                                   compact.k_flags & 0xffff,
                                   (uint32_t)(compact.a >> 48),
                                   (uint32_t)(compact.b >> 48),
                                   (uint32_t)(compact.c >> 48),
                                   header->alpha,
                                   header->beta,
                                   header->tiles_each ? index * header->tiles_each : starts[index],
                                   compact.k_flags >> 16};
  return problem;
}

#endif  // KERNELS_COMMON_TABLE_H_
