import pytest
import tideline.torch as tt
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.usefixtures("device")
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def assert_near(actual, expected):
    """`expected` is in float64."""
    unit = max(torch.finfo(actual.dtype).eps, 1e-5)
    size = float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(actual.double(), expected, rtol=2 * unit, atol=2 * unit * size)


def views(rows, columns, dtype):
    """Packed, transposed, padded, with gaps, and broadcast."""
    big = torch.randn(2 * rows + 1, 2 * columns + 8, dtype=dtype)
    packed = big[:rows, :columns].contiguous()
    return [
        packed,
        packed.T.contiguous().T,
        big[1 : rows + 1, 3 : columns + 3],
        big[: 2 * rows : 2, : 2 * columns : 2],
        big[:1, :columns].expand(rows, -1),
    ]


def reference_experts(hidden, ids, weights, up, down):
    result = torch.zeros_like(hidden, dtype=torch.float64)
    for expert in range(len(up)):
        gate, linear = (hidden.double() @ up[expert].double().T).chunk(2, -1)
        share = (weights.double() * (ids == expert)).sum(1, keepdim=True)
        result += share * ((F.silu(gate) * linear) @ down[expert].double().T)
    return result


def random_layer(tokens, dtype=torch.bfloat16):
    return (
        torch.randn(tokens, 32, dtype=dtype),
        torch.randint(-1, 5, (tokens, 2)),
        torch.rand(tokens, 2),
        torch.randn(4, 32, 32, dtype=dtype) / 4,
        torch.randn(4, 32, 16, dtype=dtype),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_linear_takes_any_strides(dtype):
    bias = torch.randn(48, dtype=dtype)[::2]
    for x in views(5, 16, dtype):
        for weight in views(24, 16, dtype):
            assert_near(
                tt.linear(x, weight, bias), F.linear(x.double(), weight.double(), bias.double())
            )


@pytest.mark.parametrize("shape", [(8,), (2, 3, 8), (2, 1, 2, 8), (0, 8), (2, 0, 8), (3, 0)])
@pytest.mark.parametrize("outputs", [0, 5])
def test_linear_takes_any_rank_and_empty_tensors(shape, outputs):
    x, weight, bias = torch.randn(shape), torch.randn(outputs, shape[-1]), torch.randn(outputs)
    assert_near(tt.linear(x, weight, bias), F.linear(x.double(), weight.double(), bias.double()))


def test_matmul_many_takes_mixed_pairs():
    pairs = [
        (a, b) for dtype in DTYPES for a, b in zip(views(7, 16, dtype), views(16, 9, dtype)[::-1])
    ]
    pairs += [(torch.ones(0, 3), torch.ones(3, 2)), (torch.ones(2, 0), torch.ones(0, 2))]
    for result, (a, b) in zip(tt.matmul_many(iter(pairs)), pairs, strict=True):
        assert_near(result, a.double() @ b.double())
    assert tt.matmul_many([]) == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_grouped_mm(dtype):
    offs, stack = torch.tensor([3, 3, 10], dtype=torch.int32), torch.randn(3, 16, 16, dtype=dtype)
    for a, b in zip(
        views(10, 16, dtype), [stack, stack.mT, stack[:1].expand(3, -1, -1), stack[..., ::2]]
    ):
        expected = torch.cat([a[:3].double() @ b[0].double(), a[3:].double() @ b[2].double()])
        assert_near(tt.grouped_mm(a, b, offs), expected)
    assert tt.grouped_mm(stack[0, :0], stack, offs * 0).shape == (0, 16)
    assert tt.grouped_mm(stack[0], stack[:0], offs[:0]).shape == (16, 16)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tokens", [0, 1, 9])
def test_experts(dtype, tokens):
    hidden, ids, weights, up, down = layer = random_layer(tokens, dtype)
    assert_near(tt.experts(*layer), reference_experts(*layer))
    strided = hidden.T.contiguous().T, ids.int().T.contiguous().T, weights.to(dtype)
    layer = *strided, up.mT.contiguous().mT, down[:1].expand(4, -1, -1)
    assert_near(tt.experts(*layer), reference_experts(*layer))


def test_bad_tensors_get_clear_errors(device, monkeypatch):
    x, weight, layer = torch.ones(2, 4), torch.ones(3, 4), random_layer(2)
    for kind, message, call in [
        (ValueError, "takes 3 inputs", lambda: tt.linear(x, weight.T)),
        (ValueError, "2 dimensions", lambda: tt.linear(x, weight[0])),
        (TypeError, "float16", lambda: tt.linear(x, weight.half())),
        (TypeError, "float64", lambda: tt.linear(x.double(), weight.double())),
        (TypeError, "list", lambda: tt.linear(x, [1])),
        (ValueError, "the bias", lambda: tt.linear(x, weight, x[0])),
        (ValueError, "meta", lambda: tt.linear(x, weight.to("meta"))),
        (ValueError, "pair 1", lambda: tt.matmul_many([(x, weight.T), (x, weight)])),
        (TypeError, "int32", lambda: tt.grouped_mm(x, weight.T[None], torch.tensor([2]))),
        (ValueError, "1 groups", lambda: tt.grouped_mm(x, weight.T[None], x[0].int())),
        (TypeError, "int32 or int64", lambda: tt.experts(layer[0], layer[2], *layer[2:])),
        (ValueError, "up and down", lambda: tt.experts(*layer, gate=None)),
        (ValueError, "one of", lambda: tt.experts(*layer, activation="tanh")),
    ]:
        with pytest.raises(kind, match=message):
            call()
    with torch.enable_grad(), pytest.raises(RuntimeError, match="no_grad"):
        tt.linear(x, torch.nn.Parameter(weight))
    assert tt.linear(x, torch.nn.Parameter(weight)).tolist() == [[4] * 3] * 2
    monkeypatch.delenv("TIDELINE_DRIVER")
    with pytest.raises(ValueError, match="CUDA device"):
        tt.linear(x.cpu(), weight.cpu())


def every_operator():
    _, ids, weights, up, down = random_layer(6)
    packed, offs = tt.quantize(up[0], "int4", 32), torch.tensor([1, 1, 4, 6], dtype=torch.int32)
    fp8 = tt.quantize(up[1], "fp8", 128, fp8_activations=True)

    def step(x):
        x = tt.linear(tt.linear(tt.linear(x, up[2], up[0, 0]), packed), fp8)
        x = tt.grouped_mm(x, up.mT, offs) / 4
        x = sum(tt.matmul_many([(x, up[0]), (x, up[3].T)]))
        return tt.experts(x, ids[: len(x)], weights[: len(x)], up, down)

    return step, torch.randn(6, 32, dtype=torch.bfloat16)


@pytest.mark.parametrize("dynamic", [False, True])
def test_they_compile_as_one_graph(dynamic):
    step, x = every_operator()
    backend = "inductor" if x.is_cuda and not dynamic else "aot_eager"
    compiled = torch.compile(step, fullgraph=True, dynamic=dynamic, backend=backend)
    for rows in 6, 5:
        assert_near(compiled(x[:rows]), step(x[:rows]).double())


@pytest.mark.gpu
def test_they_replay_in_a_cuda_graph():
    (step, x), graph = every_operator(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step(x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(result, step(x))


@pytest.mark.gpu
def test_they_follow_the_current_stream_and_do_not_wait():
    (step, x), stream = every_operator(), torch.cuda.Stream()
    expected, late = step(x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(x)
        torch.cuda._sleep(2_000_000_000)
        result = step(late.copy_(x))
        assert not stream.query()
        assert torch.equal(result, expected)
    tt.forget_stream(stream)
