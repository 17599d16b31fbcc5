"""linear, matmul_many and grouped_mm.

Each has an implementation that eager calls reach directly, because the dispatcher would double
their host time, and a registered operator for torch.compile.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .._native import lib
from . import _operands, _runner
from ._operands import PACKING_FIELDS, PLANS_KEPT, Form, Packing, addressable, form, optional_form
from ._packed import PackedWeight, Weight, split


class _Product(NamedTuple):
    plans: list[Any]
    shape: tuple[int, ...]
    scale_count: int | None  # If the input is quantised first.


@functools.lru_cache(PLANS_KEPT)
def _plan(
    x: Form, weight: Form, packing: Packing, bias: Form | None, offs: Form | None
) -> _Product:
    """x @ weight.mT, where a weight for groups has one matrix for each."""
    x_shape, _, dtype = x
    rank = 2 if offs is None else 3
    shape, b, packed = _operands.weight_fields(weight, packing, dtype, "the weight", rank)
    n, k = shape[-2:]
    if not x_shape or x_shape[-1] != k:
        raise ValueError(f"the input has shape {tuple(x_shape)}, but the weight takes {k} inputs")
    m, code = math.prod(x_shape[:-1]), _operands.TYPES[dtype]
    a = _operands.matrix(x, "the input") if len(x_shape) == 2 else {"type": code}
    fields = {"m": m, "n": n, "k": k, "batch": 1, "alpha": 1, "b": b, "c": {"type": code}}
    fields.update(packing=packed, bias=_operands.bias_fields(bias, (n,), dtype, "the bias"))
    if offs is not None:
        if offs[2] != torch.int32:
            raise TypeError(f"offs is {offs[2]}, and must be int32")
        if tuple(offs[0]) != (shape[0],):
            raise ValueError(f"offs has shape {tuple(offs[0])}, but there are {shape[0]} groups")
        fields.update(groups={"count": shape[0]}, batch=min(shape[0], 1))
    operands, result = ["c", "a", "b", "bias", "groups"], (*x_shape[:-1], n)
    if not packed or packed[1] != lib.TL_F8:
        return _Product([_runner.plan("matmul", operands, a=a, **fields)], result, None)

    group_size = packed[2]
    scales = {"scaling": lib.TL_SCALE_BLOCK if group_size else lib.TL_SCALE_ROW}
    narrow = {"type": lib.TL_F8}
    rows = {"m": m, "k": k, "input": a, "output": narrow, "scales": scales}
    plans = [
        _runner.plan("quantize", ["output", "input", "scales"], **rows),
        _runner.plan("matmul", [*operands, "a_scales"], a=narrow, a_scales=scales, **fields),
    ]
    return _Product(plans, result, m * -(-k // group_size) if group_size else m)


def _multiply(
    name: str,
    x: torch.Tensor,
    weight: torch.Tensor,
    packing: Packing,
    bias: torch.Tensor | None,
    offs: torch.Tensor | None,
) -> torch.Tensor:
    if x.dim() != 2:
        x = x.contiguous()
    x, weight = addressable(x, row_major=bool(packing) or offs is not None), addressable(weight)
    bias = None if bias is None else bias.contiguous()
    offs = None if offs is None else offs.contiguous()
    plans, shape, scale_count = _plan(
        form(x), form(weight), tuple(packing), optional_form(bias), optional_form(offs)
    )
    out = x.new_empty(*shape)  # PyTorch parses separate sizes faster than a tuple.
    if scale_count is None:
        _runner.run(name, plans, (out, x, weight, bias, offs))
    else:
        codes = x.new_empty(*x.shape, dtype=torch.uint8)
        scales = x.new_empty(scale_count, dtype=torch.float32)
        _runner.run(name, plans, (codes, x, scales, out, codes, weight, bias, offs, scales))
    return out


@torch.library.custom_op("tideline::multiply", mutates_args=())
def _multiply_op(
    name: str,
    x: torch.Tensor,
    weight: torch.Tensor,
    packing: Sequence[int],
    bias: torch.Tensor | None,
    offs: torch.Tensor | None,
) -> torch.Tensor:
    return _multiply(name, x, weight, packing, bias, offs)


@_multiply_op.register_fake
def _(name: str, x: Any, weight: Any, packing: Packing, bias: Any, offs: Any) -> torch.Tensor:
    shape = packing[PACKING_FIELDS:] or weight.shape
    return x.new_empty((*x.shape[:-1], shape[-2]))


def linear(x: torch.Tensor, weight: Weight, bias: torch.Tensor | None = None) -> torch.Tensor:
    """x @ weight.T + bias, for x of [..., k] and a weight of [n,k]."""
    data, packing = split(weight, "the weight")
    _runner.check_inference("linear", (x, data, bias))
    multiply = _multiply_op if torch.compiler.is_compiling() else _multiply
    return multiply("linear", x, data, packing, bias, None)


def grouped_mm(a: torch.Tensor, b: Weight, offs: torch.Tensor) -> torch.Tensor:
    """Multiplies the rows of `a` that end at offs[g] by b[g], as torch._grouped_mm does.

    `a` is [m,k], `b` is [groups,k,n] or a PackedWeight of [groups,n,k], and `offs` is int32. Wrong
    offsets are clamped. Rows of the result past the last offset are not initialised.
    """
    data, packing = split(b, "b")
    _runner.check_inference("grouped_mm", (a, data))
    if a.dim() != 2 or len(b.shape) != 3 or offs is None:
        raise ValueError(
            f"grouped_mm needs [m,k], [groups,k,n] and offs, not {tuple(a.shape)} and "
            f"{tuple(b.shape)}"
        )
    multiply = _multiply_op if torch.compiler.is_compiling() else _multiply
    return multiply("grouped_mm", a, data if packing else data.mT, packing, None, offs)


def _matmul_many(lefts: list[torch.Tensor], rights: list[torch.Tensor]) -> list[torch.Tensor]:
    plans, results = [], []
    tensors: list[torch.Tensor | None] = []
    for left, right in zip(lefts, rights):
        a, weight = addressable(left), addressable(right).mT
        product = _plan(form(a), form(weight), (), None, None)
        results.append(a.new_empty(*product.shape))
        plans += product.plans
        tensors += results[-1], a, weight, None, None
    _runner.run("matmul_many", plans, tensors)
    return results


_matmul_many_op = torch.library.custom_op("tideline::matmul_many", _matmul_many, mutates_args=())


@_matmul_many_op.register_fake
def _(lefts: Any, rights: Any) -> list[torch.Tensor]:
    return [a.new_empty((a.shape[0], b.shape[1])) for a, b in zip(lefts, rights)]


def matmul_many(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> list[torch.Tensor]:
    """[a @ b for a, b in pairs] in few launches. The matrices may differ in shape and type."""
    lefts: list[torch.Tensor] = []
    rights: list[torch.Tensor] = []
    for a, b in pairs:
        if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
            raise ValueError(
                f"pair {len(lefts)} has shapes {tuple(a.shape)} and {tuple(b.shape)}, not [m,k] "
                "and [k,n]"
            )
        lefts.append(a)
        rights.append(b)
    _runner.check_inference("matmul_many", lefts + rights)
    multiply = _matmul_many_op if torch.compiler.is_compiling() else _matmul_many
    return multiply(lefts, rights) if lefts else []


class PackedLinear(torch.nn.Module):
    """Takes the place of a torch.nn.Linear."""

    def __init__(self, weight: PackedWeight, bias: torch.Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.weight = weight
        self.bias = None if bias is None else torch.nn.Parameter(bias.detach(), requires_grad=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return linear(x, self.weight, self.bias)
