"""load.py PREFIX VERSION: uses the installed libraries from Python, on the emulator."""

import ctypes
import importlib
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from unittest import TestCase, mock

FOREVER = c_uint64(2**64 - 1)
DRIVER_EMULATOR = 2
MIB = 1 << 20

expect = TestCase()


class Submission(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("label", c_char_p),
        ("waits", c_void_p),
        ("wait_count", c_size_t),
        ("list", c_void_p),
        ("signals", c_void_p),
        ("signal_count", c_size_t),
    )


def address(function: Callable[..., object]) -> int | None:
    return ctypes.cast(function, c_void_p).value  # type: ignore[arg-type]


def check_library(tl: ctypes.CDLL, version: str) -> c_void_p:
    """Returns a stream that lives until the process ends."""
    tl.tl_version_string.restype = tl.tl_last_error.restype = c_char_p
    expect.assertEqual(tl.tl_version_string().decode(), version)
    expect.assertEqual(address(tl.malloc), address(ctypes.CDLL("libc.so.6").malloc))

    def call(name: str, *arguments: object) -> None:
        expect.assertEqual(tl[name](*arguments), 0, tl.tl_last_error())

    device, queue, commands, buffer = (c_void_p() for _ in range(4))
    sent = bytes(range(256)) * 16
    received, size = ctypes.create_string_buffer(len(sent)), c_uint64(len(sent))
    call("tl_device_open", None, byref(device))
    call("tl_queue_create", device, None, byref(queue))
    call("tl_list_create", device, byref(commands))
    call("tl_list_alloc", commands, None, size, byref(buffer))
    call("tl_list_upload", commands, buffer, c_uint64(0), sent, size)
    call("tl_list_download", commands, received, buffer, c_uint64(0), size)
    call("tl_queue_submit", queue, byref(Submission(ctypes.sizeof(Submission), list=commands)))
    call("tl_queue_finish", queue, FOREVER)
    expect.assertEqual(received.raw, sent)
    tl.tl_buffer_release(buffer)
    tl.tl_list_release(commands)
    tl.tl_queue_native_stream.restype = c_void_p
    return c_void_p(tl.tl_queue_native_stream(queue))


def check_torch_module(lib: Path, stream: c_void_p) -> None:
    """A mock stands in for PyTorch, whose own side needs a GPU: see measure.py."""
    torch = sys.modules["torch"] = mock.MagicMock(device=type("device", (), {}))
    sys.path.append(str(lib / "python"))
    import tideline_torch

    expect.assertRaisesRegex(RuntimeError, "first", tideline_torch.stats, 0)
    torch.cuda.is_initialized.return_value = True
    expect.assertRaisesRegex(RuntimeError, "before anything", tideline_torch.enable)
    torch.cuda.is_initialized.return_value = False
    expect.assertRaisesRegex(ValueError, "is -1", tideline_torch.enable, budget_bytes=-1)
    expect.assertRaises(FileNotFoundError, tideline_torch.enable, library=lib / "absent.so")
    expect.assertRaisesRegex(ValueError, "is 0.5", tideline_torch.enable, budget_bytes=0.5)
    os.chdir(lib)
    tideline_torch.enable(budget_bytes=8e9, library="libtideline_torch.so")
    expect.assertRaisesRegex(RuntimeError, "already", tideline_torch.enable)
    importlib.reload(tideline_torch)
    torch.reset_mock()
    tideline_torch.enable()

    pluggable = torch.cuda.memory.CUDAPluggableAllocator
    torch.cuda.memory.change_current_allocator.assert_called_once_with(pluggable.return_value)
    path, alloc_name, free_name = pluggable.call_args.args
    hooks = ctypes.CDLL(path)
    pluggable().allocator().set_record_stream_fn.assert_called_once_with(
        address(hooks.tl_torch_record_stream)
    )

    # The module has its own copy of tl_pool_stats's layout.
    expect.assertEqual(
        hooks.tl_torch_configure(DRIVER_EMULATOR, c_uint64(0), c_uint64(64 * MIB)), 0
    )
    alloc = hooks[alloc_name]
    alloc.restype = c_void_p
    blocks = [c_void_p(alloc(c_size_t(size), 0, stream)) for size in (1024, 4096)]
    hooks[free_name](blocks[1], c_size_t(4096), 0, stream)
    stats = tideline_torch.stats(0)
    expect.assertEqual((stats.live_bytes, stats.peak_live_bytes), (1024, 5120))
    expect.assertEqual(stats.budget_bytes, 64 * MIB)
    expect.assertEqual(stats.slab_bytes, 1024 + stats.pending_bytes + stats.cached_bytes)
    expect.assertEqual(stats.peak_reserved_bytes, stats.reserved_bytes)


if __name__ == "__main__":
    folder = Path(sys.argv[1], "lib")
    library = ctypes.CDLL(str(folder / "libtideline.so"))
    check_torch_module(folder, check_library(library, sys.argv[2]))
