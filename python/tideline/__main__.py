"""Prints the devices and runs a batch of matmuls, on the emulator if there is no GPU."""

import argparse
import os
import sys
from array import array

from . import __version__, errors
from .device import Device, Driver, device_count

SHAPES = [(2, 2, 3), (5, 8, 16), (16, 3, 7)]  # m, n and k.


def multiply(device: Device) -> bool:
    checks = []
    with device.queue() as queue, device.list() as commands:
        for m, n, k in SHAPES:
            left = array("f", (i % 7 for i in range(m * k)))
            right = array("f", (i % 5 for i in range(k * n)))
            product = array("f", bytes(4 * m * n))
            a, b, c = queue.empty((m, k)), queue.empty((k, n)), queue.empty((m, n))
            commands.upload(a, left)
            commands.upload(b, right)
            commands.matmul(a, b, c)
            commands.download(product, c)
            rows = [left[i * k : (i + 1) * k] for i in range(m)]
            sums = [sum(x * y for x, y in zip(row, right[j::n])) for row in rows for j in range(n)]
            checks.append((product, sums))
        queue.submit(commands)
        queue.finish()
        counters = queue.counters
    right_results = all(list(product) == sums for product, sums in checks)
    print(
        f"{counters.dispatches} matmuls of different shapes in {counters.launches} launch(es):",
        "correct" if right_results else "WRONG",
    )
    return right_results


def run() -> bool:
    print("Tideline", __version__)
    driver: Driver = "default"
    try:
        count = device_count()
    except errors.UnavailableError as error:
        if os.environ.get("TIDELINE_DRIVER"):
            raise
        print(f"No GPU, so this runs on the emulator: {error}")
        driver = "emulator"
        count = device_count(driver)
    verdicts = []
    for ordinal in range(count):
        with Device(ordinal, driver=driver) as device:
            info = device.info
            print(
                f"device {ordinal}: {info.name}, sm_{info.compute_capability},",
                f"{info.multiprocessors} multiprocessors, {info.memory_bytes / 2**30:.1f} GiB",
            )
            verdicts.append(multiply(device))
    return all(verdicts)


if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m tideline", description=__doc__).parse_args()
    try:
        sys.exit(0 if run() else 1)
    except errors.Error as failure:
        sys.exit(f"tideline: {failure}")
