"""Typed views of buffers, and their exchange with other libraries through DLPack."""

from __future__ import annotations

import contextlib
import ctypes
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from . import _layout, errors
from ._native import ffi, handle_of, lib, output, struct
from .memory import Buffer

if TYPE_CHECKING:
    from .device import Device
    from .queue import Queue

# DLPack's type code and width of each.
_TYPES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
}
_TYPE_NAMES = {code: name for name, code in _TYPES.items()}
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY = 1
_DEFAULT_STREAMS = (None, 0, 1)


def _address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


# cffi can neither pass a Python object nor keep the GIL, and these need both.
_object, _pointer, _bool = ctypes.py_object, ctypes.c_void_p, ctypes.c_bool
_export = ctypes.PYFUNCTYPE(_object, _pointer, _pointer, _pointer, _bool, ctypes.c_uint64)(
    _address(lib.tl_python_export)
)
_consume = ctypes.PYFUNCTYPE(None, _object, _bool)(_address(lib.tl_python_consume))
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, _object)(("PyCapsule_GetName", ctypes.pythonapi))
_contents_of = ctypes.PYFUNCTYPE(_pointer, _object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class SupportsDLPack(Protocol):
    """An array of NumPy, CuPy, JAX, PyTorch or Tideline."""

    def __dlpack__(self, *, stream: Any = ...) -> Any: ...

    def __dlpack_device__(self) -> tuple[Any, int]: ...


def item_size(dtype: str) -> int:
    if dtype not in _TYPES:
        raise ValueError(f"dtype is {dtype!r}, and must be one of {', '.join(_TYPES)}")
    return _TYPES[dtype][1] // 8


def packed_size(shape: Sequence[int], dtype: str) -> int:
    return _span(shape, _layout.packed_strides(shape), dtype)


def _span(shape: Sequence[int], strides: Sequence[int], dtype: str) -> int:
    """The bytes from the first element to the end of the last."""
    if len(strides) != len(shape) or min(shape, default=0) < 0:
        raise ValueError(f"shape {tuple(shape)} with strides {tuple(strides)} is not an array")
    if any(stride < 0 and size > 1 for size, stride in zip(shape, strides)):
        raise ValueError(f"strides are {tuple(strides)}, and must not be negative")
    last = sum((size - 1) * stride for size, stride in zip(shape, strides))
    return item_size(dtype) * (0 if 0 in shape else last + 1)


class Array:
    """Elements of a buffer, from `offset` bytes on. Strides count elements."""

    def __init__(
        self,
        buffer: Buffer,
        shape: Sequence[int],
        dtype: str = "float32",
        *,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        read_only: bool = False,
    ) -> None:
        handle_of(buffer, Buffer, "buffer")
        self.buffer, self.dtype, self.offset, self.read_only = buffer, dtype, offset, read_only
        self.shape = tuple(map(operator.index, shape))
        self.strides = _layout.packed_strides(self.shape) if strides is None else tuple(strides)
        span = _span(self.shape, self.strides, dtype)
        if not 0 <= offset <= buffer.size - span:
            raise errors.OutOfRangeError(
                f"{self} needs {span} bytes from offset {offset}, but its buffer has {buffer.size}"
            )

    def __repr__(self) -> str:
        return f"Array(shape={self.shape}, dtype={self.dtype!r})"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * item_size(self.dtype)

    @property
    def mT(self) -> Array:
        """A view with the last two dimensions exchanged."""
        shape, strides = ((*each[:-2], *each[:-3:-1]) for each in (self.shape, self.strides))
        return Array(
            self.buffer,
            shape,
            self.dtype,
            strides=strides,
            offset=self.offset,
            read_only=self.read_only,
        )

    def _dlpack_devices(self) -> list[tuple[int, int]]:
        """Where another library can use the memory, the natural place first."""
        info, kind = self.buffer.device.info, self.buffer.kind
        gpu = [] if info.emulated else [(_CUDA, info.ordinal)]
        if kind in ("pinned_host", "imported_host"):
            return [(_CPU, 0), *gpu]
        if kind == "host_shared":
            return [*gpu, (_CPU, 0)]
        if not gpu:
            raise BufferError(
                "no other library can reach the emulator's device memory; download it, or use a "
                "pool of the kind 'host_shared'"
            )
        return gpu

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._dlpack_devices()[0]

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares the memory, once the work that it was given has finished."""
        buffer, places = self.buffer, self._dlpack_devices()
        place = places[0] if dl_device is None else (int(dl_device[0]), dl_device[1])
        versioned = max_version is not None and max_version[0] >= 1
        if copy or place not in places:
            raise BufferError(f"{self} is in {buffer.kind} memory, and an export never copies")
        if self.read_only and not versioned:
            raise BufferError("the array is read-only, which DLPack before 1.0 cannot say")
        for queue in list(buffer._queues):
            if not queue.device.closed:
                queue._await_work()
        handle = buffer._handle
        on_host = place[0] == _CPU
        start = _address(output("void *", lib.tl_buffer_map, handle)) if on_host else buffer.address
        shape, strides = ffi.new("int64_t[]", self.shape), ffi.new("int64_t[]", self.strides)
        data = ffi.cast("void *", start + self.offset)
        fields = (data, *place, len(self.shape), *_TYPES[self.dtype], 1, shape, strides, 0)
        tensor = ffi.new("tl_dlpack_tensor *", fields)
        # Any other stream may have been destroyed by the time that the tensor is dropped.
        consumer = ffi.NULL
        if not on_host and stream in _DEFAULT_STREAMS and not buffer.device.closed:
            device = buffer.device._handle
            consumer = output("tl_queue *", lib.tl_queue_wrap, device, ffi.NULL, ffi.NULL)
        if not _holds(buffer.device._shared.get(start), start, start, buffer.size):
            buffer.device._shared[start] = buffer
        flags = _READ_ONLY if self.read_only else 0
        return _export(_address(tensor), _address(handle), _address(consumer), versioned, flags)


def _request_capsule(device: Device, source: SupportsDLPack, queue: Queue | None) -> Any:
    """The producer orders its own work before the stream that it is given."""
    kind, ordinal = source.__dlpack_device__()
    if kind in (_CPU, _CUDA_HOST):
        stream = None
    elif kind in (_CUDA, _CUDA_MANAGED) and not device.info.emulated:
        if kind == _CUDA and ordinal != device.info.ordinal:
            raise ValueError(f"the array is on GPU {ordinal}, not {device.info.ordinal}")
        stream = (queue or device._import_queue).stream or 1
    else:
        raise ValueError(f"{device.info.name} cannot reach DLPack's device type {int(kind)}")
    try:
        capsule = source.__dlpack__(stream=stream, max_version=(1, 0))  # type: ignore[call-arg]
    except TypeError:  # The protocol's way to find a producer from before 1.0.
        capsule = source.__dlpack__(stream=stream)
    if stream and not queue:
        # A signal is refused while the producer is captured, and then its graph has the order.
        with device.semaphore() as ready, contextlib.suppress(errors.InvalidStateError):
            device._import_queue.submit(signals=[(ready, 1)])
            ready.wait(1)
    return capsule


def _holds(buffer: Buffer | None, base: int, start: int, size: int) -> bool:
    if buffer is None or buffer.closed or buffer._is_freed():
        return False
    return base <= start <= base + buffer.size - size


def from_dlpack(device: Device, source: SupportsDLPack, queue: Queue | None) -> Array:
    if isinstance(source, Array):
        return source
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"a {type(source).__name__} is not an array: it has no __dlpack__")
    capsule = _request_capsule(device, source, queue)
    name = _name_of(capsule)
    versioned = name == b"dltensor_versioned"
    layout = "tl_dlpack_versioned *" if versioned else "tl_dlpack_legacy *"
    managed = ffi.cast(layout, _contents_of(capsule, name if versioned else b"dltensor"))
    if versioned and managed.major != 1:
        raise BufferError(f"the array has DLPack version {managed.major}, not 1")
    tensor = managed.tensor
    dtype = _TYPE_NAMES.get((tensor.type_code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise TypeError(f"the array's type must be one of {', '.join(_TYPES)}")
    shape = [tensor.shape[i] for i in range(tensor.rank)]
    strides: Sequence[int] = _layout.packed_strides(shape)
    if tensor.strides:
        strides = [tensor.strides[i] for i in range(tensor.rank)]
    start, size = _address(tensor.data) + tensor.byte_offset, _span(shape, strides, dtype)
    read_only = versioned and bool(managed.flags & _READ_ONLY)

    def view(buffer: Buffer, base: int) -> Array:
        return Array(
            buffer, shape, dtype, strides=strides, offset=start - base, read_only=read_only
        )

    # Imports may not overlap, so an array within one that is known becomes a view of it.
    known = device._shared.get(start)
    if known and _holds(known, start, start, size):
        return view(known, start)
    on_host = tensor.device_type in (_CPU, _CUDA_HOST)
    request = struct(
        "tl_import",
        kind=lib.TL_MEMORY_IMPORTED_HOST if on_host else lib.TL_MEMORY_IMPORTED_DEVICE,
        flags=lib.TL_IMPORT_READ_ONLY if read_only else 0,
        pointer=ffi.cast("void *", start),
        size=size,
        release=managed.deleter,
        release_data=managed,
    )
    try:
        pointer = output("tl_buffer *", lib.tl_buffer_import, device._handle, request)
    except errors.InvalidStateError as error:
        for base, known in list(device._shared.items()):
            if _holds(known, base, start, size):
                return view(known, base)
        if "overlap" in str(error):
            error.args = (
                f"{error}; to use both, first give from_dlpack the array that holds them",
            )
        raise
    _consume(capsule, versioned)
    buffer = Buffer(device, pointer, "imported_host" if on_host else "imported_device")
    if size:
        device._shared[start] = buffer
    return view(buffer, start)
