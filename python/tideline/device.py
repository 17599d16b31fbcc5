"""Devices, which make everything else."""

from __future__ import annotations

import atexit
import dataclasses
import threading
import weakref
from typing import Any, Literal

from . import array
from ._loans import Loans
from ._native import Handle, check, constant, ffi, lib, output, report, struct, text
from .commands import List
from .memory import Buffer, MemoryKind, Pool
from .queue import Queue
from .semaphore import Semaphore

# The default is TIDELINE_DRIVER if that is set, and otherwise CUDA.
Driver = Literal["default", "cuda", "emulator"]

_open: weakref.WeakSet[Device] = weakref.WeakSet()


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    name: str
    driver: int
    driver_version: int
    ordinal: int
    compute_capability: int
    multiprocessors: int
    memory_bytes: int
    sync_reason: str
    memory_reason: str
    kernels_reason: str

    @property
    def emulated(self) -> bool:
        return bool(self.driver == lib.TL_DRIVER_EMULATOR)


def device_count(driver: Driver = "default") -> int:
    """Raises UnavailableError, with the reason, if there is no driver or no GPU."""
    return int(output("uint32_t", lib.tl_device_count, constant("TL_DRIVER_", driver, "driver")))


def dump_waits() -> str:
    """Describes who waits for what, on every open device."""
    length, capacity = ffi.new("size_t *"), 1 << 12
    while True:
        room = ffi.new("char[]", capacity)
        check(lib.tl_dump_waits(room, capacity, length))
        if length[0] < capacity:
            return text(room)
        capacity = 2 * length[0]


class Device(Handle):
    """One GPU, real or emulated. Closing it cancels parked work, and waits for issued work."""

    def __init__(
        self,
        ordinal: int = 0,
        *,
        driver: Driver = "default",
        budget_bytes: int = 0,
        elastic: bool = False,
        batch_invariant: bool = False,
        legacy_sync: bool = False,
        no_pools: bool = False,
    ) -> None:
        options = struct("tl_device_options", ordinal=ordinal, budget_bytes=budget_bytes)
        options.driver = constant("TL_DRIVER_", driver, "driver")
        options.flags = (
            bool(elastic) * lib.TL_DEVICE_ELASTIC
            | bool(batch_invariant) * lib.TL_DEVICE_BATCH_INVARIANT
            | bool(legacy_sync) * lib.TL_DEVICE_LEGACY_SYNC
            | bool(no_pools) * lib.TL_DEVICE_NO_POOLS
        )
        self._loans = Loans()

        def close(pointer: Any, loans: Loans = self._loans) -> None:
            lib.tl_device_close(pointer)
            loans.end_all()

        super().__init__(output("tl_device *", lib.tl_device_open, options), close)
        # The buffers that other libraries know, by the address that they know them by.
        self._shared: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()
        self._per_thread = threading.local()
        self.info = report(DeviceInfo, "tl_device_info", lib.tl_device_get_info, self._handle)
        _open.add(self)

    def close(self) -> None:
        self._per_thread = threading.local()
        super().close()

    @property
    def _import_queue(self) -> Queue:
        """A producer may draw its stream into a capture, so it is wrapped, and is this thread's."""
        own = self._per_thread
        if not hasattr(own, "queues"):
            owner = Queue(self, label="DLPack imports")
            own.queues = owner, Queue(self, label="DLPack imports", stream=owner.stream)
        return own.queues[1]

    @property
    def default_pool(self) -> Pool:
        pointer = lib.tl_device_pool(self._handle)
        lib.tl_pool_retain(pointer)
        return Pool(self, pointer, "device")

    def queue(
        self,
        *,
        label: str = "",
        priority: int = 0,
        out_of_order: bool = False,
        isolated: bool = False,
        stream: int | None = None,
    ) -> Queue:
        """A queue on a new stream or on the caller's `stream`, which must outlive it."""
        return Queue(
            self,
            label=label,
            priority=priority,
            out_of_order=out_of_order,
            isolated=isolated,
            stream=stream,
        )

    def semaphore(self, value: int = 0, *, label: str = "") -> Semaphore:
        return Semaphore(self, value, label=label)

    def list(self) -> List:
        return List(self)

    def pool(
        self,
        kind: MemoryKind = "device",
        *,
        budget_bytes: int = 0,
        elastic: bool = False,
        label: str = "",
    ) -> Pool:
        return Pool._create(self, kind, budget_bytes, lib.TL_POOL_ELASTIC if elastic else 0, label)

    def from_dlpack(self, source: array.SupportsDLPack, queue: Queue | None = None) -> array.Array:
        """Shares another library's array, and keeps it until its last use. Host memory is pinned.

        For a GPU's array this waits for the producer's stream, or makes only `queue` wait for it.
        """
        return array.from_dlpack(self, source, queue)

    def check(self) -> None:
        """Raises DeviceLostError, with the cause, if the device has been lost."""
        check(lib.tl_device_check(self._handle))


# The library's threads give imported arrays back, which needs an interpreter that is still whole.
@atexit.register
def _close_all() -> None:
    for device in list(_open):
        device.close()
