"""Narrow weights in their packed form."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from .._native import constant, ffi, lib, output
from . import _runner
from ._operands import PACKING_FIELDS, TYPES, Packing, type_code


class PackedWeight(torch.nn.Module):
    """A weight of shape [n,k] or [experts,n,k], from `quantize` or a loader.

    As a module's attribute it moves with the model, and appears dequantised in its state_dict. The
    packed bytes may change with any release, so do not store them.
    """

    data: torch.Tensor

    def __init__(
        self,
        shape: Sequence[int],
        format: str,
        group_size: int,
        *,
        dtype: torch.dtype,
        device: torch.device,
        zero_points: bool = False,
        fp8_activations: bool = False,
    ) -> None:
        super().__init__()
        if dtype not in (torch.float16, torch.bfloat16):
            raise TypeError(f"dtype is {dtype}, but narrow weights need float16 or bfloat16")
        if len(shape) not in (2, 3):
            raise ValueError(f"the shape is {tuple(shape)}, and must be [n,k] or [experts,n,k]")
        self.shape, self.format, self.group_size = torch.Size(shape), format, group_size
        self.dtype = dtype
        self.stored_transposed = False  # A state_dict has it as [..., k, n].
        fields = (
            constant("TL_WEIGHTS_", format, "format"),
            lib.TL_F8 if fp8_activations else TYPES[dtype],
            group_size,
            lib.TL_PACKING_ZERO_POINTS if zero_points else 0,
        )
        self.packing: Packing = (*fields, *shape)
        size = output("uint64_t", lib.tl_packed_size, ffi.new("tl_packing *", fields), *shape[-2:])
        data = torch.empty((*shape[:-2], size), dtype=torch.uint8, device=device)
        self.register_buffer("data", data, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def nbytes(self) -> int:
        return self.data.numel()

    def extra_repr(self) -> str:
        return f"{tuple(self.shape)}, {self.format}, group_size={self.group_size}, {self.dtype}"

    def dequantize(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The weights that a matmul uses. float32 holds them exactly."""
        target = torch.empty(self.shape, dtype=dtype or self.dtype, device=self.device)
        code = type_code(target.dtype, "dtype")
        plan = _runner.plan("unpack", ["target", "source"], type=code, **self._fields(self.data))
        _runner.run("dequantize", [plan], [target, self.data])
        return target

    def _fields(self, part: torch.Tensor) -> dict[str, object]:
        n, k = self.shape[-2:]
        count = math.prod(part.shape[:-1])
        return {"packing": self.packing[:PACKING_FIELDS], "n": n, "k": k, "count": count}

    def _pack(
        self,
        checkpoint: int,
        codes: torch.Tensor,
        scales: torch.Tensor,
        zero_points: torch.Tensor | None = None,
        *,
        index: tuple[int, ...] = (),
    ) -> None:
        """Fills the weight, or the matrix at `index`, from tensors whose shapes are right."""
        given = {"codes": codes, "scales": scales, "zero_points": zero_points}
        tensors = {name: each.contiguous() for name, each in given.items() if each is not None}
        fields = {name: {"size": each.nbytes} for name, each in tensors.items()}
        target = self.data[index]
        plan = _runner.plan(
            "pack",
            ["target", *tensors],
            checkpoint=checkpoint,
            scale_type=0 if self.format == "mxfp4" else type_code(scales.dtype, "the scales"),
            **self._fields(target),
            **fields,
        )
        _runner.run("pack", [plan], [target, *tensors.values()])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        weight = self.dequantize()
        destination[prefix[:-1]] = weight.mT.contiguous() if self.stored_transposed else weight


Weight: TypeAlias = torch.Tensor | PackedWeight


def split(weight: Weight, what: str) -> tuple[torch.Tensor, Packing]:
    if isinstance(weight, torch.Tensor):
        return weight, ()
    if isinstance(weight, PackedWeight):
        return weight.data, weight.packing
    raise TypeError(f"{what} must be a tensor or a PackedWeight, not {type(weight).__name__}")
