"""Tideline: a GPU backend for inference. See also tideline.torch and tideline.transformers."""

from . import errors
from ._native import lib as _lib
from ._native import text as _text
from .array import Array, SupportsDLPack
from .commands import List
from .device import Device, DeviceInfo, device_count, dump_waits
from .errors import Error
from .memory import Buffer, Pool, PoolStats
from .queue import Queue, QueueCounters
from .semaphore import Point, Semaphore, wait_all, wait_any

__version__ = _text(_lib.tl_version_string())

__all__ = [
    "Array",
    "Buffer",
    "Device",
    "DeviceInfo",
    "Error",
    "List",
    "Point",
    "Pool",
    "PoolStats",
    "Queue",
    "QueueCounters",
    "Semaphore",
    "SupportsDLPack",
    "device_count",
    "dump_waits",
    "errors",
    "wait_all",
    "wait_any",
]
