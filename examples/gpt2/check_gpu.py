#!/usr/bin/env python3
"""Checks logits, memory and speed against transformers on a GPU, with GPT-2-sized random weights.

It needs no network, and exits with 1 if a target is missed.
"""

import ctypes
import itertools
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import program
import torch
import transformers
from graph_peer import GraphPeer
from transformers import GenerationConfig, GPT2Config, GPT2LMHeadModel

MODES = [[], ["--legacy-sync"], ["--no-pools"], ["--legacy-sync", "--no-pools"]]
F32_TOLERANCE = 1e-3
LEAST_SPEEDUP = 5
RUNS = 3


@dataclass
class Setup:
    program: Path
    folder: Path
    driver: str
    device: str  # PyTorch's name for it.
    vocabulary: int

    def prompt(self, length: int) -> list[int]:
        generator = torch.Generator().manual_seed(length)
        return torch.randint(self.vocabulary, (length,), generator=generator).tolist()

    def run(self, length: int, count: int, options: list[str]) -> tuple[list[int], dict[str, str]]:
        options = ["--driver", self.driver, "--tokens", str(count), *options]
        return program.run(self.program, self.folder, self.prompt(length), options)

    def load(self, dtype: torch.dtype, attention: str) -> GPT2LMHeadModel:
        model = GPT2LMHeadModel.from_pretrained(
            self.folder, dtype=dtype, attn_implementation=attention
        )
        model.generation_config = GenerationConfig()  # Greedy, with no token that ends it early.
        return model.to(self.device)


def save_random_model(config: GPT2Config, folder: Path, device: str) -> None:
    torch.manual_seed(0)
    with torch.device(device):
        model = GPT2LMHeadModel(config)
    # A new model's biases are 0, its gains 1 and its attention nearly even, which hides mistakes.
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
        elif "c_attn" in name:
            parameter.mul_(3)
    model.save_pretrained(folder)


def figure(stats: dict[str, str], name: str) -> float:
    return float(stats[name].split()[0])


def report(passed: bool, text: str) -> bool:
    print("passed" if passed else "FAILED", text, flush=True)
    return passed


def report_speed(setup: Setup, passed: bool, text: str) -> list[bool]:
    """A rehearsal's speeds say nothing about a GPU, so they are not judged."""
    if setup.driver == "cuda":
        return [report(passed, text)]
    print("rehearsed", text, flush=True)
    return []


def our_logits(
    setup: Setup, length: int, count: int, options: list[str]
) -> tuple[list[int], torch.Tensor, dict[str, str]]:
    path = setup.folder / "logits"
    tokens, stats = setup.run(length, count, ["--logits", str(path), *options])
    logits = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.float32)
    return tokens, logits.view(count, setup.vocabulary), stats


def their_logits(model: GPT2LMHeadModel, prompt: list[int], tokens: list[int]) -> torch.Tensor:
    """Follows our tokens, so that a near tie cannot part the two sides."""
    ids = torch.tensor([prompt + tokens[:-1]], device=model.device)
    return model(ids).logits[0, len(prompt) - 1 :].float().cpu()


def check_memory(stats: dict[str, str]) -> bool:
    warm, end = figure(stats, "reserved after warm-up"), figure(stats, "reserved at the end")
    cache, apart = figure(stats, "cache"), figure(stats, "reserved apart for the cache")
    # A cache that grows has a pool of its own, which may round it up to a page.
    tight = apart == 0 if "fixed" in stats["cache"] else 0 <= apart - cache < figure(stats, "page")
    text = f"  reserved {warm:.0f} after warm-up, {end:.0f} at the end"
    return report(warm == end and tight, f"{text}, and {apart:.0f} for a cache of {stats['cache']}")


def check_f32(setup: Setup, exact: GPT2LMHeadModel, length: int, count: int) -> list[bool]:
    results = []
    for cache, mode in itertools.product([[], ["--fixed-cache"]], MODES):
        tokens, logits, stats = our_logits(setup, length, count, cache + mode)
        error = (logits - their_logits(exact, setup.prompt(length), tokens)).abs().max().item()
        greedy = tokens == logits.argmax(1).tolist()
        text = f"f32 on {stats['device']}: logits within {error:.1e}, tokens greedy: {greedy}"
        results += [report(error <= F32_TOLERANCE and greedy, text), check_memory(stats)]
    return results


def check_bf16(
    setup: Setup, exact: GPT2LMHeadModel, rounded: GPT2LMHeadModel, length: int, count: int
) -> list[bool]:
    """bf16 may stray from f32 twice as far as it does in transformers."""
    tokens, logits, _ = our_logits(setup, length, count, ["--type", "bf16"])
    wanted = their_logits(exact, setup.prompt(length), tokens)
    ours = (logits - wanted).abs().max().item()
    theirs = (their_logits(rounded, setup.prompt(length), tokens) - wanted).abs().max().item()
    # Without --logits, steps overlap the host, and that is the path which is timed.
    same = setup.run(length, count, ["--type", "bf16"])[0] == tokens
    return [
        report(ours <= 2 * theirs, f"bf16: logits within {ours:.3f}; transformers' {theirs:.3f}"),
        report(same, "  the same tokens without --logits"),
    ]


