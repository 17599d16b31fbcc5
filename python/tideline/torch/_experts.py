"""A mixture-of-experts layer as one operator."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal

import torch

from .._native import constant, ffi, lib, output
from . import _operands, _runner
from ._operands import PLANS_KEPT, Packing, addressable, forms
from ._packed import Weight, split

Activation = Literal["none", "relu", "relu_squared", "gelu", "gelu_tanh", "silu", "clamped_silu"]
Gate = Literal["concatenated", "interleaved"] | None

_INDEX_TYPES = {torch.int32: lib.TL_INT32, torch.int64: lib.TL_INT64}
_OPERANDS = ["output", "input", "ids", "weights", "up", "down", "up_bias", "down_bias", "scratch"]

_Forms = tuple[Any, ...]  # Of those from the input to the biases, which may be None.
_Options = tuple[Packing, Packing, str, str | None, float, float]
_Planned = tuple[list[Any], int]  # The plan, and the bytes of its scratch.


@functools.lru_cache(PLANS_KEPT)
def _plan(operands: _Forms, options: _Options) -> _Planned:
    hidden, ids, weights, up, down, up_bias, down_bias = operands
    up_packing, down_packing, activation, gate, alpha, limit = options
    stacks = (up, up_packing, up_bias), (down, down_packing, down_bias)
    if len(hidden[0]) != 2 or len(ids[0]) != 2 or ids[0][0] != hidden[0][0] or ids[0] != weights[0]:
        raise ValueError(
            f"hidden, ids and weights have shapes {tuple(hidden[0])}, {tuple(ids[0])} and "
            f"{tuple(weights[0])}, not [tokens,hidden] and twice [tokens,chosen]"
        )
    if ids[2] not in _INDEX_TYPES:
        raise TypeError(f"ids is {ids[2]}, and must be int32 or int64")
    (tokens, width), dtype = hidden[0], hidden[2]
    fields: dict[str, object] = {}
    shapes = []
    for name, (weight, packing, bias) in zip(("up", "down"), stacks):
        shape, matrix, packed = _operands.weight_fields(weight, packing, dtype, name, 3)
        if packed and packed[1] == lib.TL_F8:
            raise TypeError(f"{name} was packed for FP8 activations, which experts does not take")
        added = _operands.bias_fields(bias, tuple(shape[:2]), dtype, f"{name}_bias")
        fields.update({name: {} if packed else matrix, f"{name}_packing": packed})
        fields[f"{name}_bias"] = added
        shapes.append(tuple(shape))
    count, _, inner = shapes[1]
    if shapes != [(count, 2 * inner if gate else inner, width), (count, width, inner)]:
        raise ValueError(
            f"up and down have shapes {shapes[0]} and {shapes[1]}, not "
            f"[experts,{'2*' if gate else ''}inner,{width}] and [experts,{width},inner]"
        )
    plan = _runner.plan(
        "experts",
        _OPERANDS,
        tokens=tokens,
        hidden=width,
        inner=inner,
        experts=count,
        chosen=ids[0][1],
        input=_operands.matrix(hidden, "hidden"),
        output={"type": _operands.TYPES[dtype]},
        ids={"type": _INDEX_TYPES[ids[2]]},
        weights={"type": _operands.type_code(weights[2], "weights")},
        activation=constant("TL_ACTIVATION_", activation, "activation"),
        gate=(constant("TL_GATE_", gate, "gate") if gate else lib.TL_UNGATED, alpha, limit),
        **fields,
    )
    layer = ffi.addressof(plan.command, "experts")
    return [plan], output("uint64_t", lib.tl_experts_scratch_size, layer)


def _readable(*operands: Any) -> tuple[Any, ...]:
    """The operands, with a copy in place of each that the library could not read."""
    hidden, ids, weights, up, down, *biases = operands
    # To the library, a stride of 0 between experts means that they are packed.
    stacks = (each.contiguous() if 0 in each.stride() else addressable(each) for each in (up, down))
    rows = addressable(hidden, row_major=True), ids.contiguous(), weights.contiguous()
    return *rows, *stacks, *(None if bias is None else bias.contiguous() for bias in biases)


@functools.lru_cache(PLANS_KEPT)
def _plan_in_place(operands: _Forms, options: _Options) -> _Planned | None:
    """None if an operand needs a copy. Asking the tensors at every call would take longer."""
    models = [each and torch.empty_strided(*each[:2], device="meta") for each in operands]
    in_place = all(map(operator.is_, models, _readable(*models)))
    return _plan(operands, options) if in_place else None


def _experts(
    hidden: torch.Tensor,
    ids: torch.Tensor,
    weights: torch.Tensor,
    up: torch.Tensor,
    up_packing: Sequence[int],
    up_bias: torch.Tensor | None,
    down: torch.Tensor,
    down_packing: Sequence[int],
    down_bias: torch.Tensor | None,
    activation: str,
    gate: str | None,
    alpha: float,
    limit: float,
) -> torch.Tensor:
    operands = hidden, ids, weights, up, down, up_bias, down_bias
    options = tuple(up_packing), tuple(down_packing), activation, gate, alpha, limit
    planned = _plan_in_place(forms(operands), options)
    if planned is None:
        operands = _readable(*operands)
        planned = _plan(forms(operands), options)
    plans, scratch_bytes = planned
    out = hidden.new_empty(*hidden.shape)
    tensors = out, *operands, hidden.new_empty(scratch_bytes, dtype=torch.uint8)
    _runner.run("experts", plans, tensors)
    return out


_experts_op = torch.library.custom_op("tideline::experts", _experts, mutates_args=())


@_experts_op.register_fake
def _(hidden: Any, *rest: object) -> torch.Tensor:
    return hidden.new_empty(hidden.shape)


def experts(
    hidden: torch.Tensor,
    ids: torch.Tensor,
    weights: torch.Tensor,
    up: Weight,
    down: Weight,
    *,
    up_bias: torch.Tensor | None = None,
    down_bias: torch.Tensor | None = None,
    activation: Activation = "silu",
    gate: Gate = "concatenated",
    alpha: float = 1.702,
    limit: float = 7.0,
) -> torch.Tensor:
    """For each token t, the sum over j of weights[t,j] * down[e](activation(up[e](hidden[t]))).

    e is ids[t,j], and one that is out of range is skipped. `up` is [experts,inner,hidden], or with
    a gate [experts,2*inner,hidden], and `down` is [experts,hidden,inner]; pass `.mT` of a weight
    that is stored the other way. `alpha` and `limit` are those of gpt-oss's "clamped_silu".
    """
    ups, downs = split(up, "up"), split(down, "down")
    _runner.check_inference("experts", (hidden, weights, ups[0], downs[0], up_bias, down_bias))
    layer = _experts_op if torch.compiler.is_compiling() else _experts
    return layer(
        hidden, ids, weights, *ups, up_bias, *downs, down_bias, activation, gate, alpha, limit
    )
