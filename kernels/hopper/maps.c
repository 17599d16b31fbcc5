#include "kernels/hopper/maps.h"

#include <string.h>

_Static_assert(sizeof(tl_hopper_parameter) == TL_HOPPER_PARAMETER_BYTES &&
                   sizeof(CUtensorMap) == TL_HOPPER_MAP_BYTES,
               "the kernels find the maps by these sizes");

// TMA's coordinates are signed, and its strides are below 2^40 bytes.
#define MAX_SIZE (1U << 30)
#define MAX_STRIDE ((uint64_t)1 << 39)

// Tiles go down swizzle groups of so many rows of C, which keeps their operands in L2.
#define GROUP_ROWS 2048

bool tl_hopper_maps_run_on(const tl_context *context) {
  return context->caps.compute_capability == 90 && tl_module_nvcc_runs_on(context) &&
         context->driver->launch_kernel_ex && context->driver->tensor_map_encode;
}

bool tl_hopper_maps_take(const tl_gemm *gemm) {
  const uint64_t batched = gemm->batch > 1 ? UINT64_MAX : 0;
  const uint64_t steps = gemm->lda | gemm->ldb | ((gemm->stride_a | gemm->stride_b) & batched);
  return gemm->k && (gemm->a | gemm->b | steps * 2) % 16 == 0 &&
         (steps | gemm->ldc | (gemm->stride_c & batched)) < MAX_STRIDE &&
         (gemm->m | gemm->n | gemm->k) < MAX_SIZE;
}

// A matrix as it is stored, in elements.
typedef struct stored {
  uint64_t address, ld, stride;
  uint32_t width, rows, box_rows;
} stored;

// An operand that has `size` rows or columns of C, and `extent` of them in a tile.
static stored operand_of(stored place, uint32_t size, uint32_t k, uint32_t extent, bool across,
                         bool halved) {
  place.width = across ? size : k;
  place.rows = across ? k : size;
  place.box_rows = tl_hopper_box_rows(extent, across, halved);
  return place;
}

static tl_status encode(tl_context *context, const tl_gemm *gemm, stored matrix, bool fetch_ahead,
                        char *out_map) {
  const bool batched = gemm->batch > 1 && matrix.stride;
  const cuuint64_t sizes[] = {matrix.width, matrix.rows, batched ? gemm->batch : 1};
  const cuuint64_t strides[] = {matrix.ld * 2, (batched ? matrix.stride : matrix.ld) * 2};
  const cuuint32_t box[] = {TL_HOPPER_SPAN, matrix.box_rows, 1}, steps[] = {1, 1, 1};
  _Alignas(TL_HOPPER_MAP_BYTES) CUtensorMap map;
  TL_TRY(TL_CU(context, tensor_map_encode, &map,
               gemm->input_type == TL_F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                          : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
               3, (void *)matrix.address, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
               CU_TENSOR_MAP_SWIZZLE_128B,
               fetch_ahead && strides[0] % 256 == 0 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                                    : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  memcpy(out_map, &map, sizeof map);
  return TL_OK;
}

static tl_status encode_problem(tl_context *context, const tl_gemm *gemm, tl_hopper_boxes boxes,
                                const tl_hopper_header *header, char *out_maps) {
  const stored a = {.address = gemm->a, .ld = gemm->lda, .stride = gemm->stride_a};
  const stored b = {.address = gemm->b, .ld = gemm->ldb, .stride = gemm->stride_b};
  const stored matrices[] = {
      operand_of(a, gemm->m, gemm->k, boxes.m, gemm->a_transposed,
                 header->pairing == TL_HOPPER_SHARE_A),
      operand_of(b, gemm->n, gemm->k, boxes.n, !gemm->b_transposed,
                 header->pairing == TL_HOPPER_SHARE_B),
      {gemm->c, gemm->ldc, gemm->stride_c, gemm->n, gemm->m, TL_HOPPER_STORE_ROWS}};
  const uint32_t used =
      header->maps_c && tl_hopper_stores_by_map(tl_table_flags(gemm), gemm->beta, gemm->n) ? 3 : 2;
  for (uint32_t i = 0; i < used; i++) {
    TL_TRY(encode(context, gemm, matrices[i], boxes.fetch_ahead,
                  out_maps + tl_hopper_map_offset(0, i)));
  }
  return TL_OK;
}

tl_status tl_hopper_maps_measure(const tl_gemm_set *set, uint32_t tile_n, uint32_t splits,
                                 tl_hopper_header *header) {
  const uint32_t cluster_m = tl_hopper_cluster_m(header->pairing);
  header->group_height = GROUP_ROWS / cluster_m;
  return tl_table_measure(set, cluster_m, tl_hopper_cluster_n(header->pairing, tile_n), splits,
                          &header->common, &header->tiles);
}

tl_status tl_hopper_maps_add_launch(tl_context *context, const tl_gemm_set *set,
                                    tl_hopper_boxes boxes, const tl_hopper_header *header,
                                    size_t header_bytes, const tl_launch *launch,
                                    tl_gemm_batch *batch) {
  const size_t map_bytes = tl_hopper_map_offset(header->common.count, 0);
  const size_t bytes = map_bytes + tl_gemm_table_bytes(&header->common);
  const size_t inside = offsetof(tl_hopper_parameter, bytes);
  const bool uploaded = inside + bytes > sizeof(tl_hopper_parameter);
  void *parameter = NULL, *table = NULL;
  TL_TRY(tl_gemm_batch_add(batch, launch, sizeof(tl_hopper_parameter), uploaded ? bytes : 0,
                           &parameter, &table));
  memcpy(parameter, header, header_bytes);
  char *maps = uploaded ? table : (char *)parameter + inside;
  tl_table_write(set, tl_hopper_cluster_m(header->pairing),
                 tl_hopper_cluster_n(header->pairing, boxes.n), &header->common, maps + map_bytes);
  // The driver encodes maps only with a current context.
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  for (uint32_t i = 0; status == TL_OK && i < header->common.count; i++) {
    status =
        encode_problem(context, set->gemms[i], boxes, header, maps + tl_hopper_map_offset(i, 0));
  }
  tl_context_leave(&scope);
  return status;
}
