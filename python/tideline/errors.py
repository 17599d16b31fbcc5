"""An exception for each of the library's status codes. Its text is the library's message."""

import builtins


class Error(RuntimeError):
    """The base of them all. `status` is the code's name in status.h, without its prefix."""

    status = ""


class InvalidArgumentError(Error, ValueError):
    status = "INVALID_ARGUMENT"


class OutOfRangeError(Error, ValueError):
    status = "OUT_OF_RANGE"


class InvalidStateError(Error):
    status = "INVALID_STATE"


class OutOfMemoryError(Error):
    status = "OUT_OF_MEMORY"


class TimeoutError(Error, builtins.TimeoutError):
    status = "TIMEOUT"


class NotReadyError(Error):
    status = "NOT_READY"


class UnavailableError(Error):
    status = "UNAVAILABLE"


class UnsupportedError(Error):
    status = "UNSUPPORTED"


class CancelledError(Error):
    status = "CANCELLED"


class AbortedError(Error):
    status = "ABORTED"


class DeviceLostError(Error):
    status = "DEVICE_LOST"


class DriverError(Error):
    status = "DRIVER_ERROR"


class FileError(Error, OSError):
    status = "IO_ERROR"
