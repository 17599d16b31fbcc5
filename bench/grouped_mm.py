#!/usr/bin/env python3
"""Times an expert layer's two matmuls in Tideline, beside torch._grouped_mm in the same process.

Tideline's lists are recorded beforehand, with one matmul for each expert or, with --device-offsets,
one grouped matmul. Both sides work on the same tensors and the same stream, and both are checked.
"""

import argparse
import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, replace
from pathlib import Path

import torch

TURNS = 8
TURN_SECONDS = 0.08
CHECKED_ROWS = 16  # Of each expert.

TL_DRIVER_CUDA, TL_DRIVER_EMULATOR = 1, 2
TL_BF16, TL_ROW_MAJOR, TL_TRANSPOSED = 2, 0, 1
TL_MEMORY_IMPORTED_HOST, TL_MEMORY_IMPORTED_DEVICE = 3, 4


@dataclass
class Model:
    experts: int
    chosen: int
    hidden: int
    inner: int


MODELS = {"mixtral": Model(8, 2, 4096, 14336), "qwen3": Model(128, 8, 2048, 768)}


def struct(**fields: type) -> type[ctypes.Structure]:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


DeviceOptions = struct(struct_size=c_size_t, driver=c_int, ordinal=c_uint32, defaults=c_uint64 * 6)
Import = struct(
    struct_size=c_size_t,
    kind=c_int,
    usage=c_uint32,
    flags=c_uint64,
    pointer=c_void_p,
    size=c_uint64,
    release=c_void_p * 2,
)
Matrix = struct(
    buffer=c_void_p, offset=c_uint64, ld=c_uint64, stride=c_uint64, type=c_int, layout=c_int
)
RowGroups = struct(buffer=c_void_p, offset=c_uint64, count=c_uint64, bias_stride=c_uint64)
Matmul = struct(
    struct_size=c_size_t,
    sizes=c_uint64 * 4,  # m, n, k and batch.
    alpha=c_float,
    beta=c_float,
    a=Matrix,
    b=Matrix,
    c=Matrix,
    epilogue=c_uint64 * 6,
    groups=RowGroups,
)
Submission = struct(
    struct_size=c_size_t, label=c_void_p, waits=c_uint64 * 2, list=c_void_p, signals=c_uint64 * 2
)


def sized(kind: type[ctypes.Structure], /, **fields: object) -> object:
    return byref(kind(struct_size=ctypes.sizeof(kind), **fields))


@dataclass
class Grouped:
    """a[rows, k] by weights[expert, n, k]. Expert i has the rows before ends[i]."""

    a: torch.Tensor
    weights: torch.Tensor
    ends: torch.Tensor

    def spans(self) -> list[tuple[int, int]]:
        ends = self.ends.tolist()
        return list(zip([0, *ends], ends))

    def run_in_torch(self) -> torch.Tensor:
        return torch._grouped_mm(self.a, self.weights.transpose(1, 2), offs=self.ends)

    def matches(self, c: torch.Tensor) -> bool:
        """Allows one rounding to bf16, and a little for the order of the f32 sums."""
        correct = bool(c.isfinite().all())
        for weights, (start, end) in zip(self.weights, self.spans()):
            if start < end:
                rows = torch.linspace(start, end - 1, CHECKED_ROWS, device=c.device).long()
                wanted = self.a[rows].float() @ weights.float().T
                correct &= torch.allclose(c[rows].float(), wanted, rtol=2**-8, atol=2e-3)
        return correct


