"""Packs weights from the tensors of quantised checkpoints.

Each loader takes one matrix, or a layer's experts along a first dimension. `dtype` is that of the
activations; by default it is that of 16-bit scales, and otherwise bfloat16.
"""

from collections.abc import Sequence
from typing import Literal

import torch

from .._native import lib
from ._packed import PackedWeight

_GROUP_SIZES = 128, 64, 32


def _ceil_div(value: int, unit: int) -> int:
    return -(-value // unit)


def _require(tensor: torch.Tensor, name: str, shape: Sequence[int], *dtypes: torch.dtype) -> None:
    if dtypes and tensor.dtype not in dtypes:
        raise TypeError(f"{name} is {tensor.dtype}, and must be {dtypes[0]}")
    if tuple(tensor.shape) != tuple(shape):
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, and must have {tuple(shape)}")


def _last_two(tensor: torch.Tensor, name: str) -> tuple[Sequence[int], int, int]:
    if tensor.dim() not in (2, 3):
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, and needs 2 or 3 dimensions")
    return tensor.shape[:-2], tensor.shape[-2], tensor.shape[-1]


def _groups(k: int, stored: int, group_size: int | None) -> tuple[int, int]:
    """The group size, where 0 is a whole row, and how many groups a row has."""
    if group_size is None:
        fitting = [size for size in _GROUP_SIZES if _ceil_div(k, size) == stored]
        if stored != 1 and not fitting:
            raise ValueError(
                f"the scales have {stored} groups for {k} inputs, which fits no group size of 32, "
                "64, 128 or a whole row"
            )
        group_size = 0 if stored == 1 else fitting[0]
    if group_size in (0, -1) or group_size >= k:
        return 0, 1
    return group_size, _ceil_div(k, group_size)


def _refuse_act_order(g_idx: torch.Tensor | None, k: int, group_size: int) -> None:
    if g_idx is not None:
        _require(g_idx, "g_idx", (*g_idx.shape[:-1], k))
        if (g_idx != torch.arange(k, device=g_idx.device) // (group_size or k)).any():
            raise ValueError("the checkpoint has act-order (desc_act), which is not supported")


def _int4(
    checkpoint: int,
    shape: Sequence[int],
    group_size: int,
    tensors: tuple[torch.Tensor, torch.Tensor, torch.Tensor | None],
    dtype: torch.dtype | None,
) -> PackedWeight:
    codes, scales, zeros = tensors
    # Without zero points, which symmetric checkpoints store too, decoding is quicker.
    eights = 0x77777777 if checkpoint == lib.TL_CHECKPOINT_GPTQ else 0x88888888 - 2**32
    if zeros is not None and bool((zeros == eights).all()):
        zeros = None
    dtype = dtype or (torch.float16 if scales.dtype == torch.float16 else torch.bfloat16)
    weight = PackedWeight(
        shape, "int4", group_size, dtype=dtype, device=codes.device, zero_points=zeros is not None
    )
    weight._pack(checkpoint, codes, scales, zeros)
    return weight


def from_gptq(
    qweight: torch.Tensor,
    qzeros: torch.Tensor,
    scales: torch.Tensor,
    g_idx: torch.Tensor | None = None,
    *,
    version: Literal[1, 2] = 1,
    group_size: int | None = None,
    dtype: torch.dtype | None = None,
) -> PackedWeight:
    """4-bit GPTQ. `version` is 1 for the checkpoint_format "gptq", and 2 for "gptq_v2"."""
    if version not in (1, 2):
        raise ValueError(f"version is {version}, and must be 1 or 2")
    experts, words, n = _last_two(qweight, "qweight")
    k = 8 * words
    group_size, groups = _groups(k, _last_two(scales, "scales")[1], group_size)
    _require(qweight, "qweight", qweight.shape, torch.int32)
    _require(scales, "scales", (*experts, groups, n))
    _require(qzeros, "qzeros", (*experts, groups, _ceil_div(n, 8)), torch.int32)
    _refuse_act_order(g_idx, k, group_size)
    checkpoint = lib.TL_CHECKPOINT_GPTQ if version == 1 else lib.TL_CHECKPOINT_GPTQ_V2
    return _int4(checkpoint, (*experts, n, k), group_size, (qweight, scales, qzeros), dtype)


def from_awq(
    qweight: torch.Tensor,
    qzeros: torch.Tensor,
    scales: torch.Tensor,
    *,
    group_size: int | None = None,
    dtype: torch.dtype | None = None,
) -> PackedWeight:
    """4-bit AWQ, in its GEMM variant."""
    experts, k, words = _last_two(qweight, "qweight")
    group_size, groups = _groups(k, _last_two(scales, "scales")[1], group_size)
    _require(qweight, "qweight", qweight.shape, torch.int32)
    _require(scales, "scales", (*experts, groups, 8 * words))
    _require(qzeros, "qzeros", (*experts, groups, words), torch.int32)
    shape = (*experts, 8 * words, k)
    return _int4(lib.TL_CHECKPOINT_AWQ, shape, group_size, (qweight, scales, qzeros), dtype)


def from_compressed_tensors(
    weight_packed: torch.Tensor,
    weight_scale: torch.Tensor,
    weight_shape: torch.Tensor | Sequence[int],
    weight_zero_point: torch.Tensor | None = None,
    weight_g_idx: torch.Tensor | None = None,
    *,
    group_size: int | None = None,
    dtype: torch.dtype | None = None,
) -> PackedWeight:
    """4-bit compressed-tensors, in its pack-quantized format. `weight_shape` ends with n and k."""
    experts = _last_two(weight_packed, "weight_packed")[0]
    n, k = map(int, weight_shape[-2:])
    group_size, groups = _groups(k, _last_two(weight_scale, "weight_scale")[2], group_size)
    _require(weight_packed, "weight_packed", (*experts, n, _ceil_div(k, 8)), torch.int32)
    _require(weight_scale, "weight_scale", (*experts, n, groups))
    if weight_zero_point is not None:
        shape = (*experts, _ceil_div(n, 8), groups)
        _require(weight_zero_point, "weight_zero_point", shape, torch.int32)
    _refuse_act_order(weight_g_idx, k, group_size)
    tensors = weight_packed, weight_scale, weight_zero_point
    return _int4(lib.TL_CHECKPOINT_COMPRESSED_TENSORS, (*experts, n, k), group_size, tensors, dtype)


def from_mxfp4(
    blocks: torch.Tensor, scales: torch.Tensor, *, dtype: torch.dtype = torch.bfloat16
) -> PackedWeight:
    """gpt-oss's MXFP4: uint8 blocks of [experts,n,k/32,16], and uint8 scales of [experts,n,k/32]."""
    if blocks.dim() not in (3, 4):
        raise ValueError(f"blocks has shape {tuple(blocks.shape)}, and needs 3 or 4 dimensions")
    *outer, groups, _ = blocks.shape
    _require(blocks, "blocks", (*outer, groups, 16), torch.uint8)
    _require(scales, "scales", (*outer, groups), torch.uint8)
    weight = PackedWeight((*outer, 32 * groups), "mxfp4", 32, dtype=dtype, device=blocks.device)
    weight._pack(lib.TL_CHECKPOINT_MXFP4, blocks, scales)
    return weight


def from_fp8(
    weight: torch.Tensor,
    scale: torch.Tensor,
    *,
    dtype: torch.dtype = torch.bfloat16,
    fp8_activations: bool = False,
) -> PackedWeight:
    """e4m3 weights, which `scale` multiplies, even if its name is weight_scale_inv.

    There is a scale for each 128 x 128 block, for each row, or for the matrix. With
    `fp8_activations`, `linear` quantises its input likewise, by blocks or else by rows.
    """
    experts, n, k = _last_two(weight, "weight")
    _require(weight, "weight", weight.shape, torch.float8_e4m3fn)
    blocks = (*experts, _ceil_div(n, 128), _ceil_div(k, 128))
    whole_rows = [(*experts, *rest) for rest in ((), (1,), (1, 1), (n,), (n, 1))]
    if tuple(scale.shape) not in (blocks, *whole_rows):
        raise ValueError(
            f"the scales have shape {tuple(scale.shape)}, but a weight of {tuple(weight.shape)} "
            f"needs {blocks} for blocks, or one for each row or matrix"
        )
    if not scale.is_floating_point():
        raise TypeError(f"the scales are {scale.dtype}, and must be floats")
    group_size = 0 if tuple(scale.shape) in whole_rows else 128
    packed = PackedWeight(
        weight.shape,
        "fp8",
        group_size,
        dtype=dtype,
        device=weight.device,
        fp8_activations=fp8_activations,
    )
    packed._pack(lib.TL_CHECKPOINT_FP8, weight, scale.float())
    return packed
