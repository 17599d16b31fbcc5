// Turns a choice into a launch: its plans, its tensor maps and its table.
#include <assert.h>
#include <string.h>

#include "base/math.h"
#include "kernels/hopper/hopper.h"

_Static_assert(sizeof(tl_hopper_parameter) == TL_HOPPER_PARAMETER_BYTES &&
                   sizeof(tl_hopper_header) <= TL_HOPPER_HEADER_BYTES &&
                   sizeof(CUtensorMap) == TL_HOPPER_MAP_BYTES,
               "the kernel finds the maps by these sizes");

// TMA's coordinates are signed, and its strides are below 2^40 bytes.
#define MAX_SIZE (1U << 29)
#define MAX_STRIDE ((uint64_t)1 << 39)

bool tl_hopper_can_map(const tl_gemm *gemm) {
  const uint64_t batched = gemm->batch > 1 || gemm->groups > 1 ? UINT64_MAX : 0;
  uint64_t steps = gemm->lda | gemm->ldb | ((gemm->stride_a | gemm->stride_b) & batched);
  if (gemm->gating == TL_GEMM_GATES_FIRST && !gemm->b_transposed) {
    steps |= gemm->n;  // A box of ups starts that far into a row.
  }
  return gemm->k && (gemm->a | gemm->b | steps * 2) % 16 == 0 &&
         (steps | gemm->ldc | (gemm->stride_c & batched)) < MAX_STRIDE &&
         (gemm->m | gemm->n | gemm->k | (gemm->rows ? gemm->lda : 0)) < MAX_SIZE;
}

// ---- Tensor maps ----

// A matrix as it is stored, in elements.
typedef struct stored {
  uint64_t address, ld, stride;
  uint32_t width, rows, box_rows;
} stored;

// An operand that has `lines` rows or columns of C.
static stored operand_of(stored place, uint32_t lines, uint32_t k, tl_hopper_boxes boxes, bool mn_major) {
  place.width = mn_major ? lines : k;
  place.rows = mn_major ? k : lines;
  place.box_rows = mn_major ? TL_HOPPER_K : boxes.lines;
  return place;
}

