"""Converts a PyTorch memory snapshot or an RMM log to a trace for the pool benchmark."""

import argparse
import csv
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn


class Event(NamedTuple):
    op: str  # "alloc" or "free"
    address: int
    size: int


class _PlainUnpickler(pickle.Unpickler):
    """A pickle can run code only through a class or a function that it names."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise ValueError(f"it names {module}.{name}, but a snapshot holds only plain data")


def _event(op: str, address: object, size: object) -> Event:
    if type(address) is not int or type(size) is not int or not 0 <= size < 2**63:
        raise ValueError(f"an entry has the address {address!r} and the size {size!r}")
    return Event(op, address, size)


def _live_at_end(snapshot: Any, device: int) -> Iterator[Event]:
    for segment in snapshot.get("segments", []):
        address = segment["address"]
        for block in segment["blocks"] if segment.get("device", 0) == device else []:
            if block["state"] != "inactive":
                yield _event("alloc", address, block.get("requested_size", block["size"]))
            address += block["size"]


def snapshot_events(data: bytes, device: int | None) -> list[Event]:
    try:
        snapshot = _PlainUnpickler(io.BytesIO(data)).load()
        traces = snapshot["device_traces"]
        used = [index for index, trace in enumerate(traces) if trace]
        if not used:
            raise ValueError("it has no history; call torch.cuda.memory._record_memory_history()")
        if device not in used and (device is not None or len(used) > 1):
            raise ValueError(f"it has a history for the devices {used}; choose one with --device")
        device = used[0] if device is None else device
        # A block stays in use until its free has completed, which record_stream can delay.
        ops = {"alloc": "alloc", "free_completed": "free", "free": "free"}
        events = [
            _event(ops[entry["action"]], entry["addr"], entry["size"])
            for entry in traces[device]
            if entry["action"] in ops
        ]
        named = {event.address for event in events}
        return [
            each for each in _live_at_end(snapshot, device) if each.address not in named
        ] + events
    except ValueError:
        raise
    except Exception as error:  # noqa: BLE001 - a damaged pickle can raise almost anything.
        raise ValueError(f"it is not a PyTorch memory snapshot: {error!r}") from None


def rmm_events(data: bytes) -> list[Event]:
    rows = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=None), restval="")
    if not {"Action", "Pointer", "Size"} <= set(rows.fieldnames or ()):
        raise ValueError("it is neither a pickle, nor a log with Action, Pointer and Size columns")
    ops, events = {"allocate": "alloc", "free": "free"}, []
    for row in rows:
        # Appended runs repeat the header.
        if row["Action"] in ("allocate failure", "Action"):
            continue
        try:
            address = 0 if row["Pointer"] == "(nil)" else int(row["Pointer"], 16)
            events.append(_event(ops[row["Action"]], address, int(row["Size"])))
        except (KeyError, ValueError):
            raise ValueError(f"line {rows.line_num} is not an allocate or a free") from None
    return [event for event in events if event.address]


def trace_rows(events: Iterable[Event]) -> list[tuple[str, int, int]]:
    """A block whose alloc came before the recording is allocated at the start."""
    earlier, rows = [], []
    live: dict[int, tuple[int, int]] = {}
    for number, (op, address, size) in enumerate(events):
        if address in live:  # Before an alloc, this is a free that the recording lacks.
            rows.append(("free", *live.pop(address)))
        elif op == "free":
            earlier.append(("alloc", number, size))
            rows.append(("free", number, size))
        if op == "alloc":
            live[address] = number, size
            rows.append(("alloc", number, size))
    return earlier + rows


def convert(source: Path, target: Path, device: int | None = None) -> int:
    """Writes a new file, and gives its number of rows."""
    data = source.read_bytes()
    is_pickle = data.startswith(pickle.PROTO)
    rows = trace_rows(snapshot_events(data, device) if is_pickle else rmm_events(data))
    if not rows:
        raise ValueError("it has no allocs or frees")
    with target.open("x", newline="") as out:
        csv.writer(out, lineterminator="\n").writerows([("op", "id", "bytes"), *rows])
    return len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tideline.trace", description=__doc__)
    parser.add_argument("source", type=Path, help="a snapshot's pickle, or an RMM log's CSV")
    parser.add_argument("target", type=Path, help="the trace, which must not exist yet")
    parser.add_argument("--device", type=int, help="of a snapshot that has several")
    arguments = parser.parse_args()
    try:
        count = convert(arguments.source, arguments.target, arguments.device)
    except OSError as error:
        sys.exit(str(error))
    except (ValueError, csv.Error) as error:
        sys.exit(f"{arguments.source}: {error}")
    print(f"{arguments.target}: {count} rows")


if __name__ == "__main__":
    main()
