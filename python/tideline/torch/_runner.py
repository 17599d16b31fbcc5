"""Runs planned commands on tensors, on their device's current stream."""

import functools
import os
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from .. import allocator
from .._native import check, ffi, lib, output, struct
from ..device import Device
from ..queue import Queue

Operands = Sequence[torch.Tensor | None]

_lock = threading.RLock()  # Held to make a runner, and for all work on the emulator.
_runners: dict[tuple[int, int], Any] = {}  # By device and stream.


def plan(kind: str, operands: Sequence[str], **fields: object) -> Any:
    """A tl_python_plan. `operands` names the fields that get the addresses of a run, in order."""
    name = f"tl_{kind}"
    made = ffi.new("tl_python_plan *", {"kind": getattr(lib, f"TL_PYTHON_{kind.upper()}")})
    setattr(made.command, kind, struct(name, **fields)[0])
    made.places = [ffi.offsetof(name, operand) for operand in operands]
    made.operand_count = len(operands)
    return made


def check_inference(name: str, tensors: Operands) -> None:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                raise RuntimeError(
                    f"tideline.torch.{name} is for inference, but a tensor requires gradients; "
                    "call it under torch.no_grad() or torch.inference_mode()"
                )


@functools.cache
def _device(index: int) -> Device:
    return Device(index, driver="cuda")


def _make_runner(device: Device, stream: int) -> Any:
    create, wrapped = lib.tl_python_runner_create, ffi.cast("void *", stream)
    return output("tl_python_runner *", create, device._handle, wrapped)


def _add_runner(key: tuple[int, int]) -> Any:
    with _lock:
        if key not in _runners:
            _runners[key] = _make_runner(_device(key[0]), key[1])
        return _runners[key]


def forget_stream(stream: torch.cuda.Stream) -> None:
    """Call this before destroying the stream behind a torch.cuda.ExternalStream."""
    with _lock:
        runner = _runners.pop((stream.device_index, stream.cuda_stream), None)
    if runner:
        lib.tl_python_runner_release(runner)
    if allocator.is_enabled():
        allocator.forget_stream(stream)


def _refuse_devices(name: str, first: torch.Tensor, other: torch.Tensor) -> NoReturn:
    raise ValueError(f"{name}: the tensors are on {first.device} and on {other.device}")


def run(name: str, plans: Sequence[Any], tensors: Operands) -> None:
    """`tensors` has the operands of each plan in turn. The first is not None."""
    first: Any = tensors[0]
    if not first.is_cuda:
        _run_on_cpu(name, plans, tensors)
        return
    # These are quicker than torch.device objects and torch.cuda.current_stream().
    index = first.get_device()
    addresses = []
    for tensor in tensors:
        if tensor is None:
            addresses.append(0)
        elif tensor.get_device() == index:
            addresses.append(tensor.data_ptr())
        else:
            _refuse_devices(name, first, tensor)
    key = index, torch._C._cuda_getCurrentRawStream(index)
    runner = _runners.get(key) or _add_runner(key)
    check(lib.tl_python_run(runner, plans, len(plans), addresses))


def _run_on_cpu(name: str, plans: Sequence[Any], tensors: Operands) -> None:
    first: Any = tensors[0]
    for tensor in tensors:
        if tensor is not None and tensor.device != first.device:
            _refuse_devices(name, first, tensor)
    if not first.is_cpu or os.environ.get("TIDELINE_DRIVER") != "emulator":
        raise ValueError(
            f"{name}: the tensors are on {first.device}, and must be on a CUDA device, or with "
            "TIDELINE_DRIVER=emulator on the CPU"
        )
    with _lock:
        _run_emulated(plans, tensors, [0 if each is None else each.data_ptr() for each in tensors])


@functools.cache
def _emulator() -> tuple[Queue, Any]:
    queue = Device(driver="emulator").queue()
    return queue, _make_runner(queue.device, queue.stream)


def _spans(tensors: Operands) -> list[list[int]]:
    """The start and end of the memory that they reach. No two overlap."""
    merged: list[list[int]] = []
    present = (tensor for tensor in tensors if tensor is not None and tensor.numel())
    for tensor in sorted(present, key=torch.Tensor.data_ptr):
        start = tensor.data_ptr()
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
        if not merged or start >= merged[-1][1]:
            merged.append([start, start])
        merged[-1][1] = max(merged[-1][1], start + (last + 1) * tensor.element_size())
    return merged


def _run_emulated(plans: Sequence[Any], tensors: Operands, addresses: list[int]) -> None:
    """The emulator reaches imported host memory at the host's own addresses."""
    queue, runner = _emulator()
    device, imports = queue.device, []
    try:
        for start, end in _spans(tensors):
            place = {"pointer": ffi.cast("void *", start), "size": end - start}
            request = struct("tl_import", kind=lib.TL_MEMORY_IMPORTED_HOST, **place)
            imports.append(output("tl_buffer *", lib.tl_buffer_import, device._handle, request))
        check(lib.tl_python_run(runner, plans, len(plans), addresses))
    finally:
        # The tensors may go once this returns, so even Ctrl-C has to wait.
        with device.semaphore() as done:
            queue.submit(signals=[(done, 1)])
            lib.tl_semaphore_wait(done._handle, 1, 2**64 - 1)
        for buffer in imports:
            lib.tl_buffer_release(buffer)
