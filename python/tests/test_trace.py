import os
import pickle
import subprocess
import sys

import pytest


def convert(tmp_path, data, *options):
    """The rows of the trace, or the error."""
    source, target = tmp_path / "source", tmp_path / "trace.csv"
    source.write_bytes(data)
    command = [sys.executable, "-m", "tideline.trace", source, target, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done.stderr if done.returncode else target.read_text().split()


def entry(action, addr, size):
    return {"action": action, "addr": addr, "size": size, "stream": 0, "frames": []}


HISTORY = [
    entry("segment_alloc", 4096, 2 << 20),
    entry("alloc", 4096, 100),
    entry("free_requested", 512, 70),
    entry("free_completed", 512, 70),
    {"action": "oom", "size": 1 << 40, "device_free": 0},
    entry("free_completed", 4096, 100),
    entry("alloc", 512, 30),
]


def test_a_snapshot_with_blocks_from_before_its_history(tmp_path):
    blocks = [
        {"size": 512, "requested_size": 9, "state": "active_allocated"},
        {"size": 512, "requested_size": 30, "state": "active_allocated"},
        {"size": 512, "requested_size": 0, "state": "inactive"},
    ]
    segments = [{"device": 1, "address": 0, "blocks": blocks}]
    rows = convert(tmp_path, pickle.dumps({"segments": segments, "device_traces": [[], HISTORY]}))
    assert (
        " ".join(rows)
        == "op,id,bytes alloc,2,70 alloc,0,9 alloc,1,100 free,2,70 free,1,100 alloc,4,30"
    )
    assert "exists" in convert(tmp_path, pickle.dumps({"device_traces": [HISTORY]}))
    assert (tmp_path / "trace.csv").read_text().split() == rows


def test_an_rmm_log(tmp_path):
    log = (
        "\ufeffThread,Time,Action,Pointer,Size,Stream\r\n"
        "7,10:00:00.1,allocate,0x7f00,256,0x0\r\n"
        "7,10:00:00.2,allocate failure,(nil),999,0x0\r\n"
        "7,10:00:00.3,free,0x9000,64,0x0\r\n"
        "7,10:00:00.4,free,0x7f00,256,0x0\r\n"
    )
    rows = convert(tmp_path, log.encode())
    assert " ".join(rows) == "op,id,bytes alloc,1,64 alloc,0,256 free,1,64 free,0,256"


class Code:
    def __reduce__(self):
        return os.getpid, ()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps(Code()), "only plain data"),
        (pickle.dumps([1]), "not a PyTorch memory snapshot"),
        (pickle.dumps({"device_traces": [HISTORY]})[:40], "not a PyTorch memory snapshot"),
        (pickle.dumps({"device_traces": [[]]}), "_record_memory_history"),
        (pickle.dumps({"device_traces": [HISTORY, HISTORY]}), "--device"),
        (pickle.dumps({"device_traces": [[entry("alloc", 1, -1)]]}), "size -1"),
        (b"", "neither"),
        (b"Action,Pointer,Size\nallocate,0x10\n", "line 2"),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_a_clear_error_and_no_trace(tmp_path, data, message):
    assert message in convert(tmp_path, data)
    assert not (tmp_path / "trace.csv").exists()


@pytest.mark.gpu
def test_a_real_snapshot(tmp_path):
    import torch

    early = torch.empty(12345, dtype=torch.uint8, device="cuda")
    torch.cuda.memory._record_memory_history()
    del early
    torch.empty(777, dtype=torch.uint8, device="cuda")
    torch.cuda.memory._dump_snapshot(str(tmp_path / "snapshot"))
    torch.cuda.memory._record_memory_history(None)
    rows = [row.split(",")[::2] for row in convert(tmp_path, (tmp_path / "snapshot").read_bytes())]
    assert rows[1] == ["alloc", "12345"]
    assert rows[-3:] == [["free", "12345"], ["alloc", "777"], ["free", "777"]]
