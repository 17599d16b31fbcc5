// Tensor maps: checked by the driver's documented rules, and stored in a form that twins can read.
#include <string.h>

#include "driver/emulator/machine.h"

enum { MAX_RANK = 5, MAX_BOX = 256 };

_Static_assert(sizeof(tl_twin_tensor_map) <= sizeof(CUtensorMap), "it is kept in the map's bytes");

// 0 for the types that no twin reads.
static uint32_t element_bytes(CUtensorMapDataType type) {
  if (type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 || type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16) {
    return 2;
  }
  return type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 ? 4 : type == CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

static CUresult check_dimension(const tl_twin_tensor_map *map, uint32_t i) {
  if (map->sizes[i] == 0 || map->sizes[i] > (uint64_t)1 << 32) {
    return EMU_INVALID("dimension %u has %" PRIu64 " elements, outside 1 to 2^32", i,
                       map->sizes[i]);
  }
  if (map->box[i] == 0 || map->box[i] > MAX_BOX) {
    return EMU_INVALID("dimension %u has a box of %u, outside 1 to 256", i, map->box[i]);
  }
  if (i && (map->strides[i - 1] % 16 || map->strides[i - 1] >> 40)) {
    return EMU_INVALID("dimension %u has a stride of %" PRIu64 ", not a multiple of 16 below 2^40",
                       i, map->strides[i - 1]);
  }
  const uint32_t row = map->box[0] * map->element_bytes;
  if (row % 16 || (map->swizzle_bytes && row > map->swizzle_bytes)) {
    return EMU_INVALID("a box's rows have %u bytes, not a multiple of 16 within the swizzle", row);
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_tensor_map_encode(CUtensorMap *out_map, CUtensorMapDataType type, cuuint32_t rank,
                                  void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                  const cuuint32_t *box, const cuuint32_t *steps,
                                  CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                  CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  EMU_CALL(tensor_map_encode);
  EMU_REQUIRE(out_map && address && sizes && strides && box && steps);
  if (!tl_emu_current_device()) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_CONTEXT, TL_FINDING_MISUSE, "no context is current");
  }
  if ((uintptr_t)out_map % 64 || (uintptr_t)address % 16) {
    return EMU_INVALID("the map must be aligned to 64 bytes, and its tensor to 16");
  }
  if (rank == 0 || rank > MAX_RANK || promotion > CU_TENSOR_MAP_L2_PROMOTION_L2_256B) {
    return EMU_INVALID("rank %u or L2 promotion %d is out of range", rank, (int)promotion);
  }
  if (!element_bytes(type) || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle > CU_TENSOR_MAP_SWIZZLE_128B || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return EMU_INVALID("the emulator does not know this type, interleave, swizzle or fill");
  }
  tl_twin_tensor_map map = {.mark = TL_TWIN_TENSOR_MAP_MARK,
                            .address = (uintptr_t)address,
                            .rank = rank,
                            .element_bytes = element_bytes(type),
                            .swizzle_bytes = swizzle ? 16U << swizzle : 0};
  for (uint32_t i = 0; i < rank; i++) {
    if (steps[i] != 1) {
      return EMU_INVALID("the emulator does not know boxes that skip elements");
    }
    map.sizes[i] = sizes[i];
    map.box[i] = box[i];
    if (i) {
      map.strides[i - 1] = strides[i - 1];
    }
    EMU_TRY(check_dimension(&map, i));
  }
  memset(out_map, 0, sizeof *out_map);
  memcpy(out_map, &map, sizeof map);
  return CUDA_SUCCESS;
}
