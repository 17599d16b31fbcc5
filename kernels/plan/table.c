// Writes the tables that kernels/common/table.h describes.
#include <string.h>

#include "base/inline.h"
#include "base/math.h"
#include "kernels/common/finish.h"
#include "kernels/plan/family.h"

_Static_assert(sizeof(tl_gemm_problem) == 64 && sizeof(tl_gemm_compact) == 32 &&
                   sizeof(tl_gemm_header) % 16 == 0,
               "kernels load a problem as aligned vectors");
_Static_assert(TL_GEMM_RELU == (int)TL_ACTIVATION_RELU && TL_GEMM_GELU == (int)TL_ACTIVATION_GELU &&
                   TL_GEMM_GELU_TANH == (int)TL_ACTIVATION_GELU_TANH &&
                   TL_GEMM_SILU == (int)TL_ACTIVATION_SILU &&
                   TL_GEMM_RELU_SQUARED == (int)TL_ACTIVATION_RELU_SQUARED &&
                   TL_GEMM_CLAMPED_SILU == (int)TL_ACTIVATION_CLAMPED_SILU,
               "flags carry a tl_activation");

const size_t tl_gemm_class_bytes[] = {TL_GEMM_CLASS_BYTES_0, TL_GEMM_CLASS_BYTES_1,
                                      TL_GEMM_CLASS_BYTES_2};

// A tile's side as a multiplication and a shift, which divide any number below 2^31 exactly.
typedef struct divisor {
  uint64_t factor;
  uint32_t shift;
} divisor;

static inline divisor divisor_of(uint32_t side) {
  const uint32_t shift = 63 - (uint32_t)__builtin_clz(side);
  return (divisor){((UINT64_C(1) << shift) - 1) / side + 1, shift};
}

static inline uint64_t tiles_along(uint32_t size, divisor side) {
  return ((size - 1) * side.factor >> side.shift) + 1;
}

// Stops counting just above TL_GEMM_MAX_TILES for each batch entry, so that nothing overflows.
static inline uint64_t count_tiles(const tl_gemm *gemm, divisor down, divisor along) {
  const uint64_t each = tiles_along(gemm->m, down) * tiles_along(gemm->n, along);
  return tl_min(each, (uint64_t)TL_GEMM_MAX_TILES + 1) * gemm->batch;
}

// Each group that has rows may leave one tile nearly empty.
uint64_t tl_table_most_tiles(const tl_gemm *gemm, uint32_t rows, uint32_t tile_m, uint32_t tile_n) {
  const uint64_t padding = (uint64_t)tl_gemm_most_busy_groups(gemm, rows) * (tile_m - 1);
  return (rows + padding) / tile_m * tl_ceil_div(gemm->n, tile_n);
}

// An infinite alpha must not spoil an empty sum.
static inline float alpha_of(const tl_gemm *gemm) { return gemm->k ? gemm->alpha : 0; }

static inline uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

tl_status tl_table_measure(const tl_gemm_set *set, uint32_t tile_m, uint32_t tile_n,
                           uint32_t splits, tl_gemm_header *out_header, uint32_t *out_tiles) {
  const divisor down = divisor_of(tile_m), along = divisor_of(tile_n);
  uint64_t first = count_tiles(set->gemms[0], down, along);
  const float alpha = alpha_of(set->gemms[0]), beta = set->gemms[0]->beta;
  uint64_t total = 0, differences = 0;
  uint64_t sizes = 0, addresses = 0, batches = 0, biases = 0;  // Unions of bits.
  uint32_t special = 0;
  const size_t distinct = set->alike ? 1 : set->count;
  for (size_t i = 0; i < distinct && total <= TL_GEMM_MAX_TILES; i++) {
    const tl_gemm *gemm = set->gemms[i];
    const uint64_t tiles = count_tiles(gemm, down, along);
    total += tiles;
    differences |= tiles ^ first;
    sizes |= gemm->lda | gemm->ldb | gemm->ldc | gemm->m | gemm->n | gemm->k;
    addresses |= gemm->a | gemm->b | gemm->c;
    batches |= gemm->batch - 1;
    biases |= gemm->bias;
    special |= gemm->activation | (bits_of(alpha_of(gemm)) ^ bits_of(alpha)) |
               (bits_of(gemm->beta) ^ bits_of(beta));
  }
  for (size_t i = distinct; i < set->count; i++) {
    addresses |= set->gemms[i]->a | set->gemms[i]->b | set->gemms[i]->c;
    biases |= set->gemms[i]->bias;
  }
  if (set->alike && total <= TL_GEMM_MAX_TILES) {
    total *= set->count;
  }
  const tl_gemm *only = set->gemms[0];
  const bool has_extras = tl_gemm_has_extras(only);
  if (only->groups) {
    total = first = tl_table_most_tiles(only, only->m, tile_m, tile_n);
  }
  if (total > TL_GEMM_MAX_TILES || total * splits > TL_GEMM_MAX_TILES) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "matmul: %zu independent matmuls of one type need more than the %u tiles that "
                   "a launch can hold; submit fewer batch entries at a time",
                   set->count, TL_GEMM_MAX_TILES);
  }
  *out_tiles = (uint32_t)total;
  *out_header =
      (tl_gemm_header){.count = (uint32_t)set->count,
                       .tiles_each = differences ? 0 : (uint32_t)first,
                       .alpha = alpha,
                       .beta = beta,
                       .extended = (sizes >> 32 | batches | only->groups) != 0,
                       .biased = biases != 0,
                       .compact = !(special | has_extras | biases | sizes >> 16 | addresses >> 48),
                       .splits = (uint8_t)splits,
                       .has_extras = has_extras};
  return TL_OK;
}

