"""Describes tensors to the library, and checks their types and shapes."""

from collections.abc import Sequence

import torch

from .. import _layout
from .._native import lib

# All that a plan depends on: a tensor's shape, strides and type.
Form = tuple[Sequence[int], Sequence[int], torch.dtype]

# What a packed weight's bytes mean: the fields of its tl_packing, and then its shape. It is empty
# for a plain weight. Operators can take it, because it is only integers.
Packing = Sequence[int]
PACKING_FIELDS = 4

TYPES = {torch.float32: lib.TL_F32, torch.float16: lib.TL_F16, torch.bfloat16: lib.TL_BF16}

# A server's row counts come again, so this many plans of each operator are kept.
PLANS_KEPT = 4096


def form(tensor: torch.Tensor) -> Form:
    return tensor.shape, tensor.stride(), tensor.dtype


def optional_form(tensor: torch.Tensor | None) -> Form | None:
    return None if tensor is None else (tensor.shape, tensor.stride(), tensor.dtype)


def forms(tensors: Sequence[torch.Tensor | None]) -> tuple[Form | None, ...]:
    return tuple([None if x is None else (x.shape, x.stride(), x.dtype) for x in tensors])


def type_code(dtype: torch.dtype, what: str) -> int:
    if dtype not in TYPES:
        raise TypeError(f"{what} is {dtype}, and must be float32, float16 or bfloat16")
    return int(TYPES[dtype])


def addressable(tensor: torch.Tensor, *, row_major: bool = False) -> torch.Tensor:
    """The tensor itself if a matmul can read it in place, and otherwise a contiguous copy."""
    if tensor.is_contiguous():
        return tensor
    found = _layout.matrix(tensor.shape, tensor.stride()) if tensor.dim() in (2, 3) else None
    if found is None or (row_major and found["layout"] != lib.TL_ROW_MAJOR):
        return tensor.contiguous()
    return tensor


def matrix(described: Form, what: str, *, transposed: bool = False) -> dict[str, int]:
    """The tl_matrix of an addressable tensor, or of its transpose."""
    shape, strides, dtype = described
    if transposed:
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (shape, strides))
    found = _layout.matrix(shape, strides)
    assert found is not None
    return {**found, "type": type_code(dtype, what)}


def weight_fields(
    weight: Form, packing: Packing, dtype: torch.dtype, what: str, rank: int
) -> tuple[Sequence[int], dict[str, int], Sequence[int]]:
    """The shape [..., n, k] of a weight for inputs of `dtype`, its tl_matrix and its tl_packing."""
    shape = packing[PACKING_FIELDS:] if packing else weight[0]
    if len(shape) != rank:
        raise ValueError(f"{what} has shape {tuple(shape)}, and must have {rank} dimensions")
    code = type_code(dtype, "the input")
    if not packing:
        if weight[2] != dtype:
            raise TypeError(f"the input is {dtype}, but {what} is {weight[2]}")
        return shape, matrix(weight, what, transposed=True), ()
    if packing[1] not in (code, lib.TL_F8):
        raise TypeError(f"the input is {dtype}, but {what} was packed for another type")
    return shape, {"stride": 1}, packing[:PACKING_FIELDS]


def bias_fields(
    bias: Form | None, shape: tuple[int, ...], dtype: torch.dtype, what: str
) -> dict[str, int]:
    if bias is None:
        return {}
    if tuple(bias[0]) != shape:
        raise ValueError(f"{what} has shape {tuple(bias[0])}, and must have {shape}")
    if bias[2] not in (dtype, torch.float32):
        raise TypeError(f"{what} is {bias[2]}, and must be {dtype} or float32")
    return {"type": TYPES[bias[2]]}
