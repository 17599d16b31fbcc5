"""How a strided array is described to a matmul."""

from collections.abc import Sequence

from ._native import lib

MATMUL_TYPES = {"float32": lib.TL_F32, "float16": lib.TL_F16, "bfloat16": lib.TL_BF16}
INDEX_TYPES = {"int32": lib.TL_INT32, "int64": lib.TL_INT64}


def packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for i in range(len(shape) - 1, 0, -1):
        strides[i - 1] = strides[i] * max(shape[i], 1)
    return tuple(strides)


def is_packed(shape: Sequence[int], strides: Sequence[int]) -> bool:
    pairs = zip(shape, strides, packed_strides(shape))
    return 0 in shape or all(size == 1 or stride == packed for size, stride, packed in pairs)


def matrix(shape: Sequence[int], strides: Sequence[int]) -> dict[str, int] | None:
    """The `ld`, `stride` and `layout` of a tl_matrix of two or three dimensions, if it has any.

    The stride of a dimension of one element means nothing, and frameworks leave anything there.
    """
    if 0 in shape:
        return {"ld": 0, "stride": 0, "layout": lib.TL_ROW_MAJOR}
    batch_stride = strides[0] if len(shape) == 3 and shape[0] > 1 else 0
    for layout, outer, inner in (lib.TL_ROW_MAJOR, -2, -1), (lib.TL_TRANSPOSED, -1, -2):
        ld = strides[outer] if shape[outer] > 1 else shape[inner]
        if (shape[inner] == 1 or strides[inner] == 1) and ld >= shape[inner]:
            return {"ld": ld, "stride": batch_stride, "layout": layout}
    return None
