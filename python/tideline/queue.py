"""Queues."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from . import errors
from ._loans import Loan
from ._native import Handle, check, ffi, handle_of, lib, output, report, struct, wait
from .array import Array, packed_size
from .commands import List
from .memory import Buffer, Pool
from .semaphore import Point, Semaphore, _Points

if TYPE_CHECKING:
    from .device import Device


@dataclasses.dataclass(frozen=True)
class QueueCounters:
    """Totals since the queue was created."""

    submissions: int
    parked: int
    stream_waits: int
    dispatches: int  # Matmuls.
    launches: int  # The kernel launches that ran them.
    graphs: int


class Queue(Handle):
    """A stream, and the submissions that wait on the host for their turn on it.

    A `with` block that ends without an exception finishes the queue before it closes it.
    A library thread issues an `isolated` queue's parked work, so its backlog stops no other.
    """

    def __init__(
        self,
        device: Device,
        *,
        label: str = "",
        priority: int = 0,
        out_of_order: bool = False,
        isolated: bool = False,
        stream: int | None = None,
    ) -> None:
        name = ffi.new("char[]", label.encode())
        flags = lib.TL_QUEUE_OUT_OF_ORDER if out_of_order else 0
        flags |= lib.TL_QUEUE_ISOLATED if isolated else 0
        options = struct("tl_queue_options", label=name, flags=flags, priority=priority)
        if stream is None:
            created = output("tl_queue *", lib.tl_queue_create, device._handle, options)
        else:
            wrapped = ffi.cast("void *", stream)
            created = output("tl_queue *", lib.tl_queue_wrap, device._handle, wrapped, options)
        super().__init__(created, lib.tl_queue_release)
        self.device = device
        self._token = object()
        self._is_wrapped = stream is not None
        self._has_buffers = False
        self._end: Semaphore | None = None  # Follows the work of a queue that has been closed.

    def close(self) -> None:
        if self._has_buffers and not self.closed and not self.device.closed:
            with contextlib.suppress(errors.Error):  # A capture takes no signal, and needs none.
                end = Semaphore(self.device)
                self.submit(signals=[(end, 1)])
                self._end = end
        super().close()

    def _has_ended(self) -> bool:
        if not self.closed or self._end is None:
            return self.closed
        return bool(lib.tl_semaphore_wait(self._end._handle, 1, 0) != lib.TL_TIMEOUT)

    def _await_work(self) -> None:
        if not self.closed:
            self.finish()
        elif self._end:
            self._end.wait(1)

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[0] is None and not self.closed and not self.device.closed:
                self.finish()
        finally:
            self.close()

    @property
    def stream(self) -> int:
        """The CUstream, for torch.cuda.ExternalStream and its like."""
        return int(ffi.cast("uintptr_t", lib.tl_queue_native_stream(self._handle)))

    @property
    def counters(self) -> QueueCounters:
        return report(QueueCounters, "tl_queue_counters", lib.tl_queue_get_counters, self._handle)

    def submit(
        self,
        commands: List | None = None,
        *,
        waits: Iterable[Point] = (),
        signals: Iterable[Point] = (),
    ) -> None:
        """Runs the list after the waits, and then raises the signals. It waits for no semaphore."""
        recorded = ffi.NULL if commands is None else handle_of(commands, List, "commands")
        buffers = [*commands._buffers, *commands._bound.values()] if commands else []
        borrowed = list(commands._borrowed) if commands else []
        if not self._is_wrapped:
            # While the work holds an import, its array can only be used again as a view of that.
            borrowed += [each for each in buffers if each.kind.startswith("imported")]
        done = [(Semaphore(self.device), 1)] if borrowed else []
        before, after = _Points(waits), _Points([*signals, *done])
        submission = struct("tl_submission", list=recorded)
        submission.waits, submission.wait_count = before.array, before.count
        submission.signals, submission.signal_count = after.array, after.count
        status = lib.TL_OK
        try:
            status = lib.tl_queue_submit(self._handle, submission)
            check(status)
        finally:  # Ctrl-C strikes as a call returns, when the work has been accepted.
            if done and status == lib.TL_OK:
                self.device._loans.add(Loan(self._token, done[0][0]._handle, borrowed))
        for buffer in buffers:
            buffer._note_work(self)

    def alloc(self, size: int, pool: Pool | None = None) -> Buffer:
        """Allocates in queue order, with no list."""
        buffer = Buffer._allocate(self.device, lib.tl_queue_alloc, self._handle, pool, size)
        buffer._note_work(self)
        return buffer

    def empty(
        self, shape: Sequence[int], dtype: str = "float32", pool: Pool | None = None
    ) -> Array:
        return Array(self.alloc(packed_size(shape, dtype), pool), shape, dtype)

    def free(self, buffer: Buffer) -> None:
        """Frees in queue order, whatever still refers to the buffer."""
        check(lib.tl_queue_free(self._handle, handle_of(buffer, Buffer, "buffer")))
        buffer._freed = True

    def finish(self, timeout: float | None = None) -> None:
        """Blocks until the submitted work has ended, and raises the queue's error, which stays."""
        loans = self.device._loans.of(self._token)
        status = wait(lambda limit: lib.tl_queue_finish(self._handle, limit), timeout)
        try:
            check(status)
        finally:
            if status not in (lib.TL_TIMEOUT, lib.TL_INVALID_STATE):  # Neither has waited.
                self.device._loans.end(loans)

    def take_error(self) -> errors.Error | None:
        """Gives the first error of the queue's work and clears it, so that later work can run."""
        handle = self._handle
        try:
            check(lib.tl_queue_take_error(handle))
        except errors.Error as error:
            return error.with_traceback(None)
        return None
