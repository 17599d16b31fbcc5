from pathlib import Path

import pytest
import safetensors.torch
import tideline.torch as tt
import torch
from test_operators import assert_near, random_layer, reference_experts

pytestmark = pytest.mark.usefixtures("device")

# The options of quantize, and the most that each may change a weight, as a share of its norm.
FORMATS = [
    *[({"format": "int4", "group_size": size}, 0.13) for size in (32, 64, 128, -1)],
    ({"format": "int4", "zero_points": True}, 0.11),
    ({"format": "mxfp4"}, 0.13),
    *[({"format": "fp8", "group_size": size}, 0.03) for size in (None, 128)],
]
LOADERS = {
    "gptq_v1": tt.from_gptq,
    "gptq_v2": lambda **tensors: tt.from_gptq(**tensors, version=2),
    "awq": tt.from_awq,
    "symmetric": tt.from_compressed_tensors,
    "asymmetric": tt.from_compressed_tensors,
    "mxfp4": tt.from_mxfp4,
    "fp8": tt.from_fp8,
}


def fixture(layout, device):
    path = Path(__file__).parent / "fixtures/checkpoints.safetensors"
    everything = safetensors.torch.load_file(path, device.type)
    tensors = {
        key.split(".")[1]: each for key, each in everything.items() if key.startswith(layout)
    }
    return tensors, tensors.pop("expected")


@pytest.mark.parametrize("layout", LOADERS)
def test_a_checkpoint_gives_the_weights_that_its_makers_say(layout, device):
    tensors, expected = fixture(layout, device)
    weight = LOADERS[layout](**tensors).dequantize()
    assert torch.equal(weight[::8, ::8] if layout == "fp8" else weight, expected)


def test_bad_checkpoints_are_refused_by_their_cause(device):
    gptq, fp8 = fixture("gptq_v1", device)[0], fixture("fp8", device)[0]
    compressed = fixture("symmetric", device)[0]
    for message, call in [
        ("act-order", lambda: tt.from_gptq(**{**gptq, "g_idx": gptq["g_idx"].flip(0)})),
        (
            "act-order",
            lambda: tt.from_compressed_tensors(**compressed, weight_g_idx=gptq["g_idx"].flip(0)),
        ),
        ("scales", lambda: tt.from_gptq(**{**gptq, "scales": gptq["scales"][:3]})),
        ("scales", lambda: tt.from_gptq(**{**gptq, "scales": gptq["scales"][:, :8]})),
        ("scales", lambda: tt.from_gptq(**gptq, group_size=64)),
        ("scales", lambda: tt.from_fp8(fp8["weight"], fp8["scale"][:1])),
        ("group size is 48", lambda: tt.quantize(torch.ones(4, 96), "int4", 48)),
        ("format", lambda: tt.quantize(torch.ones(4, 96), "int3")),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="packed for another type"):
        tt.linear(torch.ones(1, 128, dtype=torch.bfloat16), tt.from_gptq(**gptq))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("options", "most_change"), FORMATS)
def test_linear_multiplies_by_the_dequantised_weight(options, most_change, dtype):
    weight, x = torch.randn(200, 21, dtype=dtype).T, torch.randn(2, 3, 200, dtype=dtype)
    weight[3] = 0
    packed = tt.quantize(weight, **options)
    exact = packed.dequantize(torch.float32)
    assert (exact - weight).norm() <= most_change * weight.norm()
    assert not exact[3].any()
    assert_near(tt.linear(x, packed, weight[:, 0]), x.double() @ exact.double().T + weight[:, 0])
    assert tt.linear(x[:0], packed).shape == (0, 3, 21)


@pytest.mark.parametrize("format", ["int4", "mxfp4", "fp8"])
def test_a_nan_weight_is_not_lost(format):
    weight = torch.randn(4, 64)
    weight[2, 7] = torch.nan
    assert tt.quantize(weight, format).dequantize().isnan().any(1).tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("group_size", [0, 128])
def test_fp8_activations_are_quantised_on_the_way(group_size):
    x = torch.randn(5, 272, dtype=torch.bfloat16) * torch.arange(1, 6)[:, None] ** 4
    packed = tt.quantize(torch.randn(24, 272), "fp8", group_size, fp8_activations=True)
    expected = x.float() @ packed.dequantize(torch.float32).T
    changes = (tt.linear(x, packed) - expected).norm(dim=1) / expected.norm(dim=1)
    assert 0.005 < changes.min() and changes.max() < 0.05


@pytest.mark.parametrize("format", ["int4", "mxfp4", "fp8"])
def test_experts_and_groups_take_packed_weights(format):
    *routed, up, down = random_layer(7)
    up, down = tt.quantize(up, format), tt.quantize(down, format)
    exact = up.dequantize(torch.float32), down.dequantize(torch.float32)
    assert_near(tt.experts(*routed, up, down), reference_experts(*routed, *exact))
    offs = torch.tensor([0, 0, 7, 7], dtype=torch.int32)
    assert_near(tt.grouped_mm(routed[0], up, offs), routed[0].double() @ exact[0][2].double().T)
