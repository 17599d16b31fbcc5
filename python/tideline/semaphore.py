"""Timeline semaphores."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ._native import Handle, check, ffi, handle_of, lib, output, struct, wait

if TYPE_CHECKING:
    from .device import Device


class Semaphore(Handle):
    """A 64-bit value that only rises. Hosts and queues both signal it and wait for it."""

    def __init__(self, device: Device, value: int = 0, *, label: str = "") -> None:
        name = ffi.new("char[]", label.encode())
        options = struct("tl_semaphore_options", label=name, initial_value=value)
        created = output("tl_semaphore *", lib.tl_semaphore_create, device._handle, options)
        super().__init__(created, lib.tl_semaphore_release)
        self.device = device

    @property
    def value(self) -> int:
        """The highest completed signal. A failed semaphore raises its error."""
        return int(output("uint64_t", lib.tl_semaphore_query, self._handle))

    def signal(self, value: int) -> None:
        check(lib.tl_semaphore_signal(self._handle, value))

    def fail(self, message: str) -> None:
        """Makes every wait for it, now or later, raise AbortedError."""
        check(lib.tl_semaphore_fail(self._handle, lib.TL_ABORTED, message.encode()))

    def wait(self, value: int, timeout: float | None = None) -> None:
        """Blocks until the value is reached, or for `timeout` seconds."""
        check(wait(lambda limit: lib.tl_semaphore_wait(self._handle, value, limit), timeout))

    async def wait_async(self, value: int) -> None:
        """The same for asyncio, with no thread."""
        loop, due = asyncio.get_running_loop(), asyncio.Event()
        descriptor = output("int", lib.tl_semaphore_open_fd, self._handle, value)
        try:
            loop.add_reader(descriptor, due.set)
            await due.wait()
        finally:
            loop.remove_reader(descriptor)
            os.close(descriptor)
        self.wait(value, 0)


Point = tuple[Semaphore, int]


class _Points:
    """An array of tl_point, which keeps its semaphores alive."""

    def __init__(self, points: Iterable[Point]) -> None:
        self.pairs = [(handle_of(each, Semaphore, "a point's first"), at) for each, at in points]
        self.array: Any = ffi.new("tl_point[]", self.pairs)
        self.count = len(self.pairs)


def wait_all(points: Iterable[Point], timeout: float | None = None) -> None:
    """Blocks until every (semaphore, value) is reached."""
    held = _Points(points)
    check(wait(lambda limit: lib.tl_semaphore_wait_all(held.array, held.count, limit), timeout))


def wait_any(points: Iterable[Point], timeout: float | None = None) -> int:
    """Blocks until one (semaphore, value) is reached, and gives its index."""
    held, index = _Points(points), ffi.new("size_t *")
    check(wait(lambda ns: lib.tl_semaphore_wait_any(held.array, held.count, ns, index), timeout))
    return int(index[0])
