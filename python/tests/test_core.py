import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import tideline
import torch


@pytest.fixture
def gpu():
    with tideline.Device() as opened:
        yield opened


def test_the_command_runs_the_first_matmuls_with_or_without_a_gpu():
    environment = {name: value for name, value in os.environ.items() if name != "TIDELINE_DRIVER"}
    output = subprocess.check_output([sys.executable, "-m", "tideline"], env=environment, text=True)
    assert "3 matmuls of different shapes in 1 launch(es): correct" in output


def test_numpy_arrays_are_operands_with_no_copy(gpu):
    a, b = np.arange(6, dtype="f4").reshape(2, 3), np.arange(12, dtype="f4").reshape(4, 3)
    c, bias = np.zeros((2, 4), "f4"), np.full(4, -20, "f4")
    with gpu.queue() as queue, gpu.list() as commands:
        commands.matmul(a, b.T, c, bias=bias, activation="relu")
        queue.submit(commands)
    np.testing.assert_array_equal(c, np.maximum(a @ b.T - 20, 0))


def test_an_import_keeps_its_array_until_the_work_has_ended():
    with tideline.Device() as gpu:
        source, target = np.arange(64, dtype="i4"), np.zeros(64, "i4")
        alive = weakref.ref(source)
        gate, queue = gpu.semaphore(), gpu.queue()
        with gpu.list() as commands:
            commands.copy(target, source)
            queue.submit(commands, waits=[(gate, 1)])
        del source
        gc.collect()
        assert alive() is not None
        gate.signal(1)
        queue.finish()
    assert alive() is None
    np.testing.assert_array_equal(target, np.arange(64))


@pytest.mark.parametrize("consume", [np.from_dlpack, torch.from_dlpack])
def test_an_export_shares_memory_and_outlives_its_device(consume):
    with tideline.Device() as gpu, gpu.queue() as queue, gpu.list() as commands:
        array = queue.empty((2, 3), "uint8", gpu.pool("pinned_host"))
        commands.fill(array, b"\7")
        queue.submit(commands)
        first, second = consume(array), consume(array.mT)
    del array, commands
    gc.collect()
    first[0, 2] = 9
    assert second.tolist() == [[7, 7], [7, 7], [9, 7]]


def test_an_array_can_be_named_again_while_parked_work_holds_it(gpu):
    values, gate, queue = np.zeros(8, "u1"), gpu.semaphore(), gpu.queue()
    for pattern in b"\1", b"\2":
        with gpu.list() as commands:
            commands.fill(values, pattern)
            queue.submit(commands, waits=[(gate, 1)])
        gc.collect()
    gate.signal(1)
    queue.finish()
    assert values.tolist() == [2] * 8


def test_an_isolated_queue_runs_its_parked_work(gpu):
    values, gate, queue = np.zeros(8, "u1"), gpu.semaphore(), gpu.queue(isolated=True)
    with gpu.list() as commands:
        commands.fill(values, b"\3")
        queue.submit(commands, waits=[(gate, 1)])
    gate.signal(1)
    queue.finish()
    assert values.tolist() == [3] * 8


def test_an_export_takes_the_place_of_a_freed_one(gpu):
    pool, queue = gpu.pool("pinned_host", budget_bytes=256), gpu.queue()
    first = queue.empty((8,), "uint8", pool)
    address = np.from_dlpack(first).ctypes.data
    queue.free(first.buffer)
    queue.finish()
    second = queue.empty((8,), "uint8", pool)
    shared = np.from_dlpack(second)
    assert shared.ctypes.data == address
    assert gpu.from_dlpack(shared).buffer is second.buffer


