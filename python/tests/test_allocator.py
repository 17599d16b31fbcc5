"""An allocator belongs to a process, so each case that enables ours has its own."""

import gc
import random
import subprocess
import sys

import pytest
import tideline.torch as tt
import tideline_torch
import torch

MIB = 1 << 20


def graphs_share_a_pool_and_give_it_back():
    x, graphs, results = torch.ones(4 * MIB, device="cuda"), [], []
    weight, reserved = torch.eye(64, device="cuda"), []
    for _ in range(3):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=graphs[0].pool() if results else None):
            y = x
            for _ in range(20):
                y = y + 1
            results.append(tt.linear(y[:64].view(1, 64), weight).sum())
            del y
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[1] == reserved[2] <= 96 * MIB, reserved
    others = [torch.zeros(4 * MIB, device="cuda") for _ in range(8)]
    for value, (graph, result) in enumerate(zip(graphs, results)):
        x.fill_(value)
        graph.replay()
        assert result.item() == 64 * (value + 20)
    assert not any(other.any() for other in others)
    del x, weight, graphs, results, graph, result, others
    for _ in range(10000):
        torch.cuda.empty_cache()
        if torch.cuda.memory_reserved() == 0:
            return
    raise AssertionError(torch.cuda.memory_summary())


def limits_and_statistics():
    torch.cuda.set_per_process_memory_fraction(512 * MIB / torch.cuda.mem_get_info()[1])
    big = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
    with pytest.raises(torch.OutOfMemoryError, match="Tideline"):
        torch.empty_like(big)
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.empty_like(big)
    assert torch.cuda.max_memory_allocated() == 600 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == tideline_torch.stats().live_bytes == 300 * MIB
    assert torch.accelerator.memory_allocated() == 300 * MIB
    assert "300.0 MiB" in torch.cuda.memory_summary()
    with pytest.raises(RuntimeError, match="own allocator"):
        tt.MemPool()


def two_streams_keep_their_bytes_while_pages_move_between_them():
    streams, sizes, wrong = [torch.cuda.Stream(), torch.cuda.Stream()], random.Random(1), []
    for turn in range(100):
        producer, consumer = streams[turn % 2], streams[1 - turn % 2]
        with torch.cuda.stream(producer):
            counts = [sizes.randrange(MIB, 32 * MIB) for _ in range(8)]
            tensors = [torch.full((n,), turn, dtype=torch.int32, device="cuda") for n in counts]
        consumer.wait_stream(producer)
        with torch.cuda.stream(consumer):
            torch.cuda._sleep(2_000_000)  # The frees come before the reads.
            while tensors:
                tensors[-1].record_stream(consumer)
                wrong.append((tensors.pop() != turn).any())
    torch.cuda.synchronize()
    assert not torch.stack(wrong).any()
    assert torch.cuda.max_memory_reserved() <= 3 * torch.cuda.max_memory_allocated()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        graphs_share_a_pool_and_give_it_back,
        limits_and_statistics,
        two_streams_keep_their_bytes_while_pages_move_between_them,
    ],
)
def test_under_our_allocator(case):
    subprocess.run([sys.executable, __file__, case.__name__], check=True, timeout=200)


@pytest.mark.gpu
def test_a_model_sleeps_and_its_graph_replays_afterwards():
    weights, temporaries, graph = tt.MemPool(), tt.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(weights):
        weight = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    x = weight[:4].clone()
    with torch.cuda.graph(graph, pool=temporaries.id):
        result = tt.linear(x * 2, weight)
    expected = tt.linear(x * 2, weight)
    assert weights.stats().reserved_bytes >= 128 * MIB and temporaries.stats().reserved_bytes > 0
    weights.sleep()
    temporaries.sleep(keep=False)
    assert weights.stats().reserved_bytes == temporaries.stats().reserved_bytes == 0
    weights.wake()
    temporaries.wake()
    graph.replay()
    assert torch.equal(result, expected)
    del weights, temporaries, graph, weight, result
    gc.collect()
    torch.cuda.empty_cache()


@pytest.mark.skipif(torch.version.cuda is not None, reason="it needs PyTorch for the CPU")
def test_without_cuda_the_error_says_so():
    for call in tideline_torch.enable, tt.enable_allocator:
        with pytest.raises(RuntimeError, match="without CUDA"):
            call()


if __name__ == "__main__":
    tideline_torch.enable()
    globals()[sys.argv[1]]()