class Tideline:
    """A device and a queue. On a GPU the queue is PyTorch's current stream."""

    def __init__(self, library: str, on_gpu: bool) -> None:
        self.library, self.on_gpu = ctypes.CDLL(library), on_gpu
        self.library.tl_last_error.restype = ctypes.c_char_p
        driver = TL_DRIVER_CUDA if on_gpu else TL_DRIVER_EMULATOR
        self.device = self.create("tl_device_open", sized(DeviceOptions, driver=driver))
        if on_gpu:
            stream = c_void_p(torch.cuda.current_stream().cuda_stream)
            self.queue = self.create("tl_queue_wrap", self.device, stream, None)
        else:
            self.queue = self.create("tl_queue_create", self.device, None)

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.library, name)(*arguments):
            sys.exit(self.library.tl_last_error().decode())

    def create(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def record(self, work: Grouped, c: torch.Tensor, device_offsets: bool) -> c_void_p:
        """The list holds the only references to its imports."""
        kind = TL_MEMORY_IMPORTED_DEVICE if self.on_gpu else TL_MEMORY_IMPORTED_HOST
        buffers = [
            self.create(
                "tl_buffer_import",
                self.device,
                sized(Import, kind=kind, pointer=tensor.data_ptr(), size=tensor.nbytes),
            )
            for tensor in (work.a, work.weights, c, work.ends)
        ]
        commands = self.create("tl_list_create", self.device)
        experts, n, k = work.weights.shape
        size = c.element_size()
        groups = RowGroups(buffers[3], 0, experts) if device_offsets else RowGroups()
        for expert, (start, end) in enumerate([(0, len(c))] if device_offsets else work.spans()):
            matmul = sized(
                Matmul,
                sizes=(end - start, n, k, 1),
                alpha=1,
                a=Matrix(buffers[0], start * k * size, 0, 0, TL_BF16, TL_ROW_MAJOR),
                b=Matrix(buffers[1], expert * n * k * size, 0, n * k, TL_BF16, TL_TRANSPOSED),
                c=Matrix(buffers[2], start * n * size, 0, 0, TL_BF16, TL_ROW_MAJOR),
                groups=groups,
            )
            self.call("tl_list_matmul", commands, matmul)
        for buffer in buffers:
            self.library.tl_buffer_release(buffer)
        return commands

    def submit(self, commands: c_void_p) -> None:
        self.call("tl_queue_submit", self.queue, sized(Submission, list=commands))

    def finish(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()
        self.call("tl_queue_finish", self.queue, c_uint64(-1))


def make_work(model: Model, tokens: int, device: str) -> list[Grouped]:
    """Routes by noise for each token and half as much for each expert, so loads are uneven."""
    torch.manual_seed(0)
    scores = torch.randn(tokens, model.experts) + torch.randn(model.experts) / 2
    counts = scores.topk(model.chosen).indices.flatten().bincount(minlength=model.experts)
    rows = tokens * model.chosen
    ends = counts.cumsum(0).to(device, torch.int32)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=device)

    return [
        Grouped(normal(rows, k), normal(model.experts, n, k).mul_(k**-0.5), ends.clone())
        for n, k in ((2 * model.inner, model.hidden), (model.hidden, model.inner))
    ]


def time_in_turns(sides: Sequence[Callable[[], object]], finish: Callable[[], None]) -> list[float]:
    """The median microseconds of each side, over turns in the order ABBA."""

    def turn(side: Callable[[], object], iterations: int) -> float:
        start = time.perf_counter()
        for _ in range(iterations):
            side()
        finish()
        return (time.perf_counter() - start) / iterations

    iterations = max(1, round(TURN_SECONDS / min(turn(side, 3) for side in sides)))
    samples: list[list[float]] = [[] for _ in sides]
    for index in range(TURNS):
        for side, times in list(zip(sides, samples))[:: -1 if index % 2 else 1]:
            times.append(turn(side, iterations))
    return [statistics.median(times) * 1e6 for times in samples]


def measure(tideline: Tideline, name: str, work: list[Grouped], device_offsets: bool) -> bool:
    outputs = [part.a.new_full((len(part.a), part.weights.shape[1]), torch.nan) for part in work]
    lists = [tideline.record(part, c, device_offsets) for part, c in zip(work, outputs)]

    def run_ours() -> None:
        for commands in lists:
            tideline.submit(commands)

    sides = [run_ours, lambda: [part.run_in_torch() for part in work]]
    ours, peer = time_in_turns(sides, tideline.finish)
    correct = all(
        part.matches(c) and part.matches(part.run_in_torch()) for part, c in zip(work, outputs)
    )
    for commands in lists:
        tideline.library.tl_list_release(commands)
    flops = sum(2 * c.numel() * part.a.shape[1] for part, c in zip(work, outputs))
    row = {
        "case": name,
        "device": torch.cuda.get_device_name() if tideline.on_gpu else "emulator",
        "unit": "us",
        "ours": round(ours, 1),
        "peer": round(peer, 1),
        "peer_name": "torch._grouped_mm",
        "ratio": round(peer / ours, 3),
        "correct": correct,
        "throughput": round(flops / ours / 1e3),
        "throughput_unit": "GFLOP/s",
    }
    print(json.dumps(row), flush=True)
    return correct


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    installed = Path(__file__).absolute().parent / "../../../lib/libtideline.so.0"
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--library", type=Path, default=installed, help="libtideline.so.0")
    parser.add_argument("--model", nargs="+", choices=MODELS, default=["mixtral"])
    parser.add_argument("--tokens", nargs="+", type=positive, default=[4096])
    parser.add_argument("--device-offsets", action="store_true", help="read the rows on the device")
    parser.add_argument(
        "--rehearse", action="store_true", help="try this script on the emulator, with tiny layers"
    )
    arguments = parser.parse_args()
    if not arguments.library.is_file():
        parser.error(f"there is no {arguments.library}; give the package's with --library")
    if not arguments.rehearse and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    tideline = Tideline(str(arguments.library.resolve()), not arguments.rehearse)
    correct = True
    for name in arguments.model:
        model = replace(MODELS[name], hidden=32, inner=48) if arguments.rehearse else MODELS[name]
        for tokens in arguments.tokens:
            work = make_work(model, tokens, "cuda" if tideline.on_gpu else "cpu")
            correct &= measure(tideline, f"{name}_t{tokens}", work, arguments.device_offsets)
    tideline.library.tl_queue_release(tideline.queue)
    tideline.library.tl_device_close(tideline.device)
    return 0 if correct else 1


if __name__ == "__main__":
    sys.exit(main())
