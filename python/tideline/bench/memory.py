"""Peak reserved over peak live memory, with our allocator and with expandable segments.

An allocator belongs to a process, so each side has its own. They take turns step by step.
"""

import concurrent.futures
import multiprocessing
import os
import random
import time
from typing import Any

import torch
import transformers

from .. import allocator
from .rig import Rig

# The steps of each, and the most sequences and tokens in a step.
WORKLOADS = {"serving": (14, 48, 3000), "training": (24, 12, 2048)}

_worker: dict[str, Any] = {}


def _start(ours: bool, rehearsal: bool) -> None:
    if ours and not rehearsal:
        allocator.enable()
    else:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    hidden = 32 if rehearsal else 2048
    config = transformers.LlamaConfig(
        vocab_size=hidden if rehearsal else 32000,
        hidden_size=hidden,
        intermediate_size=hidden * 11 // 4,
        num_hidden_layers=8,
        num_attention_heads=16,
        num_key_value_heads=4,
        max_position_embeddings=4096,
    )
    # cuDNN's attention would plan anew for each shape, which hides the allocator's time.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(0)
    with torch.device("cpu" if rehearsal else "cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    _worker.update(model=model, optimizer=torch.optim.AdamW(model.parameters()))


def _step(workload: str, batch: int, length: int) -> float:
    model, optimizer = _worker["model"], _worker["optimizer"]
    tokens = torch.randint(model.config.vocab_size, (batch, length), device=model.device)
    start = time.perf_counter()
    if workload == "serving":
        lengths = {"min_new_tokens": 8, "max_new_tokens": 8}
        mask = torch.ones_like(tokens)
        model.generate(tokens, attention_mask=mask, pad_token_id=0, **lengths).cpu()
    else:
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
    return time.perf_counter() - start


def _reset() -> None:
    if _worker["model"].device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def _reserved_over_live() -> float:
    return max(torch.cuda.max_memory_reserved(), 1) / max(torch.cuda.max_memory_allocated(), 1)


def reserved_over_live(rig: Rig) -> None:
    context, sizes = multiprocessing.get_context("spawn"), random.Random(0)
    for workload, (steps, batch, length) in WORKLOADS.items():
        if rig.rehearsal:
            steps, batch, length = 2, 2, 8
        sides = [
            concurrent.futures.ProcessPoolExecutor(1, context, _start, (ours, rig.rehearsal))
            for ours in (True, False)
        ]
        with sides[0], sides[1]:
            for warm_up in [side.submit(_step, workload, 1, 8) for side in sides]:
                warm_up.result()
            for side in sides:
                side.submit(_reset).result()
            seconds = [0.0, 0.0]
            for step in range(steps):
                shape = sizes.randint(1, batch), sizes.randint(length // 8, length)
                for i in (0, 1) if step % 2 else (1, 0):
                    seconds[i] += sides[i].submit(_step, workload, *shape).result()
            ours, peer = (side.submit(_reserved_over_live).result() for side in sides)
        rig.row(f"{workload}_reserved_over_live", ours, peer, "ratio")
        rig.row(f"{workload}_time", seconds[0], seconds[1], "s")
