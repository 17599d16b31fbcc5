// The table of a grouped matmul launch, and the tile scheduler that reads it. This file is both C
// and CUDA C++: the planner writes what it describes, and kernels and twins decode it with one
// code.
#ifndef KERNELS_TABLE_H_
#define KERNELS_TABLE_H_

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define TL_ON_DEVICE
#define TL_INLINE __device__ __forceinline__
#define TL_UNROLL _Pragma("unroll")
#define TL_TABLE_ALIGNED __align__(16)
#elif defined(__CUDA__)  // clang, without CUDA's headers.
#define TL_ON_DEVICE
#define TL_INLINE __attribute__((device, always_inline)) inline
#define TL_UNROLL _Pragma("unroll")
#define TL_TABLE_ALIGNED __attribute__((aligned(16)))
#else
#define TL_INLINE static inline
#define TL_UNROLL
#define TL_TABLE_ALIGNED
#endif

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
  TL_GEMM_FUSED = TL_GEMM_BIAS | 7 << TL_GEMM_ACTIVATION_SHIFT,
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
typedef struct TL_TABLE_ALIGNED tl_gemm_brief {
  uint64_t a, b, c;       // A 48-bit address, with the leading dimension above it.
  uint32_t m_n, k_flags;  // 16 bits each, the first lowest.
} tl_gemm_brief;

// What only strided batches and huge leading dimensions need.
typedef struct tl_gemm_extension {
  uint64_t stride_a, stride_b, stride_c;
  uint32_t lda_high, ldb_high, ldc_high;
  uint32_t batch;
} tl_gemm_extension;

// The bits of tl_gemm_header.order: what a launch knows of its neighbours on the stream.
enum {
  TL_GEMM_JOINS = 1,      // The launch before it is of the same batch.
  TL_GEMM_B_SETTLED = 2,  // No launch that can still be running when it starts writes any B.
};

// The start of a kernel's only parameter. A table is up to four arrays of `count` items: problems,
// brief or full; their extensions, if `extended`; their biases' addresses, if `biased`; and their
// first tiles, if `tiles_each` is 0.
typedef struct TL_TABLE_ALIGNED tl_gemm_header {
  uint64_t table;  // In device memory; or 0, and the table follows this header.
  uint32_t count;
  uint32_t tiles_each;  // Not 0 if every problem has this many tiles.
  float alpha, beta;    // Of brief problems.
  uint8_t brief, extended, biased;
  uint8_t splits;  // How many blocks divide each tile's k.
  uint32_t order;
} tl_gemm_header;

// A launch costs more the larger its parameter is, so a kernel has an entry for each size class.
#define TL_GEMM_CLASS_COUNT 3
#define TL_GEMM_CLASS_BYTES_0 512
#define TL_GEMM_CLASS_BYTES_1 2560
#define TL_GEMM_CLASS_BYTES_2 10240

// One block computes one tile, and a grid has at most this many blocks.
#define TL_GEMM_MAX_TILES 0x7fffffffU

TL_INLINE uint64_t tl_gemm_extensions_offset(const tl_gemm_header *header) {
  return header->count * (header->brief ? sizeof(tl_gemm_brief) : sizeof(tl_gemm_problem));
}

TL_INLINE uint64_t tl_gemm_biases_offset(const tl_gemm_header *header) {
  return tl_gemm_extensions_offset(header) +
         (header->extended ? header->count * sizeof(tl_gemm_extension) : 0);
}

