"""One expert layer, beside transformers' and torch._grouped_mm, and the host time of a call."""

import functools
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from transformers import Qwen3MoeConfig
from transformers.integrations.moe import grouped_mm_experts_forward
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

from ..torch import experts, grouped_mm, linear
from .rig import COLD_BYTES, Rig, Work, agree

Routing = tuple[torch.Tensor, torch.Tensor]  # The ids and the weights.

MOST_ROUTINGS = 8
HOST_SECONDS = 3


class Shape(NamedTuple):
    experts: int
    chosen: int
    hidden: int
    inner: int


MAIN = {"qwen3": Shape(128, 8, 2048, 768), "mixtral": Shape(8, 2, 4096, 14336)}
OTHERS = {"olmoe": Shape(64, 8, 2048, 1024), "glm4_air": Shape(128, 8, 4096, 1408)}
TINY = Shape(4, 2, 32, 16)


def make_layer(rig: Rig, shape: Shape) -> Any:
    count, _, hidden, inner = TINY if rig.rehearsal else shape
    config = Qwen3MoeConfig(num_experts=count, hidden_size=hidden, moe_intermediate_size=inner)
    with torch.device("meta"):
        layer = Qwen3MoeExperts(config)
    layer.gate_up_proj = torch.nn.Parameter(
        rig.normal(count, 2 * inner, hidden, scale=hidden**-0.5)
    )
    layer.down_proj = torch.nn.Parameter(rig.normal(count, hidden, inner, scale=inner**-0.5))
    layer.chosen = (TINY if rig.rehearsal else shape).chosen
    return layer


def make_routings(rig: Rig, layer: Any, tokens: int, weight_bytes: float = 2) -> list[Routing]:
    """Noise for each token, and half as much for each expert. So many that the weights are cold."""
    count, expert_bytes = layer.num_experts, 3 * layer.down_proj[0].numel() * weight_bytes
    routings: list[Routing] = []
    read = 0.0
    while len(routings) < (1 if rig.rehearsal else MOST_ROUTINGS) and read < 2 * COLD_BYTES:
        scores = torch.randn(tokens, count, device=rig.device)
        weights, ids = (scores + torch.randn_like(scores[0]) / 2).softmax(-1).topk(layer.chosen)
        routings.append((ids, weights.bfloat16()))
        read += len(ids.unique()) * expert_bytes
    return routings


def each_routing(function: Any, hidden: torch.Tensor, routings: list[Routing]) -> Work:
    return lambda: [function(hidden, *routing) for routing in routings][-1]


def expert_layers(rig: Rig) -> None:
    for name, shapes, counts in [
        ("experts", MAIN, (1, 8, 64, 512, 4096, 16384)),
        ("other_experts", OTHERS, (3, 24, 200, 1500, 6000)),
    ]:
        ratios = []
        for model, shape in shapes.items():
            layer = make_layer(rig, shape)
            ours = functools.partial(experts, up=layer.gate_up_proj, down=layer.down_proj)
            stock = functools.partial(grouped_mm_experts_forward, layer)
            for tokens in counts[:2] if rig.rehearsal else counts:
                hidden = rig.normal(tokens, layer.hidden_dim)
                routings = make_routings(rig, layer, tokens)
                sides: list[Any] = [each_routing(side, hidden, routings) for side in (ours, stock)]
                ok = agree(sides[0](), sides[1]())
                times = rig.microseconds([rig.graph(side) for side in sides])
                our_time, peer = (each / len(routings) for each in times)
                ratios.append(rig.row(f"{name}_{model}_{tokens}", our_time, peer, ok=ok))
        rig.summary(name, ratios)


def grouped_matmuls(rig: Rig) -> None:
    """Mixtral's two projections at 4,096 tokens."""
    layer = make_layer(rig, MAIN["mixtral"])
    ids = make_routings(rig, layer, 8 if rig.rehearsal else 4096)[0][0]
    offs = ids.flatten().bincount(minlength=layer.num_experts).cumsum(0).int()
    stacks = layer.gate_up_proj.mT, layer.down_proj.mT
    pairs = [(rig.normal(ids.numel(), stack.shape[1]), stack) for stack in stacks]

    def ours() -> list[torch.Tensor]:
        return [grouped_mm(a, b, offs) for a, b in pairs]

    def stock() -> list[torch.Tensor]:
        return [torch._grouped_mm(a, b, offs) for a, b in pairs]

    ok = all(map(agree, ours(), stock()))
    our_time, peer = rig.microseconds([ours, stock], turns=24)
    rig.row("grouped_mixtral_4096", our_time, peer, ok=ok)


def _host_microseconds(rig: Rig, sides: Sequence[Work]) -> list[float]:
    """Medians of turns that are too short to fill the driver's queue. The host's speed drifts."""
    calls, samples = 1 if rig.rehearsal else 100, {side: list[float]() for side in sides}
    end = time.perf_counter() + (0 if rig.rehearsal else HOST_SECONDS)
    while True:
        for side, times in samples.items():
            rig.finish()
            start = time.perf_counter()
            for _ in range(calls):
                side()
            times.append((time.perf_counter() - start) / calls)
        if time.perf_counter() > end:
            return [statistics.median(times) * 1e6 for times in samples.values()]


def host_time(rig: Rig) -> None:
    layer = make_layer(rig, MAIN["qwen3"])

    def compare(name: str, ours: Any, stock: Any) -> None:
        ok = agree(ours(), stock())
        our_time, stock_time = _host_microseconds(rig, [ours, stock])
        rig.row(f"host_{name}", our_time, stock_time, ok=ok)

    x, weight = rig.normal(1, layer.hidden_dim), layer.gate_up_proj[0]
    compare("linear", lambda: linear(x, weight), lambda: torch.nn.functional.linear(x, weight))
    # One token has two launches, and more have four.
    for name, tokens in ("experts", 2), ("experts_one_token", 1):
        inputs = rig.normal(tokens, layer.hidden_dim), *make_routings(rig, layer, tokens)[0]
        compare(
            name,
            functools.partial(experts, *inputs, layer.gate_up_proj, layer.down_proj),
            functools.partial(grouped_mm_experts_forward, layer, *inputs),
        )
