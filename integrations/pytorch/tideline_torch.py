"""Makes PyTorch allocate its CUDA tensors from Tideline.

import tideline_torch
tideline_torch.enable()  # before anything uses CUDA
"""

from __future__ import annotations

import ctypes
import dataclasses
import os
from pathlib import Path

import torch

# In the package, this file is in lib/python/.
_LIBRARY = Path(__file__).resolve().parent.parent / "libtideline_torch.so"
_DRIVER_CUDA = 1  # TL_DRIVER_CUDA: PyTorch's kernels cannot use the emulator's memory.
_NO_POOLS = 2  # TL_DEVICE_NO_POOLS

_library: ctypes.CDLL | None = None


@dataclasses.dataclass(frozen=True)
class Stats:
    """A device's tl_pool_stats: live + pending + cached = slab <= reserved."""

    live_bytes: int
    pending_bytes: int
    cached_bytes: int
    slab_bytes: int
    reserved_bytes: int
    budget_bytes: int
    peak_live_bytes: int
    peak_pending_bytes: int
    peak_cached_bytes: int
    peak_slab_bytes: int
    peak_reserved_bytes: int


def _check(library: ctypes.CDLL, status: int) -> None:
    if status != 0:
        raise RuntimeError(library.tl_torch_last_error().decode(errors="replace"))


def _enabled() -> ctypes.CDLL:
    if _library is None:
        raise RuntimeError("call tideline_torch.enable() first")
    return _library


def _memory_stats(device: torch.device | str | int | None = None) -> dict[str, object]:
    """What torch.cuda.memory_allocated, memory_reserved and their max_ forms read."""
    if not torch.cuda.is_initialized():
        return {}
    now = stats(torch.device(device).index if isinstance(device, (str, torch.device)) else device)
    return {
        "allocated_bytes": {"all": {"current": now.live_bytes, "peak": now.peak_live_bytes}},
        "reserved_bytes": {"all": {"current": now.reserved_bytes, "peak": now.peak_reserved_bytes}},
    }


def enable(
    *,
    budget_bytes: float | None = None,
    several_gpus: bool = False,
    library: str | os.PathLike[str] | None = None,
) -> None:
    """Replaces PyTorch's CUDA allocator for the rest of the process.

    budget_bytes bounds each GPU's pool. several_gpus lets one process use more than one GPU, by
    taking memory from cuMemAlloc, which peers can reach. library is libtideline_torch.so's path.
    """
    global _library
    if _library is not None:
        raise RuntimeError("Tideline's allocator is already enabled")
    if torch.version.cuda is None:
        raise RuntimeError("this PyTorch was built without CUDA")
    if torch.cuda.is_initialized():
        raise RuntimeError("call tideline_torch.enable() before anything uses CUDA")
    if budget_bytes is not None and not 1 <= budget_bytes < 2**64:
        raise ValueError(f"budget_bytes is {budget_bytes}, and must be from 1 to 2**64 - 1")

    path = os.path.abspath(library or _LIBRARY)  # dlopen would search elsewhere for a bare name.
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist; pass its path as enable(library=...)")
    loaded = ctypes.CDLL(path)
    loaded.tl_torch_last_error.restype = ctypes.c_char_p
    loaded.tl_torch_configure.argtypes = [ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64]
    loaded.tl_torch_forget_stream.argtypes = [ctypes.c_int, ctypes.c_void_p]
    flags = _NO_POOLS if several_gpus else 0
    _check(loaded, loaded.tl_torch_configure(_DRIVER_CUDA, flags, int(budget_bytes or 0)))

    def address(name: str) -> int | None:
        return ctypes.cast(loaded[name], ctypes.c_void_p).value

    allocator = torch.cuda.memory.CUDAPluggableAllocator(path, "tl_torch_alloc", "tl_torch_free")
    hooks = allocator.allocator()
    hooks.set_record_stream_fn(address("tl_torch_record_stream"))
    hooks.set_reset_fn(address("tl_torch_empty_cache"))
    hooks.set_memory_fraction_fn(address("tl_torch_set_memory_fraction"))
    torch.cuda.memory.change_current_allocator(allocator)
    _library = loaded
    # There is no hook for these figures, and transformers reads them to load a model onto a GPU.
    torch.cuda.memory.memory_stats_as_nested_dict = _memory_stats
    torch.cuda.memory_stats_as_nested_dict = _memory_stats


def stats(device: int | None = None) -> Stats:
    """The accounts of a GPU, by default the current one."""
    library = _enabled()
    # The struct is its own size, and then the fields.
    words = (ctypes.c_uint64 * (1 + len(dataclasses.fields(Stats))))()
    words[0] = ctypes.sizeof(words)
    index = torch.cuda.current_device() if device is None else device
    _check(library, library.tl_torch_get_stats(index, words))
    return Stats(*words[1:])


def forget_stream(stream: torch.cuda.Stream) -> None:
    """Call this before destroying the stream behind a torch.cuda.ExternalStream."""
    library = _enabled()
    _check(library, library.tl_torch_forget_stream(stream.device_index, stream.cuda_stream))
