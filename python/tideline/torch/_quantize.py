"""Rounds weights to the nearest value of a narrow format, with no calibration."""

import itertools
from typing import Literal

import torch

from .._native import lib
from ._packed import PackedWeight

Format = Literal["int4", "mxfp4", "fp8"]

_DEFAULT_GROUP_SIZES = {"int4": 128, "mxfp4": 32, "fp8": 0}
_E4M3_MOST = 448.0
_E2M1_MOST = 6.0
_E2M1_MIDPOINTS = 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0


def _padded(tensor: torch.Tensor, unit: int, dim: int = -1) -> torch.Tensor:
    """Adds zeros up to a multiple of `unit`, and makes that dimension two: runs, and `unit`."""
    padding = [0, 0] * (-1 - dim) + [0, -tensor.shape[dim] % unit]
    return torch.nn.functional.pad(tensor, padding).unflatten(dim, (-1, unit))


def _nibbles(codes: torch.Tensor) -> torch.Tensor:
    """Packs the last dimension into int32, with the first code in the low bits."""
    pairs = _padded(codes.to(torch.uint8), 8).flatten(-2)
    return (pairs[..., ::2] | pairs[..., 1::2] << 4).contiguous().view(torch.int32)


def _divisor(scales: torch.Tensor) -> torch.Tensor:
    return torch.where(scales == 0, 1.0, scales.float())


def _int4(matrix: torch.Tensor, packed: PackedWeight, zero_points: bool) -> list[torch.Tensor]:
    k = matrix.shape[1]
    groups = _padded(matrix, packed.group_size or k)
    least, most = groups.amin(-1, True).clamp(max=0), groups.amax(-1, True).clamp(min=0)
    # Without zero points, the largest magnitude gets the code -8, which has no positive match.
    scales = (most - least) / 15 if zero_points else torch.where(most > -least, most, least) / -8
    scales = scales.to(packed.dtype)
    zeros = (-least / _divisor(scales)).round().clamp(0, 15) if zero_points else 8
    codes = ((groups / _divisor(scales)).round() + zeros).clamp(0, 15).flatten(1)[:, :k]
    tensors = [_nibbles(codes), scales[..., 0]]
    return [*tensors, _nibbles(zeros[..., 0].T).T] if isinstance(zeros, torch.Tensor) else tensors


def _mxfp4(matrix: torch.Tensor) -> list[torch.Tensor]:
    groups = _padded(matrix, 32)
    # The least power of two under which nothing is clipped. The stored 255 means NaN.
    powers = (groups.abs().amax(-1, True) / _E2M1_MOST).log2().ceil().clamp(-126, 128)
    powers = powers.nan_to_num(128)
    midpoints = matrix.new_tensor(_E2M1_MIDPOINTS)
    codes = torch.bucketize(groups.abs() / powers.exp2(), midpoints) + 8 * (groups < 0)
    return [_nibbles(codes), (powers + 127).to(torch.uint8)]


def _fp8(matrix: torch.Tensor, group_size: int) -> list[torch.Tensor]:
    n, k = matrix.shape
    blocks = _padded(_padded(matrix, group_size or 1, -2), group_size or k)
    scales = blocks.abs().amax((1, 3), True) / _E4M3_MOST
    codes = (blocks / _divisor(scales)).clamp(-_E4M3_MOST, _E4M3_MOST).to(torch.float8_e4m3fn)
    return [codes.flatten(2).flatten(0, 1)[:n, :k], scales]


@torch.no_grad()
def quantize(
    weight: torch.Tensor,
    format: Format,
    group_size: int | None = None,
    *,
    dtype: torch.dtype | None = None,
    zero_points: bool = False,
    fp8_activations: bool = False,
) -> PackedWeight:
    """Packs a weight of [n,k] or [experts,n,k].

    `group_size` is the inputs that share a scale, or 0 or -1 for a whole row: for "int4" 32, 64,
    128 (the default) or 0; for "mxfp4" 32; for "fp8" 0 (the default), or 128 for blocks of
    128 x 128. `dtype` is that of the activations: by default the weight's own, or for float32
    bfloat16. `zero_points` is for "int4", and `fp8_activations` is as in `from_fp8`.
    """
    if format not in _DEFAULT_GROUP_SIZES:
        raise ValueError(f"format is {format!r}, and must be 'int4', 'mxfp4' or 'fp8'")
    if weight.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"the weight is {weight.dtype}, and must be float32, float16 or bfloat16")
    size = _DEFAULT_GROUP_SIZES[format] if group_size is None else group_size
    if size < -1:
        raise ValueError(f"group_size is {size}, and must be at least -1")
    packed = PackedWeight(
        weight.shape,
        format,
        max(size, 0),
        dtype=dtype or (torch.float16 if weight.dtype == torch.float16 else torch.bfloat16),
        device=weight.device,
        zero_points=zero_points,
        fp8_activations=fp8_activations,
    )
    # One matrix at a time, since the temporaries are in float32.
    for index in itertools.product(*map(range, weight.shape[:-2])) if weight.numel() else ():
        matrix = weight[index].float().contiguous()
        if format == "int4":
            checkpoint = lib.TL_CHECKPOINT_COMPRESSED_TENSORS
            tensors = _int4(matrix, packed, zero_points)
        elif format == "mxfp4":
            checkpoint, tensors = lib.TL_CHECKPOINT_MXFP4, _mxfp4(matrix)
        else:
            checkpoint, tensors = lib.TL_CHECKPOINT_FP8, _fp8(matrix, packed.group_size)
        packed._pack(checkpoint, *tensors, index=index)
    return packed