// `steps` is the union of the bits of the distances, in elements, between the operand's rows.
static inline uint32_t log2_alignment(uint64_t address, uint64_t steps, uint32_t element_bytes) {
  return (uint32_t)__builtin_ctzll(address | steps * element_bytes | 16);
}

static TL_ALWAYS_INLINE uint32_t layout_flags(const tl_gemm *gemm) {
  const uint32_t input = tl_type_bytes(gemm->input_type);
  const uint32_t output = tl_type_bytes(gemm->output_type);
  uint64_t a_steps = gemm->lda, b_steps = gemm->ldb, c_steps = gemm->ldc;
  if (__builtin_expect(gemm->batch > 1 || gemm->groups > 1, 0)) {
    a_steps |= gemm->stride_a;
    b_steps |= gemm->stride_b;
    c_steps |= gemm->stride_c;
  }
  const uint32_t a = log2_alignment(gemm->a, a_steps, tl_gemm_a_bytes(gemm));
  const uint32_t b = log2_alignment(gemm->b, b_steps, input);
  const uint32_t c = log2_alignment(gemm->c, c_steps, output);
  return (gemm->a_transposed ? TL_GEMM_A_TRANSPOSED : 0) |
         (gemm->b_transposed ? TL_GEMM_B_TRANSPOSED : 0) | (output == 4 ? TL_GEMM_F32_OUTPUT : 0) |
         a << TL_GEMM_A_ALIGNMENT_SHIFT | b << TL_GEMM_B_ALIGNMENT_SHIFT |
         c << TL_GEMM_C_ALIGNMENT_SHIFT;
}

uint32_t tl_table_flags(const tl_gemm *gemm) {
  const uint32_t bias = TL_GEMM_BIAS | (gemm->bias_per_row ? TL_GEMM_BIAS_PER_ROW : 0) |
                        (gemm->bias_type == TL_F32 ? TL_GEMM_F32_BIAS : 0);
  return layout_flags(gemm) | (gemm->bias ? bias : 0) | tl_gemm_gating_flags(gemm->gating) |
         (uint32_t)gemm->activation << TL_GEMM_ACTIVATION_SHIFT;
}

static TL_ALWAYS_INLINE tl_gemm_compact compact_of(const tl_gemm *gemm) {
  return (tl_gemm_compact){gemm->a | gemm->lda << 48, gemm->b | gemm->ldb << 48,
                           gemm->c | gemm->ldc << 48, gemm->m | gemm->n << 16,
                           gemm->k | layout_flags(gemm) << 16};
}

static inline tl_gemm_problem problem_of(const tl_gemm *gemm, uint32_t first_tile) {
  return (tl_gemm_problem){.a = gemm->a,
                           .b = gemm->b,
                           .c = gemm->c,
                           .m = gemm->m,
                           .n = gemm->n,
                           .k = gemm->k,
                           .lda = (uint32_t)gemm->lda,
                           .ldb = (uint32_t)gemm->ldb,
                           .ldc = (uint32_t)gemm->ldc,
                           .alpha = alpha_of(gemm),
                           .beta = gemm->beta,
                           .first_tile = first_tile,
                           .flags = tl_table_flags(gemm)};
}

static inline tl_gemm_extension extension_of(const tl_gemm *gemm) {
  return (tl_gemm_extension){.stride_a = gemm->stride_a,
                             .stride_b = gemm->stride_b,
                             .stride_c = gemm->stride_c,
                             .lda_high = (uint32_t)(gemm->lda >> 32),
                             .ldb_high = (uint32_t)(gemm->ldb >> 32),
                             .ldc_high = (uint32_t)(gemm->ldc >> 32),
                             .batch = gemm->batch};
}

