"""Makes PyTorch allocate its CUDA tensors from Tideline.

tideline_torch.enable()  # before anything uses CUDA

In the wheel this file is also tideline.allocator. In the C package it stands alone, so it needs
only ctypes.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import os
import weakref
from pathlib import Path
from typing import Any

import torch

# In the C package, this file is in lib/python/.
_FOLDER = Path(__file__).parent / "_lib" if __package__ else Path(__file__).resolve().parent.parent
_DRIVER_CUDA = 1  # TL_DRIVER_CUDA: PyTorch's kernels cannot use the emulator's memory.
_NO_POOLS = 2  # TL_DEVICE_NO_POOLS
_SLEEP_KEEP, _SLEEP_DISCARD = 1, 2
_OUT_OF_MEMORY = 4

_HOOKS = {
    "set_record_stream_fn": "tl_torch_record_stream",
    "set_reset_fn": "tl_torch_empty_cache",
    "set_memory_fraction_fn": "tl_torch_set_memory_fraction",
    "set_begin_allocate_to_pool": "tl_torch_begin_graph_pool",
    "set_end_allocate_to_pool_fn": "tl_torch_end_graph_pool",
    "set_release_pool": "tl_torch_release_graph_pool",
}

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


_open = functools.cache(ctypes.CDLL)


def _load(library: str | os.PathLike[str] | None) -> tuple[str, ctypes.CDLL]:
    # dlopen would search elsewhere for a bare name.
    path = os.path.abspath(library or _FOLDER / "libtideline_torch.so")
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist; pass its path as library=...")
    loaded = _open(path)
    loaded.tl_torch_last_error.restype = ctypes.c_char_p
    loaded.tl_torch_configure.argtypes = [ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64]
    loaded.tl_torch_forget_stream.argtypes = [ctypes.c_int, ctypes.c_void_p]
    return path, loaded


def _check(library: ctypes.CDLL, status: int) -> None:
    if status != 0:
        kind = torch.cuda.OutOfMemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(library.tl_torch_last_error().decode(errors="replace"))


def _read_stats(library: ctypes.CDLL, function: Any, index: int) -> Stats:
    # The struct is its own size, and then the fields.
    words = (ctypes.c_uint64 * (1 + len(dataclasses.fields(Stats))))()
    words[0] = ctypes.sizeof(words)
    _check(library, function(index, words))
    return Stats(*words[1:])


def _require_cuda() -> None:
    if torch.version.cuda is None:
        raise RuntimeError("this PyTorch was built without CUDA")


def is_enabled() -> bool:
    return _library is not None


def _enabled() -> ctypes.CDLL:
    if _library is None:
        raise RuntimeError("call tideline_torch.enable() first")
    return _library


def _index(device: torch.device | str | int | None) -> int:
    index = torch.device(device).index if isinstance(device, (str, torch.device)) else device
    return int(torch.cuda.current_device() if index is None else index)


def _memory_stats(index: int) -> dict[str, object]:
    """What torch.cuda.memory_allocated, memory_reserved and their max_ forms read."""
    now = stats(index)
    return {
        "allocated_bytes": {"all": {"current": now.live_bytes, "peak": now.peak_live_bytes}},
        "reserved_bytes": {"all": {"current": now.reserved_bytes, "peak": now.peak_reserved_bytes}},
    }


def _reset_peaks(index: int) -> None:
    _check(_enabled(), _enabled().tl_torch_reset_peaks(index))


def _memory_summary(
    device: torch.device | str | int | None = None, abbreviated: bool = False
) -> str:
    index = _index(device)
    now = dataclasses.asdict(stats(index))
    lines = [f"{f'Tideline memory summary, GPU {index}':36}{'current':>14}{'peak':>14}"]
    for title, name in {
        "Allocated memory": "live_bytes",
        "Freed, and awaiting other streams": "pending_bytes",
        "Cached": "cached_bytes",
        "GPU reserved memory": "reserved_bytes",
    }.items():
        current, peak = now[name] / 2**20, now[f"peak_{name}"] / 2**20
        lines.append(f"{title:36}{current:10.1f} MiB{peak:10.1f} MiB")
    if now["budget_bytes"]:
        lines.append(f"{'Limit':36}{now['budget_bytes'] / 2**20:10.1f} MiB")
    return "\n".join(lines) + "\n"


def _replace_statistics() -> None:
    """PyTorch has no hooks for these, and transformers reads them to load a model onto a GPU."""
    for name, function in {
        "_cuda_memoryStats": _memory_stats,
        "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
        "_accelerator_emptyCache": torch.cuda.empty_cache,
        "_accelerator_getDeviceStats": _memory_stats,
        "_cuda_resetPeakMemoryStats": _reset_peaks,
        "_accelerator_resetPeakStats": _reset_peaks,
    }.items():
        setattr(torch._C, name, function)
    torch.cuda.memory_summary = torch.cuda.memory.memory_summary = _memory_summary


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
    _require_cuda()
    if torch.cuda.is_initialized():
        raise RuntimeError("call tideline_torch.enable() before anything uses CUDA")
    if budget_bytes is not None and not 1 <= budget_bytes < 2**64:
        raise ValueError(f"budget_bytes is {budget_bytes}, and must be from 1 to 2**64 - 1")

    path, loaded = _load(library)
    flags = _NO_POOLS if several_gpus else 0
    _check(loaded, loaded.tl_torch_configure(_DRIVER_CUDA, flags, int(budget_bytes or 0)))
    allocator = torch.cuda.memory.CUDAPluggableAllocator(path, "tl_torch_alloc", "tl_torch_free")
    for setter, name in _HOOKS.items():
        getattr(allocator.allocator(), setter)(ctypes.cast(loaded[name], ctypes.c_void_p).value)
    torch.cuda.memory.change_current_allocator(allocator)
    _library = loaded
    _replace_statistics()


def stats(device: int | None = None) -> Stats:
    """The accounts of a GPU, by default the current one."""
    library = _enabled()
    return _read_stats(library, library.tl_torch_get_stats, _index(device))


def forget_stream(stream: torch.cuda.Stream) -> None:
    """Call this before destroying the stream behind a torch.cuda.ExternalStream."""
    library = _enabled()
    _check(library, library.tl_torch_forget_stream(stream.device_index, stream.cuda_stream))


@functools.cache
def _mem_pool_hooks(path: str, index: int) -> Any:
    """PyTorch calls an allocator after its pool has gone, so each is kept for good."""
    names = f"tl_torch_mem_pool_alloc_{index}", "tl_torch_mem_pool_free"
    return torch.cuda.memory.CUDAPluggableAllocator(path, *names).allocator()


class MemPool(torch.cuda.MemPool):
    """An elastic pool on the current GPU, for torch.cuda.use_mem_pool, that can sleep.

    It works under PyTorch's own allocator, and so not after `enable`.
    """

    def __init__(self, *, library: str | os.PathLike[str] | None = None) -> None:
        _require_cuda()
        if is_enabled():
            raise RuntimeError("a MemPool needs PyTorch's own allocator, but enable() was called")
        path, self._library = _load(library)
        self._device, index = torch.cuda.current_device(), ctypes.c_int()
        opened = self._library.tl_torch_mem_pool_open(
            _DRIVER_CUDA, self._device, ctypes.byref(index)
        )
        _check(self._library, opened)
        self._index = index.value
        closer = weakref.finalize(self, self._library.tl_torch_mem_pool_close, index.value)
        closer.atexit = False  # type: ignore[misc]
        super().__init__(_mem_pool_hooks(path, index.value))

    def sleep(self, *, keep: bool = True) -> None:
        """Waits for the GPU, and gives the memory back. `keep` saves the contents on the host.

        Its tensors keep their addresses, and must not be used, nor new ones made, before `wake`.
        """
        torch.cuda.synchronize(self._device)
        mode = _SLEEP_KEEP if keep else _SLEEP_DISCARD
        _check(self._library, self._library.tl_torch_mem_pool_sleep(self._index, mode))

    def wake(self) -> None:
        """Gives every tensor its memory again, so that graphs that name them can replay."""
        _check(self._library, self._library.tl_torch_mem_pool_wake(self._index))

    def stats(self) -> Stats:
        """The accounts of its segments."""
        return _read_stats(self._library, self._library.tl_torch_mem_pool_get_stats, self._index)
