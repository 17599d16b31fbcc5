"""Command lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _layout
from ._native import Handle, check, constant, ffi, handle_of, lib, output, struct
from .array import Array, SupportsDLPack, packed_size
from .memory import Buffer, Pool

if TYPE_CHECKING:
    from .device import Device

Activation = Literal["none", "relu", "relu_squared", "gelu", "gelu_tanh", "silu"]
Bytes = Buffer | SupportsDLPack  # An array must be packed.


def _type_of(array: Array, what: str) -> int:
    if array.dtype not in _layout.MATMUL_TYPES:
        raise TypeError(f"{what} is {array.dtype}, and must be float32, float16 or bfloat16")
    return int(_layout.MATMUL_TYPES[array.dtype])


def _matrix(array: Array, what: str) -> dict[str, object]:
    layout = _layout.matrix(array.shape, array.strides)
    if layout is None:
        raise ValueError(
            f"{what} has shape {array.shape} and strides {array.strides}, but either its rows or "
            "its columns must be contiguous and apart"
        )
    place = {"buffer": array.buffer._handle, "offset": array.offset}
    return {**layout, **place, "type": _type_of(array, what)}


def _vector(array: Array, what: str, shape: tuple[int, ...]) -> dict[str, object]:
    if array.shape != shape or not _layout.is_packed(array.shape, array.strides):
        raise ValueError(f"{what} is {array}, and must be packed with shape {shape}")
    return {"buffer": array.buffer._handle, "offset": array.offset}


class List(Handle):
    """Commands that behave as if they ran in order. Recording runs nothing; Queue.submit does.

    An operand may be any library's array, which is imported as by Device.from_dlpack.
    """

    def __init__(self, device: Device) -> None:
        created = output("tl_list *", lib.tl_list_create, device._handle)
        super().__init__(created, lib.tl_list_release)
        self.device = device
        self._forget()

    def _forget(self) -> None:
        self._buffers: set[Buffer] = set()
        self._bound: dict[Buffer, Buffer] = {}
        self._borrowed: list[Any] = []  # Host memory that submissions read or write.

    def reset(self) -> None:
        """Empties the list for new commands. Submitted work is not affected."""
        lib.tl_list_reset(self._handle)
        self._forget()

    def close(self) -> None:
        super().close()
        self._forget()

    def _array(self, operand: SupportsDLPack, written: bool = False) -> Array:
        array = self.device.from_dlpack(operand)
        if written and array.read_only:
            raise ValueError(f"{array} is read-only")
        self._buffers.add(array.buffer)
        return array

    def _range(self, operand: Bytes, written: bool = False) -> tuple[Any, int, int]:
        """The handle, offset and size."""
        if isinstance(operand, Buffer):
            self._buffers.add(operand)
            return operand._handle, 0, operand.size
        array = self._array(operand, written)
        if not _layout.is_packed(array.shape, array.strides):
            raise ValueError(f"{array} has strides {array.strides}, and must be packed")
        return array.buffer._handle, array.offset, array.nbytes

    def alloc(self, size: int, pool: Pool | None = None) -> Buffer:
        """A buffer that gets its memory when the command is issued."""
        buffer = Buffer._allocate(self.device, lib.tl_list_alloc, self._handle, pool, size)
        self._buffers.add(buffer)
        return buffer

    def empty(
        self, shape: Sequence[int], dtype: str = "float32", pool: Pool | None = None
    ) -> Array:
        return Array(self.alloc(packed_size(shape, dtype), pool), shape, dtype)

    def free(self, buffer: Buffer) -> None:
        """A buffer that the list both allocates and frees is a temporary of each submission."""
        check(lib.tl_list_free(self._handle, handle_of(buffer, Buffer, "buffer")))
        buffer._freed = True

    def parameter(self, size: int) -> Buffer:
        """Stands for `size` bytes of whatever is bound to it."""
        pointer = output("tl_buffer *", lib.tl_list_parameter, self._handle, size)
        return Buffer(self.device, pointer, "device")

    def bind(self, parameter: Buffer, buffer: Buffer) -> None:
        """Binds a buffer for the submissions from now on."""
        handles = handle_of(parameter, Buffer, "parameter"), handle_of(buffer, Buffer, "buffer")
        check(lib.tl_list_bind(self._handle, *handles))
        self._bound[parameter] = buffer

    def fill(self, target: Bytes, pattern: bytes = b"\0") -> None:
        """Repeats a pattern of 1, 2 or 4 bytes."""
        source = ffi.from_buffer(pattern)
        check(lib.tl_list_fill(self._handle, *self._range(target, True), source, len(source)))

    def copy(self, target: Bytes, source: Bytes) -> None:
        *to, size = self._range(target, True)
        *origin, source_size = self._range(source)
        _check_sizes(size, source_size)
        check(lib.tl_list_copy(self._handle, *to, *origin, size))

    def upload(self, target: Bytes, source: Any, *, borrow: bool = False) -> None:
        """Copies a bytes-like object now or, with `borrow`, reads it at each submission."""
        *to, size = self._range(target, True)
        host = ffi.from_buffer(source)
        _check_sizes(size, len(host))
        record = lib.tl_list_upload_borrowed if borrow else lib.tl_list_upload
        check(record(self._handle, *to, host, size))
        if borrow:
            self._borrowed.append(host)

    def download(self, target: Any, source: Bytes) -> None:
        """Each submission writes `target`, a bytes-like object, before its signals are reached."""
        *origin, size = self._range(source)
        host = ffi.from_buffer(target, require_writable=True)
        _check_sizes(len(host), size)
        check(lib.tl_list_download(self._handle, host, *origin, size))
        self._borrowed.append(host)

    def matmul(
        self,
        a: SupportsDLPack,
        b: SupportsDLPack,
        out: SupportsDLPack,
        *,
        bias: SupportsDLPack | None = None,
        activation: Activation = "none",
        alpha: float = 1.0,
        beta: float = 0.0,
        offsets: SupportsDLPack | None = None,
        allow_tf32: bool = False,
    ) -> None:
        """out = activation(alpha * a @ b + beta * out + bias). Independent ones share launches.

        With a batch dimension in `out`, an input without one is broadcast. With int32 end `offsets`,
        which are read on the device, group g of a's rows is multiplied by b[g].
        """
        left, right, result = self._array(a), self._array(b), self._array(out, True)
        batch = _check_matmul(left.shape, right.shape, result.shape, offsets is not None)
        m, n = result.shape[-2:]
        # The struct only borrows the handles, so they are held here until the call has returned.
        operands = {"a": _matrix(left, "a"), "b": _matrix(right, "b"), "c": _matrix(result, "out")}
        if bias is not None:
            added = self._array(bias)
            operands["bias"] = {**_vector(added, "bias", (n,)), "type": _type_of(added, "bias")}
        if offsets is not None:
            ends, count = self._array(offsets), right.shape[0]
            if ends.dtype != "int32":
                raise TypeError(f"offsets is {ends.dtype}, and must be int32")
            operands["groups"] = {**_vector(ends, "offsets", (count,)), "count": count}
        matmul = struct("tl_matmul", m=m, n=n, k=left.shape[-1], batch=batch, **operands)
        matmul.alpha, matmul.beta = alpha, beta
        matmul.activation = constant("TL_ACTIVATION_", activation, "activation")
        matmul.flags = lib.TL_MATMUL_ALLOW_TF32 if allow_tf32 else 0
        check(lib.tl_list_matmul(self._handle, matmul))


def _check_sizes(target: int, source: int) -> None:
    if target != source:
        raise ValueError(f"the target has {target} bytes, but the source has {source}")


def _check_matmul(a: Sequence[int], b: Sequence[int], out: Sequence[int], grouped: bool) -> int:
    """Gives the batch."""
    ranks = len(a), len(b), len(out)
    if grouped:
        fits = ranks == (2, 3, 2)
    else:
        fits = set(ranks) <= {2, 3} and all(each[:-2] in ((), (1,), out[:-2]) for each in (a, b))
    if not fits or a[-1] != b[-2] or out[-2:] != (a[-2], b[-1]):
        form = "[m,k] @ [groups,k,n] -> [m,n]" if grouped else "[batch?,m,k] @ [batch?,k,n]"
        raise ValueError(f"the shapes {a} @ {b} -> {out} are not {form}")
    return out[0] if len(out) == 3 else 1