static tl_status encode(tl_context *context, const tl_gemm *gemm, stored matrix, bool wide_fetch,
                        char *out_map) {
  const uint32_t entries = !matrix.stride ? 1 : gemm->groups ? gemm->groups : gemm->batch;
  const cuuint64_t sizes[] = {matrix.width, matrix.rows, entries};
  const cuuint64_t strides[] = {matrix.ld * 2, (entries > 1 ? matrix.stride : matrix.ld) * 2};
  const cuuint32_t box[] = {TL_HOPPER_SLICE, matrix.box_rows, 1}, steps[] = {1, 1, 1};
  _Alignas(TL_HOPPER_MAP_BYTES) CUtensorMap map;
  TL_TRY(TL_CU(context, tensor_map_encode, &map,
               gemm->input_type == TL_F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                          : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
               3, (void *)matrix.address, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
               CU_TENSOR_MAP_SWIZZLE_128B,
               wide_fetch && strides[0] % 256 == 0 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                                   : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  memcpy(out_map, &map, sizeof map);
  return TL_OK;
}

static tl_status encode_problem(tl_context *context, const tl_gemm *gemm, const tl_hopper_plan *plan,
                                char *out_maps) {
  const uint32_t flags = tl_table_flags(gemm);
  const uint32_t row_step = tl_tile_row_step(gemm->m, tl_hopper_tiling(plan));
  const stored a = {.address = gemm->a, .ld = gemm->lda, .stride = gemm->stride_a};
  const stored b = {.address = gemm->b, .ld = gemm->ldb, .stride = gemm->stride_b};
  const stored matrices[] = {
      operand_of(a, gemm->m, gemm->k, tl_hopper_a_boxes(plan, flags, gemm->m, row_step), gemm->a_transposed),
      operand_of(b, gemm->n << (gemm->gating != 0), gemm->k, tl_hopper_b_boxes(plan, flags, gemm->n), !gemm->b_transposed),
      {gemm->c, gemm->ldc, gemm->stride_c, gemm->n, gemm->m, TL_HOPPER_SLICE}};
  const uint32_t used = plan->maps_c && tl_hopper_stores_packed(flags, gemm->beta, gemm->n) ? 3 : 2;
  // A gathered A has no map.
  for (uint32_t i = gemm->rows != 0; i < used; i++) {
    TL_TRY(encode(context, gemm, matrices[i], plan->wide_fetch, out_maps + tl_hopper_map_offset(0, i)));
  }
  return TL_OK;
}

// There is a set for each matmul, or for each plan of the only one.
static tl_status encode_all(tl_context *context, const tl_gemm_set *set, const tl_hopper_header *header,
                            char *out_maps) {
  // The driver encodes maps only with a current context.
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  const bool several = header->plan_count > 1;
  for (uint32_t i = 0; status == TL_OK && i < (several ? header->plan_count : set->count); i++) {
    status = encode_problem(context, set->gemms[several ? 0 : i], &header->plans[several ? i : 0],
                            out_maps + tl_hopper_map_offset(i, 0));
  }
  tl_context_leave(&scope);
  return status;
}

// ---- The launch ----

static const tl_hopper_entry *entry_of(const tl_hopper_state *hopper, const tl_gemm_set *set, tl_hopper_shape shape) {
  const tl_hopper_entry *entry = hopper->entries[set->arithmetic == TL_ARITHMETIC_BF16];
  while (entry->accumulators != tl_hopper_shape_accumulators(shape) || entry->slices != shape.slices) {
    entry++;
  }
  return entry;
}

// Adds the plan of one of the choice's shapes, and makes the launch large enough for it.
static tl_status add_plan(const tl_hopper_card *card, const tl_gemm_set *set, const tl_hopper_work *work,
                          const tl_hopper_choice *choice, tl_hopper_header *header, tl_launch *launch) {
  const tl_gemm *first = set->gemms[0];
  const uint32_t index = header->plan_count++, rows = tl_hopper_choice_rows(choice, index, first->m);
  const tl_hopper_shape shape = choice->shapes[index];
  const uint32_t team_m = tl_hopper_tile_m(shape) * shape.team_m;
  const uint32_t team_n = tl_hopper_tile_n(work, shape) * shape.team_n;
  const uint32_t blocks = tl_hopper_shape_blocks(shape);
  uint32_t tiles = 0;
  TL_TRY(tl_table_measure(set, team_m, team_n, blocks, &header->common, &tiles));
  if (first->groups) {
    tiles = (uint32_t)tl_table_most_tiles(first, rows, team_m, team_n);
  }
  // Split-K needs a team for each tile, even if that takes several waves.
  const uint32_t resident = card->clusters[shape.doubled][choice->cluster] * choice->cluster;
  const bool one_tile = shape.splits > 1 || tiles * blocks <= resident;
  const tl_hopper_work own = choice->count > 1 ? tl_hopper_work_with_rows(work, rows) : *work;
  tl_hopper_plan *plan = &header->plans[index];
  *plan = tl_hopper_lay_out(card, &own, shape, one_tile);
  plan->max_rows = rows;
  plan->tiles = tiles;
  const uint32_t grid = tl_gemm_at_least(one_tile ? tiles * blocks : resident, plan->hold_ns ? resident : 0);
  launch->grid[0] = tl_gemm_at_least(launch->grid[0], tl_gemm_round_up(grid, choice->cluster));
  launch->shared_bytes = tl_gemm_at_least(launch->shared_bytes, tl_hopper_shared_bytes(plan, shape.slices));
  return TL_OK;
}

tl_status tl_hopper_add_launch(const tl_hopper_state *hopper, const tl_gemm_set *set,
                               const tl_hopper_work *work, const tl_hopper_choice *choice,
                               tl_gemm_batch *batch) {
  assert(choice->count == 1 || set->count == 1);
  tl_hopper_header header = {.gathers = work->gathers};
  tl_launch launch = {.function = entry_of(hopper, set, choice->shapes[0])->function,
                      .grid = {0, 1, 1},
                      .block = {TL_HOPPER_THREADS, 1, 1},
                      .cluster = choice->cluster,
                      .pdl = true};
  while (header.plan_count < choice->count) {
    TL_TRY(add_plan(&hopper->card, set, work, choice, &header, &launch));
  }
  const size_t map_bytes = tl_hopper_table_offset(&header);
  const size_t bytes = map_bytes + tl_gemm_table_bytes(&header.common);
  const bool uploaded = TL_HOPPER_HEADER_BYTES + bytes > sizeof(tl_hopper_parameter);
  void *parameter = NULL, *table = NULL;
  TL_TRY(tl_gemm_batch_add(batch, &launch, sizeof(tl_hopper_parameter), uploaded ? bytes : 0, &parameter, &table));
  memcpy(parameter, &header, sizeof header);
  char *maps = uploaded ? table : (char *)parameter + TL_HOPPER_HEADER_BYTES;
  const tl_tiling tiling = tl_hopper_tiling(&header.plans[0]);
  tl_table_write(set, tiling.m, tiling.n, &header.common, maps + map_bytes);
  return encode_all(hopper->context, set, &header, maps);
}
