// Plans and issues a batch of matmuls: one launch for each input type in it.
#include <string.h>

#include "base/alloc.h"
#include "base/math.h"
#include "kernels/module.h"

_Static_assert(sizeof(tl_gemm_problem) == 64 && sizeof(tl_gemm_header) % 16 == 0,
               "kernels load a problem as four aligned vectors");

enum { TABLE_ALIGNMENT = 256, RANK_COUNT = 128 };

typedef struct gemm_launch {
  const tl_gemm_kernel *kernel;
  tl_gemm_header header;
  uint32_t tiles;
  uint32_t size_class;
  bool uploaded;  // Whether `offset` is that of a table in `tables`, or of a whole parameter.
  size_t offset;
} gemm_launch;

typedef struct byte_array {
  char *bytes;
  size_t size, capacity;
  size_t initialised;  // The driver copies padding too, so none of it is left undefined.
} byte_array;

struct tl_gemm_batch {
  tl_context *context;
  size_t launch_count;
  gemm_launch launches[TL_FAMILY_COUNT];
  byte_array parameters, tables;
  const tl_gemm **order;  // Scratch: one family's matmuls, as its table lists them.
  size_t order_capacity;
};

// What one family's matmuls amount to.
typedef struct survey {
  size_t count;
  uint32_t min_k, max_k;
  bool extended;
} survey;

// What they amount to in tiles of one shape.
typedef struct tiling {
  uint64_t tiles;       // Above TL_GEMM_MAX_TILES if they do not fit a grid.
  uint64_t k_units;     // Over all tiles, in the 16s that k_cost counts.
  uint64_t tiles_each;  // 0 if the matmuls differ.
} tiling;

static tl_status append(byte_array *array, size_t size, size_t *out_offset) {
  const size_t offset = tl_round_up(array->size, TABLE_ALIGNMENT);
  TL_TRY(TL_RESERVE(array->bytes, array->capacity, offset + size));
  array->size = offset + size;
  if (array->initialised < array->size) {
    memset(array->bytes + array->initialised, 0, array->size - array->initialised);
    array->initialised = array->size;
  }
  *out_offset = offset;
  return TL_OK;
}

static void survey_families(const tl_gemm *gemms, size_t count, survey *surveys) {
  for (int type = 0; type < TL_FAMILY_COUNT; type++) {
    surveys[type] = (survey){.min_k = UINT32_MAX};
  }
  for (const tl_gemm *gemm = gemms; gemm < gemms + count; gemm++) {
    survey *found = &surveys[gemm->input_type];
    found->count++;
    found->min_k = (uint32_t)tl_min(found->min_k, gemm->k);
    found->max_k = (uint32_t)tl_max(found->max_k, gemm->k);
    found->extended |= (((gemm->lda | gemm->ldb | gemm->ldc) >> 32) | (gemm->batch - 1)) != 0;
  }
}

// Rises with k, in four steps for each doubling. Below RANK_COUNT.
static uint32_t rank_of(uint32_t k) {
  const uint32_t exponent = 29 - (uint32_t)__builtin_clz(k | 4);
  return 4 * exponent + (k >> exponent);
}

// Blocks start in table order, so the longest go first and the short ones fill the last gaps.
static void order_by_k(const tl_gemm *gemms, size_t count, tl_type type, const survey *found,
                       const tl_gemm **order) {
  const uint32_t top = rank_of(found->max_k);
  const uint32_t ranks = top - rank_of(found->min_k) + 1;
  size_t next[RANK_COUNT + 1];
  memset(next, 0, (ranks + 1) * sizeof next[0]);
  for (size_t i = 0; ranks > 1 && i < count; i++) {
    if (gemms[i].input_type == type) {
      next[top - rank_of(gemms[i].k) + 1]++;
    }
  }
  for (uint32_t rank = 1; rank < ranks; rank++) {
    next[rank] += next[rank - 1];
  }
  for (size_t i = 0; i < count; i++) {
    if (gemms[i].input_type == type) {
      order[next[top - rank_of(gemms[i].k)]++] = &gemms[i];
    }
  }
}

// Stops counting just above TL_GEMM_MAX_TILES for each batch entry, so that nothing overflows.
static inline uint64_t count_tiles(const tl_gemm *gemm, int shift_m, int shift_n) {
  const uint64_t each =
      (uint64_t)(((gemm->m - 1) >> shift_m) + 1) * (((gemm->n - 1) >> shift_n) + 1);
  return tl_min(each, (uint64_t)TL_GEMM_MAX_TILES + 1) * gemm->batch;
}

static tiling tile_with(const tl_gemm_shape *shape, const tl_gemm *const *gemms, size_t count) {
  const int shift_m = __builtin_ctz(shape->m), shift_n = __builtin_ctz(shape->n);
  const uint64_t first = count_tiles(gemms[0], shift_m, shift_n);
  uint64_t total = 0, k_units = 0, differences = 0;
  for (size_t i = 0; i < count && total <= TL_GEMM_MAX_TILES; i++) {
    const uint64_t tiles = count_tiles(gemms[i], shift_m, shift_n);
    total += tiles;
    k_units += tiles * ((gemms[i]->k + 15) / 16);
    differences |= tiles ^ first;
  }
  return (tiling){total, k_units, differences ? 0 : first};
}

