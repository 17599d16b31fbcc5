"""Compares Tideline's allocator with PyTorch's own on a GPU, and checks its edges.

The allocator belongs to a process, and two processes can differ by more than two allocators do. So
every timed run has a process of its own, which holds about 2.5 GiB of the GPU until the end. A shared
host's speed drifts by more still, so the runs take turns token by token.
It needs torch and transformers, downloads nothing, and exits with 1 if a check fails.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

MIB = 1 << 20
MOST_SLOWDOWN = 1.03
REPLY_SECONDS = 300
WARM_UPS = 3
SPIN_CYCLES = 200_000_000  # About a tenth of a second.


class Stopwatch:
    """A streamer for generate. With a pipe, it stops after each token until the parent replies."""

    def __init__(self, pipe: Connection | None, synchronize: Callable[[], None]) -> None:
        self.pipe = pipe
        self.synchronize = synchronize
        self.seconds = 0.0
        self.start = time.perf_counter()

    def put(self, _tokens: object) -> None:
        self.seconds = self.read()
        if self.pipe:
            self.pipe.send(None)
            self.pipe.recv()
        self.start = time.perf_counter()

    def end(self) -> None:
        pass

    def read(self) -> float:
        self.synchronize()
        return self.seconds + time.perf_counter() - self.start


class Bench:
    """What a worker does. The parent calls these methods by name."""

    def __init__(self, pipe: Connection, ours: bool, library: str | None) -> None:
        import tideline_torch
        import torch

        self.pipe = pipe
        self.torch = torch
        if ours:
            tideline_torch.enable(library=library)

    def load(self) -> str:
        import transformers

        torch = self.torch
        config = transformers.LlamaConfig(
            hidden_size=2048,
            intermediate_size=5632,
            num_hidden_layers=12,
            num_attention_heads=16,
            num_key_value_heads=4,
        )
        # With cuDNN's attention, even PyTorch's own allocator gives other tokens on each run.
        torch.backends.cuda.enable_cudnn_sdp(False)
        torch.manual_seed(0)
        with torch.device("cuda"):
            self.model = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.bfloat16
            ).eval()
            self.prompt = torch.randint(config.vocab_size, (8, 512))
        return (
            f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers "
            f"{transformers.__version__}; Llama with {self.model.num_parameters() / 1e6:.0f}M "
            f"random bf16 weights, prompts of {tuple(self.prompt.shape)}"
        )

    def pin(self, core: int) -> None:
        os.sched_setaffinity(0, {core})

    def generate(self, tokens: int, in_turns: bool = False) -> tuple[float, list[list[int]]]:
        self.torch.cuda.synchronize()
        stopwatch = Stopwatch(self.pipe if in_turns else None, self.torch.cuda.synchronize)
        output = self.model.generate(
            self.prompt,
            attention_mask=self.torch.ones_like(self.prompt),
            do_sample=False,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            pad_token_id=0,
            streamer=stopwatch,
        )
        return stopwatch.read(), output[:, -tokens:].tolist()

    def peaks(self) -> tuple[int, int]:
        return self.torch.cuda.max_memory_allocated(), self.torch.cuda.max_memory_reserved()

    def pair_seconds(self) -> float:
        """One torch.empty and its free, Python included."""
        empty, device, count = self.torch.empty, self.torch.device("cuda"), 50_000
        start = time.perf_counter()
        for _ in range(count):
            empty(1024, device=device)
        return (time.perf_counter() - start) / count

    def train(self) -> list[float]:
        """The losses of a few steps. Autograd allocates and frees on a thread of its own."""
        torch, nn = self.torch, self.torch.nn
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 30 * 30, 10)]
        model, images = nn.Sequential(*layers).cuda(), torch.randn(32, 3, 32, 32).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
        losses = []
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            for _ in range(5):
                optimizer.zero_grad()
                loss = model(images).square().mean()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
        return losses

    def corrupted(self, record: bool) -> bool:
        """Frees a tensor that a slow stream has yet to read, and overwrites whatever comes next."""
        torch = self.torch
        side = torch.cuda.Stream()
        copy = torch.zeros(MIB, device="cuda")
        source = torch.ones(MIB, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            if record:
                source[5:].record_stream(side)  # Before the work: what counts is the free.
            torch.cuda._sleep(SPIN_CYCLES)
            copy.copy_(source)
        del source
        others = [torch.full((MIB,), 2.0, device="cuda") for _ in range(64)]
        torch.cuda.synchronize()
        del others
        return not bool((copy == 1).all())

    def refusal(self, name: str) -> str:
        """The exception that a request raises, or "accepted"."""
        torch = self.torch
        x = torch.ones(4, device="cuda")

        def exhaust() -> None:
            torch.empty(2 * torch.cuda.mem_get_info()[1], dtype=torch.uint8, device="cuda")

        def search_convolutions() -> None:
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                torch.conv2d(x.new_ones(2, 8, 16, 16), x.new_ones(8, 8, 3, 3))

        def use_private_pool() -> None:
            with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
                _ = x + 1

        def capture() -> None:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                x.add_(1)
                _ = x + 1

        requests: dict[str, Callable[[], object]] = {
            "out of memory": exhaust,
            "graph capture": capture,
            "memory fraction": lambda: torch.cuda.set_per_process_memory_fraction(1.0),
            "snapshot": torch.cuda.memory_snapshot,
            "reset of peaks": torch.cuda.reset_peak_memory_stats,
            "cudnn.benchmark": search_convolutions,
            "MemPool": use_private_pool,
            "IPC": lambda: x.untyped_storage()._share_cuda_(),
        }
        try:
            requests[name]()
        except RuntimeError as error:
            return f"{type(error).__name__}: {str(error).splitlines()[0]}"
        return "accepted"

    def replays_static_graph(self) -> bool:
        """A capture that allocates nothing works, even if a tensor is freed meanwhile."""
        torch = self.torch
        x, graph, stream = (
            torch.zeros(4, device="cuda"),
            torch.cuda.CUDAGraph(),
            torch.cuda.Stream(),
        )
        with torch.cuda.stream(stream):
            doomed = torch.empty(MIB, device="cuda")
        with torch.cuda.graph(graph, stream=stream):
            del doomed
            x.add_(1)
        graph.replay()
        graph.replay()
        return x.tolist() == [2] * 4 and torch.empty(0, device="cuda").data_ptr() == 0

    def child_frees(self) -> bool:
        tensor = self.torch.ones(MIB, device="cuda")
        child = os.fork()
        if child == 0:
            del tensor
            os._exit(0)
        return os.waitpid(child, 0)[1] == 0 and tensor.sum().item() == MIB

    def emptied_bytes(self) -> int:
        """What empty_cache gives back after a tensor of 1,024 MiB has been freed."""
        self.torch.empty(1024 * MIB, dtype=self.torch.uint8, device="cuda")
        before = self.torch.cuda.memory_reserved("cuda:0")
        self.torch.cuda.empty_cache()
        return int(before - self.torch.cuda.memory_reserved())


def serve(pipe: Connection, ours: bool, library: str | None) -> None:
    bench = Bench(pipe, ours, library)
    with contextlib.suppress(EOFError):
        while True:
            name, *arguments = pipe.recv()
            pipe.send(getattr(bench, name)(*arguments))


class Worker:
    # Forked from one server, all have their code at the same addresses and import it only once.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["transformers.models.llama.modeling_llama"])

    def __init__(self, name: str, ours: bool, library: str | None) -> None:
        context = self.context
        self.name = name
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, ours, library), daemon=True)
        self.process.start()
        theirs.close()

    def reply(self) -> Any:
        try:
            if self.pipe.poll(REPLY_SECONDS):
                return self.pipe.recv()
        except (EOFError, ConnectionError):
            sys.exit(f"the worker for {self.name} has failed")
        sys.exit(f"the worker for {self.name} did not reply in {REPLY_SECONDS} s")

    def call(self, *request: object) -> Any:
        self.pipe.send(request)
        return self.reply()


def check(passed: bool, what: str) -> bool:
    print("passed" if passed else "FAILED", what, flush=True)
    return passed


def call_all(workers: list[Worker], *request: object) -> list[Any]:
    for worker in workers:
        worker.pipe.send(request)
    return [worker.reply() for worker in workers]


def warm_up(workers: list[Worker], tokens: int) -> None:
    print(call_all(workers, "load")[0], f"and {tokens} new tokens", flush=True)
    for _ in range(WARM_UPS):
        call_all(workers, "generate", tokens)
    # Generation is bound by one host thread, and cores differ by more than allocators do.
    call_all(workers, "pin", max(os.sched_getaffinity(0)))


def generate_in_turns(workers: list[Worker], tokens: int) -> list[Any]:
    """All generate as many tokens, so all end in the same round."""
    replies = [worker.call("generate", tokens, True) for worker in workers]
    while replies[0] is None:
        replies = [worker.call() for worker in workers]
    return replies


def compare(theirs: list[Worker], ours: list[Worker], tokens: int) -> tuple[list[bool], Any]:
    """Gives the verdicts, and the tokens that PyTorch's own allocator generated."""
    order = [worker for pair in zip(theirs, ours) for worker in pair]
    seconds, outputs = {}, {}
    for worker, reply in zip(order, generate_in_turns(order, tokens)):
        seconds[worker], outputs[worker] = reply
    expected = outputs[theirs[0]]
    distinct = len({token for row in expected for token in row})
    verdicts, medians = [], []
    for side in theirs, ours:
        name = side[0].name
        medians.append(statistics.median(seconds[worker] for worker in side))
        live, reserved = max(call_all(side, "peaks"))
        pair_seconds = min(worker.call("pair_seconds") for worker in side[:3])
        print(
            f"{name:8} median {medians[-1] * 1e3:.1f} ms of",
            *(f"{seconds[worker] * 1e3:.0f}" for worker in side),
            f"| peak live {live / MIB:.0f} MiB, reserved {reserved / MIB:.0f} MiB",
            f"| torch.empty and its free {pair_seconds * 1e6:.2f} us",
        )
        same = sum(outputs[worker] == expected for worker in side)
        what = f"{same} of {name}'s {len(side)} runs give the same tokens ({distinct} distinct)"
        verdicts.append(check(same == len(side), what))
    ratio = medians[1] / medians[0]
    what = f"{ratio:.3f} of PyTorch's time; at most {MOST_SLOWDOWN}"
    return [*verdicts, check(ratio <= MOST_SLOWDOWN, what)], expected


