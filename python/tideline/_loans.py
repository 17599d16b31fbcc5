"""Keeps the host memory and the imports that submitted work borrows alive until that work has ended."""

import threading
from typing import Any, NamedTuple

from ._native import lib


class Loan(NamedTuple):
    queue: object  # Stands for the queue, without keeping it alive.
    done: Any  # A tl_semaphore that the submission raises to 1.
    memory: list[Any]


class Loans:
    """Those of one device, which holds them until it has closed. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Guards the rest.
        self._loans: dict[int, Loan] = {}
        self._next_sweep = 0

    def add(self, loan: Loan) -> None:
        with self._lock:
            if len(self._loans) >= self._next_sweep:
                # Failed work may still be running, so only the end of a finish returns its loan.
                self._loans = {
                    key: each
                    for key, each in self._loans.items()
                    if lib.tl_semaphore_wait(each.done, 1, 0) != lib.TL_OK
                }
                self._next_sweep = 2 * len(self._loans)
            self._loans[id(loan)] = loan

    def of(self, queue: object) -> list[Loan]:
        with self._lock:
            return [loan for loan in self._loans.values() if loan.queue is queue]

    def end_all(self) -> None:
        with self._lock:
            self._loans = {}

    def end(self, loans: list[Loan]) -> None:
        with self._lock:
            for loan in loans:
                self._loans.pop(id(loan), None)
            self._next_sweep = min(self._next_sweep, 2 * len(self._loans))
