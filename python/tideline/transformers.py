"""Runs the expert layers of transformers' models on Tideline, and gives models narrow weights.

tideline.transformers.register()
model = AutoModelForCausalLM.from_pretrained(name, experts_implementation="tideline")
"""

from collections.abc import Iterable
from typing import Any

import torch
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS, FP8Linear
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from .torch import PackedLinear, PackedWeight, experts, from_fp8, quantize
from .torch._packed import Weight
from .torch._quantize import Format

NAME = "tideline"

# By the name of a class or a function.
_ACTIVATIONS = {
    **dict.fromkeys(["SiLU", "SiLUActivation", "silu"], "silu"),
    **dict.fromkeys(["GELUActivation", "gelu"], "gelu"),
    **dict.fromkeys(["GELUTanh", "NewGELUActivation", "AccurateGELUActivation"], "gelu_tanh"),
    **dict.fromkeys(["ReLU", "relu"], "relu"),
    "FastGELUActivation": "gelu_tanh",
    "ReLUSquaredActivation": "relu_squared",
    "LinearActivation": "none",
}


def _refuse(module: torch.nn.Module, what: str) -> NotImplementedError:
    return NotImplementedError(
        f"Tideline does not cover {what} of {type(module).__name__}; use another "
        "experts_implementation"
    )


@torch.compiler.assume_constant_result
def _name_of(function: Any) -> str:
    return str(function.__qualname__).removesuffix("._apply_gate")


def _activation(module: Any) -> str:
    function = module._modules.get("act_fn") or module.act_fn
    name = _name_of(type(function) if isinstance(function, torch.nn.Module) else function)
    if name not in _ACTIVATIONS:
        raise _refuse(module, f"the activation {name}")
    return _ACTIVATIONS[name]


def _epilogue(module: Any) -> dict[str, Any]:
    """A gate is code, so it is known by the name of its function."""
    if not module.has_gate:
        return {"gate": None, "activation": _activation(module)}
    owner = _name_of(type(module)._apply_gate)
    if owner == "_default_apply_gate" or (owner == "FP8Experts" and module.limit is None):
        return {"activation": _activation(module)}
    clamped = {"activation": "clamped_silu"}
    if owner in ("GptOssExperts", "OpenAIPrivacyFilterExperts"):
        gate = "concatenated" if module.is_concatenated else "interleaved"
        return {**clamped, "gate": gate, "alpha": module.alpha, "limit": module.limit}
    if owner == "FP8Experts" and module.swiglu_alpha is not None:
        return {**clamped, "alpha": module.swiglu_alpha, "limit": module.swiglu_limit}
    raise _refuse(module, "the gate")


def _projections(module: Any) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def _pack_fp8(module: Any, name: str, dtype: torch.dtype) -> PackedWeight:
    weight = getattr(module, name)
    if weight.dtype != torch.float8_e4m3fn or tuple(module.block_size or (128, 128)) != (128, 128):
        raise _refuse(module, f"the {weight.dtype} weights in blocks of {module.block_size}")
    return from_fp8(weight, getattr(module, f"{name}_scale_inv"), dtype=dtype)


def _fp8_copy(module: Any, name: str, dtype: torch.dtype) -> PackedWeight:
    """A packed copy of a checkpoint's weight, which is made again when that has changed."""
    copies = module.__dict__.setdefault("_tideline_copies", {})
    if not torch.compiler.is_compiling():
        tensors = getattr(module, name), getattr(module, f"{name}_scale_inv")
        state = dtype, [(each.data_ptr(), each.is_inference() or each._version) for each in tensors]
        if name not in copies or copies[name][0] != state:
            copies[name] = state, _pack_fp8(module, name, dtype)
    if name not in copies:
        raise RuntimeError("run an FP8 model once, or convert it, before it is compiled")
    return copies[name][1]


def _weight(module: Any, name: str, dtype: torch.dtype) -> Weight:
    # getattr finds a parameter only after a failed search, which is slow.
    weight = module._parameters[name] if name in module._parameters else getattr(module, name)
    if isinstance(weight, PackedWeight):
        return weight
    if weight.element_size() == 1:
        return _fp8_copy(module, name, dtype)
    return weight.mT if module.is_transposed else weight


def _forward(
    self: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    up, down = _projections(self)
    dtype = hidden_states.dtype
    return experts(
        hidden_states,
        top_k_index,
        top_k_weights,
        _weight(self, up, dtype),
        _weight(self, down, dtype),
        up_bias=getattr(self, f"{up}_bias") if self.has_bias else None,
        down_bias=self.down_proj_bias if self.has_bias else None,
        **_epilogue(self),
    )


def register() -> None:
    """Makes experts_implementation="tideline" available, for block-FP8 checkpoints too."""
    ALL_EXPERTS_FUNCTIONS.register(NAME, _forward)
    ALL_FP8_EXPERTS_FUNCTIONS.register(NAME, _forward)


def _is_experts(module: torch.nn.Module) -> bool:
    return hasattr(module, "is_concatenated") and hasattr(module, "down_proj")


def _convert_experts(module: Any, options: dict[str, Any]) -> None:
    packed = {}
    for name in _projections(module):
        weight = getattr(module, name)
        if isinstance(weight, PackedWeight):
            continue
        if weight.element_size() == 1:
            packed[name] = _pack_fp8(module, name, options["dtype"])
        else:
            packed[name] = quantize(_weight(module, name, weight.dtype), **options)
            packed[name].stored_transposed = module.is_transposed
    module.__dict__.pop("_tideline_copies", None)
    for name, weight in packed.items():
        delattr(module, name)
        module._parameters.pop(f"{name}_scale_inv", None)
        setattr(module, name, weight)


def convert(
    model: Any,
    format: Format,
    group_size: int | None = None,
    *,
    zero_points: bool = False,
    skip: Iterable[str] = ("lm_head", "gate", "router"),
) -> None:
    """Gives a model's linear and expert layers narrow weights, in place, as `quantize` does.

    A layer that is already FP8 is packed as it is. One that has a part of its name in `skip` is
    left alone. The model is in float16 or bfloat16, and on its device.
    """
    skipped = {skip} if isinstance(skip, str) else set(skip)
    dtype = model.get_input_embeddings().weight.dtype
    options = {
        "format": format,
        "group_size": group_size,
        "zero_points": zero_points,
        "dtype": dtype,
    }
    layers = [(name, each) for name, each in model.named_modules() if name]
    names = [name for name, _ in layers if skipped.isdisjoint(name.split("."))]
    stacks = [each for _, each in layers if _is_experts(each)]
    del layers  # Each layer's memory goes as soon as it has been replaced.

    # Whatever can be refused is refused before the model changes.
    quantize(model.get_input_embeddings().weight[:1], **options)
    for stack in stacks:
        _epilogue(stack)
    if stacks:
        register()
        model.set_experts_implementation(NAME)
    for name in names:
        module = model.get_submodule(name)
        if _is_experts(module):
            _convert_experts(module, options)
        elif type(module) is FP8Linear and module.weight.element_size() == 1:
            model.set_submodule(name, PackedLinear(_pack_fp8(module, "weight", dtype), module.bias))
        elif type(module) in (torch.nn.Linear, FP8Linear):
            model.set_submodule(name, PackedLinear(quantize(module.weight, **options), module.bias))
