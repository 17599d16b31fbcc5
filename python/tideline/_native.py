"""The loaded library, and the conventions of its calls: statuses, structs, handles and waits."""

from __future__ import annotations

import dataclasses
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from . import errors
from ._lib.declarations import ffi

if TYPE_CHECKING:
    from typing_extensions import Self

# Its dependencies' symbols, which are the whole API, are found through it. Calls release the GIL.
lib = ffi.dlopen(str(Path(__file__).parent / "_lib/libtideline_python.so"))

_ERRORS = {getattr(lib, f"TL_{kind.status}"): kind for kind in errors.Error.__subclasses__()}
# Python handles a signal only between calls, so a wait is made of calls no longer than this.
_WAIT_SLICE_SECONDS = 0.05

T = TypeVar("T")
H = TypeVar("H", bound="Handle")


def text(pointer: Any) -> str:
    return str(ffi.string(pointer), errors="replace")


def check(status: int) -> None:
    if status:
        message = text(lib.tl_last_error()) or text(lib.tl_status_name(status))
        raise _ERRORS.get(status, errors.Error)(message)


def output(kind: str, function: Any, *arguments: object) -> Any:
    """Calls a function whose last parameter points to its result."""
    result = ffi.new(f"{kind} *")
    check(function(*arguments, result))
    return result[0]


def struct(name: str, /, **fields: object) -> Any:
    """A struct with its size set. It borrows the pointers among its fields."""
    return ffi.new(f"{name} *", {"struct_size": ffi.sizeof(name), **fields})


def report(kind: type[T], name: str, function: Any, handle: Any) -> T:
    """Has `function` fill the struct `name`, and gives the fields that the dataclass `kind` has."""
    filled = struct(name)
    check(function(handle, filled))
    values = (getattr(filled, field.name) for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(*(value if isinstance(value, int) else text(value) for value in values))


def constant(prefix: str, name: str, what: str) -> int:
    """The value of an enumerator, from the lower-case rest of its name."""
    try:
        return int(getattr(lib, prefix + name.upper()))
    except AttributeError:
        known = [each[len(prefix) :].lower() for each in dir(lib) if each.startswith(prefix)]
        raise ValueError(f"{what} is {name!r}, and must be one of {', '.join(known)}") from None


def wait(attempt: Callable[[int], int], timeout: float | None) -> int:
    """Repeats `attempt(nanoseconds)` while it times out, and gives its last status."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout is {timeout}, and must be None or at least 0")
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while True:
        left = max(deadline - time.monotonic(), 0)
        status = attempt(int(min(left, _WAIT_SLICE_SECONDS) * 1e9))
        if status != lib.TL_TIMEOUT or left <= _WAIT_SLICE_SECONDS:
            return status


class Handle:
    """Owns one of the library's objects until `close`, the end of a `with`, or its collection.

    Closing only drops a reference, so a call that another thread is making keeps the object alive.
    """

    def __init__(self, pointer: Any, release: Callable[[Any], None]) -> None:
        owner, current = os.getpid(), os.getpid

        def release_in_owner(released: Any) -> None:
            if current() == owner:  # A forked child has none of the library's threads.
                release(released)

        self._pointer = ffi.gc(pointer, release_in_owner)

    @property
    def _handle(self) -> Any:
        pointer = self._pointer
        if pointer is None:
            raise errors.InvalidStateError(f"the {type(self).__name__} is closed")
        return pointer

    @property
    def closed(self) -> bool:
        return self._pointer is None

    def close(self) -> None:
        """Releases the handle. Work that has been submitted keeps what it needs."""
        self._pointer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def handle_of(value: object, kind: type[Handle], what: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be a {kind.__name__}, not {type(value).__name__}")
    return value._handle