// Addresses that are multiples of 16 leave a problem's flags to its shape.
static inline bool is_aligned(const tl_gemm *gemm) {
  return (gemm->a | gemm->b | gemm->c) % 16 == 0;
}

static void write_compact(const tl_gemm_set *set, tl_gemm_compact *entries) {
  const tl_gemm *const *gemms = set->gemms;
  const size_t count = set->count;
  size_t i = 0;
  if (set->alike) {
    tl_gemm shape = *gemms[0];
    shape.a = shape.b = shape.c = 0;
    const tl_gemm_compact blank = compact_of(&shape);
    for (; i < count && is_aligned(gemms[i]); i++) {
      entries[i] = (tl_gemm_compact){blank.a | gemms[i]->a, blank.b | gemms[i]->b,
                                     blank.c | gemms[i]->c, blank.m_n, blank.k_flags};
    }
  }
  for (; i < count; i++) {
    entries[i] = compact_of(gemms[i]);
  }
}

tl_gemm_extras tl_table_extras(const tl_gemm *gemm) {
  return (tl_gemm_extras){
      .offsets = gemm->offsets,
      .rows = gemm->rows,
      .stride_bias = gemm->stride_bias,
      .groups = gemm->groups,
      .source_rows = gemm->source_rows,
      .gate_alpha = gemm->gate_alpha,
      .gate_limit = gemm->gate_limit,
      .packed = gemm->packed,
      .a_scales = gemm->a_scales,
      .a_scales_row_step = tl_gemm_row_scales(gemm) * sizeof(float),
      .a_scales_cell_step = gemm->a_scaling == TL_SCALE_BLOCK ? sizeof(float) : 0};
}

// Writes the tl_gemm_table_bytes() of a measured table.
static void write_table(const tl_gemm_set *set, uint32_t tile_m, uint32_t tile_n,
                        const tl_gemm_header *header, void *out_table) {
  const tl_gemm_header layout = *header;  // No store below can alias a copy.
  char *table = out_table;
  tl_gemm_extension *extensions = (tl_gemm_extension *)(table + tl_gemm_extensions_offset(&layout));
  uint64_t *biases = (uint64_t *)(table + tl_gemm_biases_offset(&layout));
  uint32_t *starts = (uint32_t *)(table + tl_gemm_starts_offset(&layout));
  const tl_gemm *const *gemms = set->gemms;
  const divisor down = divisor_of(tile_m), along = divisor_of(tile_n);
  uint32_t first_tile = 0;
  for (uint32_t i = 0; !layout.tiles_each && i < layout.count; i++) {
    starts[i] = first_tile;
    first_tile += (uint32_t)count_tiles(gemms[i], down, along);
  }
  if (layout.compact) {
    write_compact(set, out_table);
  }
  for (uint32_t i = 0; !layout.compact && i < layout.count; i++) {
    ((tl_gemm_problem *)table)[i] =
        problem_of(gemms[i], layout.tiles_each ? i * layout.tiles_each : starts[i]);
  }
  for (uint32_t i = 0; layout.extended && i < layout.count; i++) {
    extensions[i] = extension_of(gemms[i]);
  }
  for (uint32_t i = 0; layout.biased && i < layout.count; i++) {
    biases[i] = gemms[i]->bias;
  }
  if (layout.has_extras) {
    *(tl_gemm_extras *)tl_gemm_extras_of(&layout, table) = tl_table_extras(gemms[0]);
  }
}

tl_status tl_table_add_launch(tl_gemm_batch *batch, const tl_gemm_set *set, uint32_t tile_m,
                              uint32_t tile_n, const tl_gemm_header *header, tl_launch launch,
                              const CUfunction *entries, uint32_t classes) {
  const size_t bytes = tl_gemm_table_bytes(header);
  // A large parameter costs less than one upload, but is paid for at every launch.
  const uint32_t limit = (uint32_t)tl_min(classes, set->repeated ? 1 : TL_GEMM_CLASS_COUNT);
  uint32_t size_class = 0;
  while (size_class < limit && sizeof *header + bytes > tl_gemm_class_bytes[size_class]) {
    size_class++;
  }
  const bool uploaded = size_class == limit;
  size_class = uploaded ? 0 : size_class;
  launch.function = entries[size_class];
  void *parameter = NULL, *table = NULL;
  TL_TRY(tl_gemm_batch_add(batch, &launch, tl_gemm_class_bytes[size_class], uploaded ? bytes : 0,
                           &parameter, &table));
  memcpy(parameter, header, sizeof *header);
  write_table(set, tile_m, tile_n, header, uploaded ? table : (char *)parameter + sizeof *header);
  return TL_OK;
}
