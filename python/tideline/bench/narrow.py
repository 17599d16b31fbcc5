"""Narrow weights in an expert layer beside our own bfloat16, and int4 layers beside Humming."""

import functools
import math
from typing import Any

import torch

from ..torch import experts, linear, quantize
from ..torch._quantize import Format
from .layers import MAIN, each_routing, make_layer, make_routings
from .rig import COLD_BYTES, Rig, Work, agree

# The n and k of QKV, output, gate with up, and down.
DENSE = {
    "llama_8b": [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)],
    "qwen_14b": [(7168, 5120), (5120, 5120), (27648, 5120), (5120, 13824)],
}


def expert_layers(rig: Rig) -> None:
    layer = make_layer(rig, MAIN["qwen3"])
    plain = functools.partial(experts, up=layer.gate_up_proj, down=layer.down_proj)
    formats: list[tuple[Format, int, float]] = [
        ("fp8", 128, 1),
        ("int4", 128, 0.5),
        ("mxfp4", 32, 0.5),
    ]
    for format, group_size, weight_bytes in formats:
        up, down = (quantize(each, format, group_size) for each in plain.keywords.values())
        narrow = functools.partial(experts, up=up, down=down)
        for tokens in (2,) if rig.rehearsal else (8, 64):
            hidden = rig.normal(tokens, layer.hidden_dim)
            routings = make_routings(rig, layer, tokens, weight_bytes)
            wanted = experts(hidden, *routings[0], up.dequantize(), down.dequantize())
            sides = [rig.graph(each_routing(side, hidden, routings)) for side in (narrow, plain)]
            ours, peer = (each / len(routings) for each in rig.microseconds(sides))
            ok = agree(narrow(hidden, *routings[0]), wanted)
            rig.row(f"experts_{format}_{tokens}", ours, peer, ok=ok)


def _humming_layer(weight: torch.Tensor) -> Any:
    from humming.layer import HummingLayer

    config = {"dtype": "int4", "group_size": 128}
    layer = HummingLayer(*weight.shape, weight_config=config, torch_dtype=weight.dtype).cuda()
    layer.load_from_unquantized(weight)
    layer.transform()
    return layer


def _chain(layers: list[Any], inputs: list[torch.Tensor], **options: object) -> Work:
    return lambda: [layer(x, **options) for layer, x in zip(layers, inputs)]


def beside_humming(rig: Rig) -> None:
    for model, shapes in DENSE.items():
        copies = math.ceil(COLD_BYTES / sum(n * k / 2 for n, k in shapes))
        weights = [rig.normal(n, k, scale=k**-0.5) for n, k in shapes * copies]
        packed = [quantize(weight, "int4") for weight in weights]
        ours = [functools.partial(linear, weight=weight) for weight in packed]
        theirs = [_humming_layer(weight) for weight in weights]
        for m in 1, 16, 64, 256, 4096:
            inputs = [rig.normal(m, weight.shape[1]) for weight in weights]
            ok = agree(ours[0](inputs[0]), inputs[0] @ packed[0].dequantize().T)
            # Both sides' launches overlap, so a graph has several rounds.
            rounds = 1 if m > 256 else 4
            sides = [_chain(ours * rounds, inputs * rounds)]
            sides += [
                _chain(theirs * rounds, inputs * rounds, use_pdl=pdl) for pdl in (False, True)
            ]
            times = [
                each / copies / rounds for each in rig.microseconds(list(map(rig.graph, sides)))
            ]
            rig.row(f"humming_{model}_m{m}", times[0], min(times[1:]), ok=ok)
