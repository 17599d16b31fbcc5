// Turns a choice into a launch: its plans, and a set of tensor maps for each problem.
#include <assert.h>
#include <string.h>

#include "base/math.h"
#include "kernels/hopper/hopper.h"

_Static_assert(sizeof(tl_hopper_parameter) == TL_HOPPER_PARAMETER_BYTES &&
                   sizeof(tl_hopper_header) <= TL_HOPPER_HEADER_BYTES &&
                   sizeof(CUtensorMap) == TL_HOPPER_MAP_BYTES &&
                   sizeof(tl_hopper_problem) <= TL_HOPPER_MAP_BYTES,
               "the kernel finds the sets by these sizes");

// TMA's coordinates are signed, and its strides are below 2^40 bytes.
#define MAX_SIZE (1U << 29)
#define MAX_STRIDE ((uint64_t)1 << 39)

bool tl_hopper_can_map(const tl_gemm *gemm) {
  const uint64_t batched = gemm->batch > 1 || gemm->groups > 1 ? UINT64_MAX : 0;
  const uint64_t a_steps = gemm->lda | (gemm->stride_a & batched);
  uint64_t b_steps = gemm->ldb | (gemm->stride_b & batched);
  const bool concatenated = gemm->gating == TL_GEMM_GATES_FIRST;
  if (concatenated && !gemm->b_transposed) {
    b_steps |= gemm->n;  // A box of ups starts that far into a row.
  }
  if (gemm->packed.format && (gemm->a_transposed || (concatenated && gemm->n % TL_PACKED_COLUMNS) ||
                              gemm->ldb > INT32_MAX)) {
    return false;
  }
  return gemm->k && (gemm->a | gemm->b | a_steps * tl_gemm_a_bytes(gemm) | b_steps * 2) % 16 == 0 &&
         (a_steps | b_steps | gemm->ldc | (gemm->stride_c & batched)) < MAX_STRIDE &&
         (gemm->m | gemm->n | gemm->k | (gemm->rows ? gemm->lda : 0)) < MAX_SIZE;
}

// ---- Problems ----

static tl_hopper_boxes cover(uint32_t lines, uint32_t box_lines, bool whole_slices) {
  const uint32_t each = whole_slices ? TL_HOPPER_SLICE : tl_gemm_round_up(box_lines, 8);
  return (tl_hopper_boxes){tl_gemm_ceil_div(lines, each), each};
}

// Of concatenated weights, half the boxes hold gates and half hold ups.
static tl_hopper_boxes b_boxes_of(const tl_gemm *gemm, const tl_hopper_plan *plan, uint32_t flags) {
  const bool whole_slices = !gemm->b_transposed || gemm->packed.format;
  if (flags & TL_GEMM_CONCATENATED) {
    return cover(2U * plan->tile_n, plan->tile_n, whole_slices);
  }
  const uint32_t lines = tl_gemm_gate_column(flags, tl_gemm_at_most(plan->tile_n, gemm->n));
  return cover(lines, tl_gemm_ceil_div(lines, plan->team_m), whole_slices);
}

static tl_hopper_problem problem_of(const tl_gemm *gemm, const tl_hopper_plan *plan,
                                    uint32_t first_tile) {
  const uint32_t flags = tl_table_flags(gemm), output_bytes = tl_type_bytes(gemm->output_type);
  const uint32_t tiles_m = tl_gemm_ceil_div(gemm->m, (uint32_t)plan->tile_m * plan->team_m);
  const uint32_t row_step = tl_hopper_row_step(plan, gemm->m, tiles_m);
  const uint32_t rows = tl_gemm_at_most(row_step / plan->team_m, gemm->m);
  // A share of k is whole cells.
  const uint32_t cell = tl_hopper_cell_k_tiles(gemm->packed.format);
  const uint32_t cells = tl_gemm_ceil_div(gemm->k, cell * tl_hopper_k_tile(gemm->packed.format));
  return (tl_hopper_problem){
      .a_boxes = cover(rows, plan->a_box ? plan->a_box : tl_gemm_ceil_div(rows, plan->team_n),
                       gemm->a_transposed),
      .b_boxes = b_boxes_of(gemm, plan, flags),
      .flags =
          flags | (tl_hopper_stores_rounded(flags, gemm->beta, gemm->n) ? TL_HOPPER_ROUNDED : 0),
      .m = gemm->m,
      .n = gemm->n,
      .k = gemm->k,
      .c = gemm->c,
      .c_pitch = gemm->ldc * output_bytes,
      .c_stride = gemm->stride_c * output_bytes,
      .bias = gemm->bias,
      .bias_stride = gemm->stride_bias * (flags & TL_GEMM_F32_BIAS ? 4ULL : 2ULL),
      .first_tile = first_tile,
      .tiles_m = tiles_m,
      .tiles_n = tl_gemm_ceil_div(gemm->n, (uint32_t)plan->tile_n * plan->team_n),
      .row_step = row_step,
      .k_tiles = cells * cell,
      .k_share = tl_gemm_ceil_div(cells, plan->splits) * cell,
      .a_entries = gemm->stride_a ? UINT32_MAX : 0,
      .b_entries = gemm->stride_b ? UINT32_MAX : 0,
      .alpha = gemm->alpha,
      .beta = gemm->beta};
}