// The cycles of the busiest multiprocessor: its share of average tiles, or the longest tile. So
// large tiles win on efficiency unless they leave multiprocessors idle or are mostly padding.
static double estimate(const tl_gemm_shape *shape, const tiling *tiled, uint32_t max_k,
                       uint32_t multiprocessors) {
  const double average =
      shape->tile_cost + shape->k_cost * (double)tiled->k_units / (double)tiled->tiles;
  const double share = average * (double)tl_ceil_div(tiled->tiles, tl_max(multiprocessors, 1));
  const double longest = shape->tile_cost + shape->k_cost * (double)tl_ceil_div(max_k, 16);
  return share > longest ? share : longest;
}

static tl_status choose_kernel(const tl_gemm_batch *batch, const tl_gemm_family *family,
                               const survey *found, gemm_launch *out_launch) {
  const tl_gemm_kernel *best = NULL;
  tiling best_tiling = {0};
  double best_cycles = 0;
  for (const tl_gemm_kernel *kernel = family->kernels; kernel < family->kernels + family->count;
       kernel++) {
    const tiling tiled = tile_with(kernel->shape, batch->order, found->count);
    const double cycles =
        estimate(kernel->shape, &tiled, found->max_k, batch->context->caps.multiprocessors);
    if (tiled.tiles <= TL_GEMM_MAX_TILES && (!best || cycles < best_cycles)) {
      best = kernel;
      best_tiling = tiled;
      best_cycles = cycles;
    }
  }
  if (!best) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "matmul: %zu independent matmuls of one type need more than the %u tiles that "
                   "a launch can hold; submit fewer batch entries at a time",
                   found->count, TL_GEMM_MAX_TILES);
  }
  *out_launch = (gemm_launch){.kernel = best,
                              .header = {.count = (uint32_t)found->count,
                                         .tiles_each = (uint32_t)best_tiling.tiles_each,
                                         .extended = found->extended},
                              .tiles = (uint32_t)best_tiling.tiles};
  return TL_OK;
}

// `steps` is the union of the bits of the distances, in elements, between the operand's rows.
static uint32_t log2_alignment(uint64_t address, uint64_t steps, uint32_t element_bytes) {
  return (uint32_t)__builtin_ctzll(address | steps * element_bytes | 16);
}

static uint32_t flags_of(const tl_gemm *gemm) {
  const uint32_t input = tl_element_bytes(gemm->input_type);
  const uint32_t output = tl_element_bytes(gemm->output_type);
  const uint64_t batched = gemm->batch > 1 ? UINT64_MAX : 0;
  const uint32_t a = log2_alignment(gemm->a, gemm->lda | (gemm->stride_a & batched), input);
  const uint32_t b = log2_alignment(gemm->b, gemm->ldb | (gemm->stride_b & batched), input);
  const uint32_t c = log2_alignment(gemm->c, gemm->ldc | (gemm->stride_c & batched), output);
  return (gemm->a_transposed ? TL_GEMM_A_TRANSPOSED : 0) |
         (gemm->b_transposed ? TL_GEMM_B_TRANSPOSED : 0) | (output == 4 ? TL_GEMM_F32_OUTPUT : 0) |
         a << TL_GEMM_A_ALIGNMENT_SHIFT | b << TL_GEMM_B_ALIGNMENT_SHIFT |
         c << TL_GEMM_C_ALIGNMENT_SHIFT;
}

static void write_table(const gemm_launch *launch, const tl_gemm *const *gemms, char *table) {
  const tl_gemm_header header = launch->header;
  const int shift_m = __builtin_ctz(launch->kernel->shape->m);
  const int shift_n = __builtin_ctz(launch->kernel->shape->n);
  tl_gemm_problem *problems = (tl_gemm_problem *)table;
  tl_gemm_extension *extensions = (tl_gemm_extension *)(table + tl_gemm_extensions_offset(&header));
  uint32_t *starts = (uint32_t *)(table + tl_gemm_starts_offset(&header));
  uint32_t first_tile = 0;
  for (uint32_t i = 0; i < header.count; i++) {
    const tl_gemm *gemm = gemms[i];
    problems[i] = (tl_gemm_problem){
        .a = gemm->a,
        .b = gemm->b,
        .c = gemm->c,
        .m = gemm->m,
        .n = gemm->n,
        .k = gemm->k,
        .lda = (uint32_t)gemm->lda,
        .ldb = (uint32_t)gemm->ldb,
        .ldc = (uint32_t)gemm->ldc,
        .alpha = gemm->k ? gemm->alpha : 0,  // An infinite alpha must not spoil an empty sum.
        .beta = gemm->beta,
        .first_tile = first_tile,
        .flags = flags_of(gemm),
    };
    if (header.extended) {
      extensions[i] = (tl_gemm_extension){
          .stride_a = gemm->stride_a,
          .stride_b = gemm->stride_b,
          .stride_c = gemm->stride_c,
          .lda_high = (uint32_t)(gemm->lda >> 32),
          .ldb_high = (uint32_t)(gemm->ldb >> 32),
          .ldc_high = (uint32_t)(gemm->ldc >> 32),
          .batch = gemm->batch,
      };
    }
    if (!header.tiles_each) {
      starts[i] = first_tile;
    }
    first_tile += (uint32_t)count_tiles(gemm, shift_m, shift_n);
  }
}