def check_edges(ours: Worker) -> list[bool]:
    # A kernel's first launch loads it, which waits for the slow stream and would hide the race.
    ours.call("corrupted", True)
    verdicts = [
        check(ours.call("corrupted", False), "without record_stream, the race corrupts a tensor"),
        check(not ours.call("corrupted", True), "with record_stream, it does not"),
        check(ours.call("replays_static_graph"), "a capture with a free and no alloc replays"),
        check(ours.call("child_frees"), "a forked child can drop a tensor"),
    ]
    for name, expected in {
        "out of memory": "OutOfMemoryError: CUDA out of memory. Tideline",
        "graph capture": "accepted",
        "memory fraction": "accepted",
        "snapshot": "does not yet support",
        "reset of peaks": "accepted",
        "IPC": "does not yet support",
        "cudnn.benchmark": "does not yet support",
        "MemPool": "does not yet support",
    }.items():
        outcome = ours.call("refusal", name)
        verdicts.append(check(expected in outcome, f"{name} -> {outcome}"))
    emptied = ours.call("emptied_bytes") // MIB
    return [*verdicts, check(emptied >= 1024, f"empty_cache gives back {emptied} MiB")]


def exits_cleanly(library: str | None) -> bool:
    """A worker is no use for this, as it ends without running exit handlers."""
    program = (
        f"import tideline_torch, torch; tideline_torch.enable(library={library!r}); "
        "x = torch.ones(4, device='cuda')"
    )
    command = [sys.executable, "-c", program]
    return subprocess.run(command, timeout=REPLY_SECONDS, check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="the path of libtideline_torch.so")
    parser.add_argument("--runs", type=int, default=7, help="timed runs of each side (7)")
    parser.add_argument("--tokens", type=int, default=64, help="new tokens in a run (64)")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.tokens < 1:
        parser.error("--runs and --tokens must be at least 1")

    # Otherwise an import that asks whether there is a GPU would keep forked processes from using it.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    native = [Worker("PyTorch", False, None) for _ in range(arguments.runs)]
    plugged = [Worker("Tideline", True, arguments.library) for _ in range(arguments.runs)]
    warm_up(native + plugged, arguments.tokens)
    verdicts, expected = compare(native, plugged, arguments.tokens)
    ours = plugged[0]
    losses = call_all([native[0], ours], "train")
    verdicts.append(check(losses[0] == losses[1], "the same losses in training"))
    verdicts += check_edges(ours)
    after = ours.call("generate", arguments.tokens)[1]
    verdicts.append(check(after == expected, "the same tokens after the refusals"))
    verdicts.append(check(exits_cleanly(arguments.library), "a clean exit with a live tensor"))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