def test_an_export_waits_for_closed_queues_and_then_forgets_them(gpu):
    array = gpu.queue().empty((8,), "uint8", gpu.pool("pinned_host"))
    for value in range(1, 9):
        gate, queue, commands = gpu.semaphore(), gpu.queue(), gpu.list()
        commands.fill(array, bytes([value]))
        queue.submit(commands, waits=[(gate, 1)])
        queue.close()
        threading.Timer(0.01, gate.signal, [1]).start()
        assert np.from_dlpack(array).tolist() == [value] * 8
    assert len(array.buffer._queues) <= 2


@pytest.mark.gpu
def test_tensors_are_operands_during_a_capture(gpu):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    ones, product = torch.ones(8, 8, device="cuda"), torch.zeros(8, 8, device="cuda")
    with gpu.queue(stream=stream.cuda_stream) as queue, gpu.list() as commands:
        with torch.cuda.graph(graph, stream=stream):
            commands.matmul(ones, ones, product)
            queue.submit(commands)
        assert float(product.sum()) == 0
        graph.replay()
        assert float(product.sum()) == 512
    gpu.check()


def test_a_read_only_array_is_not_written(gpu):
    frozen = np.zeros(4, "f4")
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gpu.list().fill(frozen)


def test_errors_carry_the_librarys_messages(gpu):
    queue, semaphore = gpu.queue(), gpu.semaphore(3)
    with pytest.raises(tideline.errors.OutOfMemoryError, match="pool 'tiny'"):
        queue.alloc(1 << 21, gpu.pool(budget_bytes=1 << 20, label="tiny"))
    with pytest.raises(TimeoutError):
        semaphore.wait(4, timeout=0.01)
    queue.submit(waits=[(semaphore, 4)])
    semaphore.fail("the client left")
    with pytest.raises(tideline.errors.AbortedError, match="the client left"):
        queue.finish()
    assert isinstance(queue.take_error(), tideline.errors.AbortedError)
    queue.close()
    with pytest.raises(tideline.errors.InvalidStateError, match="closed"):
        queue.finish()
    with pytest.raises(ValueError, match="not"):
        gpu.list().matmul(np.zeros((2, 3), "f4"), np.zeros((4, 2), "f4"), np.zeros((2, 2), "f4"))


def test_waits_release_the_gil(gpu):
    first, second = gpu.semaphore(), gpu.semaphore()
    threading.Timer(0.01, second.signal, [1]).start()
    assert tideline.wait_any([(first, 1), (second, 1)], timeout=60) == 1
    threading.Timer(0.01, first.signal, [1]).start()
    asyncio.run(asyncio.wait_for(first.wait_async(1), 60))
    assert first.value == 1


def test_ctrl_c_ends_a_wait(gpu):
    never, queue = gpu.semaphore(), gpu.queue()
    queue.submit(waits=[(never, 1)])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    for wait in lambda: never.wait(1), queue.finish:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()
            wait()
    signal.signal(signal.SIGINT, previous)


def test_a_download_keeps_its_target_and_a_pool_sleeps(gpu):
    pool, queue, result = gpu.pool(elastic=True), gpu.queue(), bytearray(5)
    buffer, fill, read = queue.alloc(5, pool), gpu.list(), gpu.list()
    fill.upload(buffer, b"hello")
    read.download(result, buffer)
    queue.submit(fill)
    queue.finish()
    pool.sleep()
    assert pool.stats.reserved_bytes == 0
    pool.wake()
    queue.submit(read)
    read.close()
    queue.finish()
    assert result == b"hello"


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "cupy", "jax.numpy"])
def test_gpu_arrays_pass_both_ways(gpu, name, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = pytest.importorskip(name)
    ones = library.ones(
        (8, 8), dtype=library.float32, **{"device": "cuda"} if name == "torch" else {}
    )
    with gpu.queue() as queue, gpu.list() as commands:
        product = queue.empty((8, 8))
        commands.matmul(ones, ones, product)
        queue.submit(commands)
        shared = library.from_dlpack(product)
        assert float(shared.sum()) == 512
        assert gpu.from_dlpack(shared).buffer.address == product.buffer.address