// A large parameter costs less than one upload, but is paid for at every launch.
static tl_status place_table(tl_gemm_batch *batch, gemm_launch *launch, bool repeated) {
  const size_t bytes = tl_gemm_table_bytes(&launch->header);
  const uint32_t classes = repeated ? 1 : launch->kernel->classes;
  for (uint32_t i = 0; i < classes && i < TL_GEMM_CLASS_COUNT; i++) {
    if (sizeof launch->header + bytes <= tl_gemm_class_bytes[i]) {
      launch->size_class = i;
      TL_TRY(append(&batch->parameters, tl_gemm_class_bytes[i], &launch->offset));
      char *parameter = batch->parameters.bytes + launch->offset;
      memcpy(parameter, &launch->header, sizeof launch->header);
      write_table(launch, batch->order, parameter + sizeof launch->header);
      return TL_OK;
    }
  }
  launch->uploaded = true;
  TL_TRY(append(&batch->tables, bytes, &launch->offset));
  write_table(launch, batch->order, batch->tables.bytes + launch->offset);
  return TL_OK;
}

static void clear(tl_gemm_batch *batch) {
  batch->launch_count = batch->parameters.size = batch->tables.size = 0;
}

static tl_status plan(tl_gemm_batch *batch, const tl_kernels *kernels, const tl_gemm *gemms,
                      size_t count, bool repeated) {
  survey surveys[TL_FAMILY_COUNT];
  survey_families(gemms, count, surveys);
  TL_TRY(TL_RESERVE(batch->order, batch->order_capacity, count));
  for (int type = 0; type < TL_FAMILY_COUNT; type++) {
    if (surveys[type].count) {
      gemm_launch *launch = &batch->launches[batch->launch_count++];
      order_by_k(gemms, count, (tl_type)type, &surveys[type], batch->order);
      TL_TRY(choose_kernel(batch, &kernels->families[type], &surveys[type], launch));
      TL_TRY(place_table(batch, launch, repeated));
    }
  }
  return TL_OK;
}

tl_status tl_gemm_batch_plan(const tl_kernels *kernels, const tl_gemm *gemms, size_t count,
                             bool repeated, tl_gemm_batch **batch) {
  if (!*batch) {
    *batch = tl_calloc(1, sizeof **batch);
  }
  if (!*batch) {
    return TL_NO_HOST_MEMORY("a batch of matmuls");
  }
  (*batch)->context = kernels->context;
  clear(*batch);
  const tl_status status = count ? plan(*batch, kernels, gemms, count, repeated) : TL_OK;
  if (status != TL_OK) {
    clear(*batch);
  }
  return status;
}

void tl_gemm_batch_destroy(tl_gemm_batch *batch) {
  if (batch) {
    tl_free(batch->parameters.bytes);
    tl_free(batch->tables.bytes);
    tl_free((void *)batch->order);
    tl_free(batch);
  }
}

size_t tl_gemm_batch_launch_count(const tl_gemm_batch *batch) { return batch->launch_count; }

size_t tl_gemm_batch_table(const tl_gemm_batch *batch, const void **out_bytes) {
  *out_bytes = batch->tables.size ? batch->tables.bytes : NULL;
  return batch->tables.size;
}

static tl_status start(tl_context *context, const gemm_launch *launch, CUstream stream,
                       void *parameter) {
  const tl_gemm_shape *shape = launch->kernel->shape;
  return TL_CU(context, launch_kernel, launch->kernel->entries[launch->size_class], launch->tiles,
               1, 1, shape->threads, 1, 1, shape->shared_bytes, stream, &parameter, NULL);
}

tl_status tl_gemm_batch_issue(tl_gemm_batch *batch, CUstream stream, uint64_t table) {
  for (size_t i = 0; i < batch->launch_count; i++) {
    const gemm_launch *launch = &batch->launches[i];
    if (launch->uploaded) {
      tl_gemm_header parameter[TL_GEMM_CLASS_BYTES_0 / sizeof(tl_gemm_header)] = {launch->header};
      parameter[0].table = table + launch->offset;
      TL_TRY(start(batch->context, launch, stream, parameter));
    } else {
      TL_TRY(start(batch->context, launch, stream, batch->parameters.bytes + launch->offset));
    }
  }
  return TL_OK;
}