def their_rate(model: GPT2LMHeadModel, prompt: list[int], count: int) -> float:
    ids = torch.tensor([prompt], device=model.device)
    start = time.perf_counter()
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count).tolist()
    return (len(output[0]) - len(prompt)) / (time.perf_counter() - start)


def peak_bandwidth() -> float:
    """Bytes a second of the first GPU: two transfers for each tick of its memory clock."""
    cuda = ctypes.CDLL("libcuda.so.1")
    kilohertz, bits = ctypes.c_int(), ctypes.c_int()
    memory_clock_rate, global_memory_bus_width = 36, 37
    for value, attribute in (kilohertz, memory_clock_rate), (bits, global_memory_bus_width):
        if status := cuda.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0):
            sys.exit(f"cuDeviceGetAttribute gave error {status}")
    return 2 * kilohertz.value * 1e3 * bits.value / 8


def check_speed(
    setup: Setup, peers: dict[str, GPT2LMHeadModel], length: int, count: int
) -> list[bool]:
    """Both rates include the prompt. Only transformers is warm, and its faster attention counts."""
    prompt = setup.prompt(length)
    for model in peers.values():
        their_rate(model, prompt, count)
    runs = []
    rates: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(RUNS):
        runs.append(setup.run(length, count, ["--type", "bf16"])[1])
        for name, model in peers.items():
            rates[name].append(their_rate(model, prompt, count))
    ours = statistics.median(figure(stats, "overall") for stats in runs)
    theirs = {name: round(statistics.median(values), 1) for name, values in rates.items()}
    speedup = ours / max(theirs.values())
    text = f"bf16, {count} tokens after {length}: {ours} tokens/s, {speedup:.1f} times {theirs}"
    results = [*report_speed(setup, speedup >= LEAST_SPEEDUP, text), check_memory(runs[0])]
    rate = statistics.median(figure(stats, "decoding") for stats in runs)
    read = rate * figure(runs[0], "read per token")
    print(f"after the first token: {rate} tokens/s, which read {read / 1e9:.0f} GB/s")
    if setup.driver == "cuda":
        peak = peak_bandwidth()
        print(f"share of memory bandwidth: {read / peak:.1%} of {peak / 1e9:.0f} GB/s")
    return results


def check_graph_peer(
    setup: Setup,
    exact: GPT2LMHeadModel,
    models: dict[str, GPT2LMHeadModel],
    length: int,
    count: int,
) -> list[bool]:
    """Both rates leave out the prompt. The peer's last logits show that it did all of the work."""
    prompt = setup.prompt(length)
    peers = {name: GraphPeer(model, prompt, count) for name, model in models.items()}
    results = []
    for name, peer in peers.items():
        peer.rate()
        tokens = peer.tokens.tolist()
        wanted = their_logits(exact, prompt, tokens)
        usual = (their_logits(peer.model, prompt, tokens) - wanted).abs().max().item()
        error = (peer.logits.float().cpu() - wanted[-1]).abs().max().item()
        text = f"the {name} graph's last logits are within {error:.3f}; uncompiled, {usual:.3f}"
        results.append(report(error <= 2 * usual, text))
    our_rates = []
    rates: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(RUNS):
        our_rates.append(figure(setup.run(length, count, ["--type", "bf16"])[1], "decoding"))
        for name, peer in peers.items():
            rates[name].append(peer.rate())
    ours = statistics.median(our_rates)
    theirs = {name: round(statistics.median(values), 1) for name, values in rates.items()}
    speedup = ours / max(theirs.values())
    text = f"bf16 decoding: {ours} tokens/s, {speedup:.2f} times one compiled graph's {theirs}"
    return results + report_speed(setup, speedup > 1, text)


def main() -> int:
    parser = program.make_parser(__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="try this script on the emulator, with a tiny model"
    )
    parser.add_argument("--only", choices=["logits", "speed", "fair-peer"], help="run one part")
    arguments = parser.parse_args()
    if arguments.rehearse:
        driver, device, config = "emulator", "cpu", GPT2Config(n_embd=16, n_layer=2, n_head=2)
    elif torch.cuda.is_available():
        driver, device, config = "cuda", "cuda", GPT2Config()
    else:
        sys.exit("PyTorch sees no GPU")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")

    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(arguments.program, Path(folder), driver, device, config.vocab_size)
        save_random_model(config, setup.folder, device)
        exact = setup.load(torch.float32, "eager")
        peers = {name: setup.load(torch.bfloat16, name) for name in ("eager", "sdpa")}
        results = []
        if arguments.only in (None, "logits"):
            results += check_f32(setup, exact, 100, 200)
            results += check_bf16(setup, exact, peers["eager"], 825, 200)  # To the last position.
        if arguments.only in (None, "speed"):
            results += check_speed(setup, peers, 16, 128)
        if arguments.only in (None, "fair-peer"):
            results += check_graph_peer(setup, exact, peers, 16, 128)
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
