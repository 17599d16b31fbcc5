"""Eight layers of Qwen3-30B-A3B with random weights, with our expert layers and with stock's."""

import functools
from typing import Any

import torch
import transformers

from ..transformers import NAME, register
from .layers import MAIN, TINY
from .rig import Rig, Work

PROMPT_TOKENS = 32
GENERATE_TURNS = 16  # It is bound by the host, whose speed drifts.


def _make_model(rig: Rig) -> Any:
    count, chosen, hidden, inner = TINY if rig.rehearsal else MAIN["qwen3"]
    config = transformers.Qwen3MoeConfig(
        vocab_size=64 if rig.rehearsal else 32000,
        num_hidden_layers=1 if rig.rehearsal else 8,
        hidden_size=hidden,
        head_dim=hidden // 16,
        num_experts=count,
        num_experts_per_tok=chosen,
        moe_intermediate_size=inner,
        norm_topk_prob=True,
    )
    with rig.device:
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def _using(model: Any, implementation: str, work: Work) -> Work:
    def run() -> object:
        model.config._experts_implementation = implementation
        return work()

    return run


def _generate(model: Any, prompt: torch.Tensor, tokens: int) -> object:
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), pad_token_id=0, **lengths)


def _decoding_step(model: Any, prompt: torch.Tensor) -> Work:
    cache = transformers.StaticCache(model.config, max_cache_len=2 * PROMPT_TOKENS)
    _using(model, NAME, lambda: model(prompt, past_key_values=cache))()
    last = prompt[:, -1:].clone()

    def step() -> object:
        for layer in cache.layers:
            layer.cumulative_length.fill_(prompt.shape[1])
        return model(last, past_key_values=cache).logits

    return step


def _stray(rig: Rig, model: Any, prompt: torch.Tensor) -> None:
    """How far the logits are from those of float32. It leaves the model in float32."""
    logits = []
    for implementation in NAME, "grouped_mm", "eager":
        model.config._experts_implementation = implementation
        logits.append(
            (model.float() if implementation == "eager" else model)(prompt).logits.float()
        )
    ours, stock = (float((each - logits[2]).square().mean().sqrt()) for each in logits[:2])
    rig.row("logits_from_f32", ours, stock, "rms", ok=ours <= 2 * stock)


def whole_model(rig: Rig) -> None:
    register()
    model = _make_model(rig)
    batches, tokens = ((1, 2), 2) if rig.rehearsal else ((1, 64), 16)

    def prompt_of(batch: int, length: int) -> torch.Tensor:
        shape = batch, 4 if rig.rehearsal else length
        return torch.randint(model.config.vocab_size, shape, device=rig.device)

    for batch in batches:
        generate = functools.partial(_generate, model, prompt_of(batch, PROMPT_TOKENS), tokens)
        sides = [_using(model, each, generate) for each in (NAME, "grouped_mm")]
        ours, stock = rig.microseconds(sides, GENERATE_TURNS)
        rig.row(f"generate_batch_{batch}", ours / tokens, stock / tokens)
    for batch in batches:
        step = _decoding_step(model, prompt_of(batch, PROMPT_TOKENS))
        names = NAME, "grouped_mm", "batched_mm"
        ours, *stocks = rig.microseconds([rig.graph(_using(model, each, step)) for each in names])
        rig.row(f"step_graph_batch_{batch}", ours, min(stocks))
    prefill = functools.partial(model, prompt_of(4, 2048), logits_to_keep=1)
    ours, stock = rig.microseconds([_using(model, each, prefill) for each in (NAME, "grouped_mm")])
    rig.row("prefill", ours, stock)
    _stray(rig, model, prompt_of(4, 128))
