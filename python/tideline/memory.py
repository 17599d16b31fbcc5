"""Pools, and the buffers that come from them."""

from __future__ import annotations

import dataclasses
import os
from typing import TYPE_CHECKING, Any, Literal

from ._native import Handle, check, constant, ffi, handle_of, lib, output, report, struct

if TYPE_CHECKING:
    from .device import Device
    from .queue import Queue

MemoryKind = Literal["device", "host_shared", "pinned_host"]


@dataclasses.dataclass(frozen=True)
class PoolStats:
    """live + pending + cached = slab <= reserved."""

    live_bytes: int
    pending_bytes: int
    cached_bytes: int
    slab_bytes: int
    reserved_bytes: int
    budget_bytes: int
    peak_live_bytes: int
    peak_reserved_bytes: int
    moved_pages: int
    saved_bytes: int
    asleep: int


class Pool(Handle):
    """Stream-ordered memory of one kind. Device.pool makes one."""

    def __init__(self, device: Device, pointer: Any, kind: MemoryKind) -> None:
        super().__init__(pointer, lib.tl_pool_release)
        self.device = device
        self.kind = kind

    @classmethod
    def _create(cls, device: Device, kind: MemoryKind, budget: int, flags: int, label: str) -> Pool:
        name = ffi.new("char[]", label.encode())
        code = constant("TL_MEMORY_", kind, "kind")
        options = struct("tl_pool_options", label=name, budget_bytes=budget, kind=code, flags=flags)
        return cls(device, output("tl_pool *", lib.tl_pool_create, device._handle, options), kind)

    @property
    def stats(self) -> PoolStats:
        return report(PoolStats, "tl_pool_stats", lib.tl_pool_get_stats, self._handle)

    def trim(self, keep_bytes: int = 0) -> int:
        """Gives idle memory back to the device, and says how many bytes."""
        return int(output("uint64_t", lib.tl_pool_trim, self._handle, keep_bytes))

    def sleep(self, *, keep: bool = True) -> None:
        """Gives all of an elastic pool's memory back. `keep` saves the contents on the host."""
        check(lib.tl_pool_sleep(self._handle, lib.TL_SLEEP_KEEP if keep else lib.TL_SLEEP_DISCARD))

    def wake(self) -> None:
        """Gives every buffer its memory again, at the same address."""
        check(lib.tl_pool_wake(self._handle))

    def start_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes each alloc and free to a file that the pool benchmark replays."""
        check(lib.tl_pool_start_trace(self._handle, os.fsencode(path)))

    def stop_trace(self) -> None:
        check(lib.tl_pool_stop_trace(self._handle))


class Buffer(Handle):
    """Bytes that a device can reach. They are freed after the last reference and the last use."""

    def __init__(self, device: Device, pointer: Any, kind: str, base: Buffer | None = None) -> None:
        super().__init__(pointer, lib.tl_buffer_release)
        self.device = device
        self.kind = kind
        self._base = base
        # The queues that have been given work on these bytes, which an export waits for.
        self._queues: set[Queue] = base._queues if base else set()
        self._freed = False

    def _note_work(self, queue: Queue) -> None:
        if queue not in self._queues:
            self._queues -= {each for each in list(self._queues) if each._has_ended()}
            self._queues.add(queue)
            queue._has_buffers = True

    def _is_freed(self) -> bool:
        return self._freed or (self._base is not None and self._base._is_freed())

    @classmethod
    def _allocate(cls, device: Device, call: Any, on: Any, pool: Pool | None, size: int) -> Buffer:
        source = ffi.NULL if pool is None else handle_of(pool, Pool, "pool")
        pointer = output("tl_buffer *", call, on, source, size)
        return cls(device, pointer, pool.kind if pool else "device")

    @property
    def size(self) -> int:
        return int(lib.tl_buffer_size(self._handle))

    @property
    def address(self) -> int:
        """The device's address. NotReadyError until the alloc has been issued."""
        return int(output("uint64_t", lib.tl_buffer_address, self._handle))

    def view(self, offset: int, size: int | None = None) -> Buffer:
        """`size` bytes from `offset`, or all the rest."""
        size = max(self.size - offset, 0) if size is None else size
        pointer = output("tl_buffer *", lib.tl_buffer_view, self._handle, offset, size)
        return Buffer(self.device, pointer, self.kind, self)