TL_INLINE uint64_t tl_gemm_starts_offset(const tl_gemm_header *header) {
  return tl_gemm_biases_offset(header) + (header->biased ? header->count * sizeof(uint64_t) : 0);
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

// One round of the search looks at 256 problems, with independent loads spread over a warp.
enum { TL_GEMM_PROBE_BITS = 8, TL_GEMM_LANES = 32 };

// How many of this lane's probes, `1 << shift` problems apart, start at or before `tile`. Those
// past the end look at the last problem, which saves a branch for each.
TL_INLINE uint32_t tl_gemm_probe(const uint32_t *starts, uint32_t count, int shift, uint32_t tile,
                                 uint32_t lane) {
  uint32_t found = 0;
  TL_UNROLL
  for (uint32_t probe = 0; probe < 1U << TL_GEMM_PROBE_BITS; probe += TL_GEMM_LANES) {
    const uint32_t index = (probe + lane) << shift;
    found += starts[tl_gemm_at_most(index, count - 1)] <= tile;
  }
  return found;
}

// The last of the probed problems that starts at or before `tile`, as the first one does.
TL_INLINE uint32_t tl_gemm_search_round(const uint32_t *starts, uint32_t count, int shift,
                                        uint32_t tile) {
#ifdef __CUDACC__
  const uint32_t found = __reduce_add_sync(
      ~0U, tl_gemm_probe(starts, count, shift, tile, threadIdx.x % TL_GEMM_LANES));
#else
  uint32_t found = 0;
  for (uint32_t lane = 0; lane < TL_GEMM_LANES; lane++) {
    found += tl_gemm_probe(starts, count, shift, tile, lane);
  }
#endif
  return tl_gemm_at_most(found - 1, (count - 1) >> shift) << shift;
}

// The index of the problem that owns `tile`. On the device, whole warps call it with one tile.
TL_INLINE uint32_t tl_gemm_find(const tl_gemm_header *header, const char *table, uint32_t tile) {
  if (header->tiles_each) {
    return tile / header->tiles_each;
  }
  const uint32_t *starts = (const uint32_t *)(table + tl_gemm_starts_offset(header));
  if (header->count <= 1U << TL_GEMM_PROBE_BITS) {
    return tl_gemm_search_round(starts, header->count, 0, tile);
  }
  int shift = 0;
  while ((header->count - 1) >> shift >> TL_GEMM_PROBE_BITS) {
    shift += TL_GEMM_PROBE_BITS;
  }
  uint32_t index = 0;
  for (; shift >= 0; shift -= TL_GEMM_PROBE_BITS) {
    index += tl_gemm_search_round(starts + index, header->count - index, shift, tile);
  }
  return index;
}

TL_INLINE tl_gemm_problem tl_gemm_problem_at(const tl_gemm_header *header, const char *table,
                                             uint32_t index) {
  if (!header->brief) {
    return ((const tl_gemm_problem *)table)[index];
  }
  const tl_gemm_brief brief = ((const tl_gemm_brief *)table)[index];
  const uint32_t *starts = (const uint32_t *)(table + tl_gemm_starts_offset(header));
  const uint64_t address = ((uint64_t)1 << 48) - 1;
  const tl_gemm_problem problem = {brief.a & address,
                                   brief.b & address,
                                   brief.c & address,
                                   brief.m_n & 0xffff,
                                   brief.m_n >> 16,
                                   brief.k_flags & 0xffff,
                                   (uint32_t)(brief.a >> 48),
                                   (uint32_t)(brief.b >> 48),
                                   (uint32_t)(brief.c >> 48),
                                   header->alpha,
                                   header->beta,
                                   header->tiles_each ? index * header->tiles_each : starts[index],
                                   brief.k_flags >> 16};
  return problem;
}

// One block's work: a matmul of its own, no larger than the tile shape.
typedef struct tl_gemm_tile {
  uint64_t a, b, c;
  uint64_t a_pitch, b_pitch, c_pitch;  // In bytes.
  uint32_t m, n, k;
  float alpha, beta;
  uint32_t flags;
  uint64_t bias;  // With TL_GEMM_BIAS: the element for the tile's first column, or its first row.
} tl_gemm_tile;

// Where the bias of an element of the tile is.
TL_INLINE uint64_t tl_gemm_bias_at(uint64_t bias, uint32_t flags, uint32_t row, uint32_t column) {
  const uint64_t index = flags & TL_GEMM_BIAS_PER_ROW ? row : column;
  return bias + index * (flags & TL_GEMM_F32_BIAS ? 4 : 2);
}

// Tiles go down the columns of a band this many tiles high, so that the blocks which run together
// share rows of A and columns of B in L2.
enum { TL_GEMM_BAND = 16 };

// `index` is that of the problem that owns the tile.
TL_INLINE tl_gemm_tile tl_gemm_locate_in(const tl_gemm_header *header, const char *table,
                                         uint32_t index, uint32_t tile_index, uint32_t tile_m,
                                         uint32_t tile_n, uint32_t input_bytes) {
  const tl_gemm_problem problem = tl_gemm_problem_at(header, table, index);
  const uint64_t bias =
      header->biased ? ((const uint64_t *)(table + tl_gemm_biases_offset(header)))[index] : 0;
  const uint32_t tiles_m = (problem.m + tile_m - 1) / tile_m;
  const uint32_t tiles_n = (problem.n + tile_n - 1) / tile_n;
  uint32_t rest = tile_index - problem.first_tile;

  uint64_t lda = problem.lda, ldb = problem.ldb, ldc = problem.ldc;
  uint64_t a = 0, b = 0, c = 0;  // Offsets in elements.
  if (header->extended) {
    const tl_gemm_extension extension =
        ((const tl_gemm_extension *)(table + tl_gemm_extensions_offset(header)))[index];
    const uint32_t entry = rest / (tiles_m * tiles_n);
    rest -= entry * tiles_m * tiles_n;
    a = entry * extension.stride_a;
    b = entry * extension.stride_b;
    c = entry * extension.stride_c;
    lda |= (uint64_t)extension.lda_high << 32;
    ldb |= (uint64_t)extension.ldb_high << 32;
    ldc |= (uint64_t)extension.ldc_high << 32;
  }

  uint32_t band_top = 0;
  if (tiles_m > TL_GEMM_BAND) {
    band_top = rest / (TL_GEMM_BAND * tiles_n) * TL_GEMM_BAND;
    rest -= band_top * tiles_n;
  }
  const uint32_t band_height = tl_gemm_at_most(tiles_m - band_top, TL_GEMM_BAND);
  const uint32_t row = (band_top + rest % band_height) * tile_m;
  const uint32_t column = rest / band_height * tile_n;
  a += problem.flags & TL_GEMM_A_TRANSPOSED ? row : row * lda;
  b += problem.flags & TL_GEMM_B_TRANSPOSED ? column * ldb : column;
  c += row * ldc + column;

  const uint32_t output_bytes = problem.flags & TL_GEMM_F32_OUTPUT ? 4 : input_bytes;
  const tl_gemm_tile tile = {problem.a + a * input_bytes,
                             problem.b + b * input_bytes,
                             problem.c + c * output_bytes,
                             lda * input_bytes,
                             ldb * input_bytes,
                             ldc * output_bytes,
                             tl_gemm_at_most(problem.m - row, tile_m),
                             tl_gemm_at_most(problem.n - column, tile_n),
                             problem.k,
                             problem.alpha,
                             problem.beta,
                             problem.flags,
                             tl_gemm_bias_at(bias, problem.flags, row, column)};
  return tile;
}

TL_INLINE tl_gemm_tile tl_gemm_locate(const tl_gemm_header *header, const char *table,
                                      uint32_t tile_index, uint32_t tile_m, uint32_t tile_n,
                                      uint32_t input_bytes) {
  return tl_gemm_locate_in(header, table, tl_gemm_find(header, table, tile_index), tile_index,
                           tile_m, tile_n, input_bytes);
}

#endif  // KERNELS_TABLE_H_