// ---- Tensor maps ----

// A matrix as it is stored, in elements.
typedef struct stored {
  uint64_t address, ld, stride;
  uint32_t element_bytes;
  uint32_t width, rows, box_rows;
} stored;

// An operand that has `lines` rows or columns of C.
static stored operand_of(stored place, uint32_t lines, uint32_t k, tl_hopper_boxes boxes,
                         bool mn_major) {
  place.width = mn_major ? lines : k;
  place.rows = mn_major ? k : lines;
  place.box_rows = mn_major ? TL_HOPPER_K : boxes.lines;
  return place;
}

static tl_status encode(tl_context *context, const tl_gemm *gemm, stored matrix,
                        CUtensorMap *out_map) {
  const uint32_t entries = !matrix.stride ? 1 : gemm->groups ? gemm->groups : gemm->batch;
  const uint32_t element = matrix.element_bytes;
  const cuuint64_t sizes[] = {matrix.width, matrix.rows, entries};
  const cuuint64_t strides[] = {matrix.ld * element,
                                (entries > 1 ? matrix.stride : matrix.ld) * element};
  const cuuint32_t box[] = {TL_HOPPER_LINE_BYTES / element, matrix.box_rows, 1},
                   steps[] = {1, 1, 1};
  return TL_CU(context, tensor_map_encode, out_map,
               element == 1                 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
               : gemm->input_type == TL_F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                            : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
               3, (void *)matrix.address, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
               CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static tl_status write_set(tl_context *context, const tl_gemm *gemm, const tl_hopper_plan *plan,
                           const tl_hopper_problem *problem, char *out_set) {
  const stored a = {gemm->a, gemm->lda, gemm->stride_a, .element_bytes = tl_gemm_a_bytes(gemm)};
  const stored b = {gemm->b, gemm->ldb, gemm->stride_b, .element_bytes = 2};
  const stored matrices[] = {
      operand_of(a, gemm->m, gemm->k, problem->a_boxes, gemm->a_transposed),
      operand_of(b, gemm->n << (gemm->gating != 0), gemm->k, problem->b_boxes, !gemm->b_transposed),
      {gemm->c, gemm->ldc, gemm->stride_c, 2, gemm->n, gemm->m, TL_HOPPER_SLICE}};
  const bool needed[] = {!gemm->rows, !gemm->packed.format,
                         plan->maps_c && problem->flags & TL_HOPPER_ROUNDED};
  // The kernel readies every map, so one that it does not need repeats the last.
  _Alignas(TL_HOPPER_MAP_BYTES) CUtensorMap map = {{0}};
  for (uint32_t i = 0; i < TL_HOPPER_MAP_COUNT; i++) {
    TL_TRY(needed[i] ? encode(context, gemm, matrices[i], &map) : TL_OK);
    memcpy(out_set + tl_hopper_map_offset(0, i), &map, sizeof map);
  }
  memcpy(out_set + tl_hopper_problem_offset(0), problem, sizeof *problem);
  return TL_OK;
}

// There is a set for each matmul, or for each plan of the only one.
static tl_status write_sets(tl_context *context, const tl_gemm_set *set,
                            const tl_hopper_header *header, char *out_sets) {
  // The driver encodes maps only with a current context.
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  const bool several = header->plan_count > 1;
  uint32_t *starts = (uint32_t *)(out_sets + tl_hopper_starts_offset(header));
  uint32_t first_tile = 0;
  for (uint32_t i = 0; status == TL_OK && i < (several ? header->plan_count : set->count); i++) {
    const tl_gemm *gemm = set->gemms[several ? 0 : i];
    const tl_hopper_plan *plan = &header->plans[several ? i : 0];
    const tl_hopper_problem problem = problem_of(gemm, plan, first_tile);
    status = write_set(context, gemm, plan, &problem, out_sets + tl_hopper_map_offset(i, 0));
    if (!header->common.tiles_each) {
      starts[i] = first_tile;
    }
    first_tile += several ? 0 : problem.tiles_m * problem.tiles_n * gemm->batch;
  }
  tl_context_leave(&scope);
  return status;
}

// ---- The launch ----

static const tl_hopper_entry *entry_of(const tl_hopper_state *hopper, const tl_gemm_set *set,
                                       tl_hopper_shape shape) {
  const tl_hopper_entry *entry = hopper->entries[tl_hopper_image_of(set->gemms[0])];
  while (entry->accumulators != tl_hopper_shape_accumulators(shape) ||
         entry->slices != shape.slices) {
    entry++;
  }
  return entry;
}

// Adds the plan of one of the choice's shapes, and makes the launch large enough for it.
static tl_status add_plan(const tl_hopper_card *card, const tl_gemm_set *set,
                          const tl_hopper_work *work, const tl_hopper_choice *choice,
                          tl_hopper_header *header, tl_launch *launch) {
  const tl_gemm *first = set->gemms[0];
  const uint32_t index = header->plan_count++,
                 rows = tl_hopper_choice_rows(choice, index, first->m);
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
  const uint32_t grid = one_tile ? tiles * blocks : resident;
  const uint32_t height = tl_gemm_at_most(tl_gemm_ceil_div(first->m, team_m), plan->swizzle_height);
  if (set->count == 1 && !first->groups &&
      grid <= (uint64_t)height * tl_gemm_ceil_div(first->n, team_n) * blocks) {
    plan->first_height = height;
    plan->height_factor = tl_ceil_div(UINT64_C(1) << TL_HOPPER_TEAM_SHIFT, height);
  }
  launch->grid[0] = tl_gemm_at_least(launch->grid[0], tl_gemm_round_up(grid, choice->cluster));
  launch->shared_bytes =
      tl_gemm_at_least(launch->shared_bytes, tl_hopper_shared_bytes(plan, shape.slices));
  return TL_OK;
}

// B's producer is one thread, and so is A's unless it gathers.
static tl_hopper_header header_of(const tl_gemm *first, const tl_hopper_work *work) {
  const uint32_t a_threads = work->gathers ? TL_HOPPER_GATHER_THREADS : 1;
  return (tl_hopper_header){
      .full_arrivals = 1 + a_threads + 32 * work->row_scales,
      .producers = 1 + tl_gemm_ceil_div(a_threads, 32) + work->row_scales,
      .a_pitch = (uint32_t)first->lda * 2,
      .extras = tl_table_extras(first),
      .a = first->a,
      .b = first->b,
      .b_pitch = first->ldb,
      .b_stride = first->stride_b,
      .b_missing = -first->k % TL_PACKED_CELL_K / TL_PACKED_PLANE_K *
                   tl_packed_plane_bytes(first->packed.format),
      .b_slices = tl_gemm_ceil_div(first->n << (first->gating != 0), TL_PACKED_COLUMNS)};
}

tl_status tl_hopper_add_launch(const tl_hopper_state *hopper, const tl_gemm_set *set,
                               const tl_hopper_work *work, const tl_hopper_choice *choice,
                               tl_gemm_batch *batch) {
  assert(choice->count == 1 || set->count == 1);
  tl_hopper_header header = header_of(set->gemms[0], work);
  tl_launch launch = {.function = entry_of(hopper, set, choice->shapes[0])->function,
                      .grid = {0, 1, 1},
                      .block = {TL_HOPPER_THREADS, 1, 1},
                      .cluster = choice->cluster,
                      .pdl = true};
  do {
    TL_TRY(add_plan(&hopper->card, set, work, choice, &header, &launch));
  } while (header.plan_count < choice->count);
  const size_t bytes = tl_hopper_table_bytes(&header);
  const bool uploaded = TL_HOPPER_HEADER_BYTES + bytes > sizeof(tl_hopper_parameter);
  void *parameter = NULL, *table = NULL;
  TL_TRY(tl_gemm_batch_add(batch, &launch, sizeof(tl_hopper_parameter), uploaded ? bytes : 0,
                           &parameter, &table));
  memcpy(parameter, &header, sizeof header);
  return write_sets(hopper->context, set, &header,
                    uploaded ? table : (char *)parameter + TL_HOPPER_HEADER_BYTES);
}
