#include "scheduler/record/packing.h"

#include <inttypes.h>

tl_status tl_check_packing(const char *command, const tl_packing *packing) {
  static const char *const sizes[] = {[TL_WEIGHTS_INT4] = "int4 has 32, 64, 128 or 0",
                                      [TL_WEIGHTS_MXFP4] = "MXFP4 has 32",
                                      [TL_WEIGHTS_FP8] = "FP8 has 128 or 0"};
  const tl_weight_format format = packing->format;
  const uint32_t size = packing->group_size;
  if (format < TL_WEIGHTS_INT4 || format > TL_WEIGHTS_FP8) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "%s: the format of the weights is %d, which is no narrow one", command,
                   (int)format);
  }
  if (packing->type != TL_F16 && packing->type != TL_BF16 &&
      (packing->type != TL_F8 || format != TL_WEIGHTS_FP8)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "%s: the packing's type is %d, but narrow weights need activations of f16 or "
                   "bf16, or for FP8 of f8",
                   command, (int)packing->type);
  }
  if (format == TL_WEIGHTS_MXFP4
          ? size != 32
          : size && size != 128 && (format == TL_WEIGHTS_FP8 || (size != 32 && size != 64))) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: the group size is %" PRIu32 ", but %s", command, size,
                   sizes[format]);
  }
  return packing->flags & ~(format == TL_WEIGHTS_INT4 ? (uint32_t)TL_PACKING_ZERO_POINTS : 0)
             ? TL_FAIL(TL_INVALID_ARGUMENT,
                       "%s: the packing's flags are 0x%" PRIx32
                       ", but only int4 has any: its zero points",
                       command, packing->flags)
             : TL_OK;
}

tl_packed_form tl_packing_form(const tl_packing *packing) {
  _Static_assert((int)TL_PACKED_INT4 == TL_WEIGHTS_INT4 && (int)TL_PACKED_FP8 == TL_WEIGHTS_FP8,
                 "a format is passed on as it is");
  return tl_packed_form_of(packing->type == TL_F8 ? TL_PACKED_FP8_BOTH : (uint32_t)packing->format,
                           packing->group_size ? (uint32_t)__builtin_ctz(packing->group_size) : 0,
                           packing->flags & TL_PACKING_ZERO_POINTS, packing->type == TL_BF16);
}

tl_status tl_check_scales(const char *command, const tl_scales *scales) {
  return (unsigned)scales->scaling <= TL_SCALE_BLOCK && !scales->reserved
             ? TL_OK
             : TL_FAIL(
                   TL_INVALID_ARGUMENT,
                   "%s: the scales have an unknown scaling (%d), or a reserved field that is not 0",
                   command, (int)scales->scaling);
}
