import copy

import pytest
import tideline.torch as tt
import tideline.transformers
import torch
import transformers
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

pytestmark = pytest.mark.usefixtures("device")
tideline.transformers.register()

COMMON = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "num_experts_per_tok": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
MODELS = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 16},
    "gpt_oss": {"num_local_experts": 4},
}


def make_model(name, dtype=torch.float32, **changes):
    config = transformers.AutoConfig.for_model(name, **{**COMMON, **MODELS[name], **changes})
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    # The experts have to weigh in the logits, and reach gpt-oss's clamp.
    for key, parameter in model.named_parameters():
        if ".experts." in key:
            parameter.normal_(0, 0.05 if "down" in key else 0.7)
    return model.to(dtype).eval()


def logits(model, implementation):
    model.set_experts_implementation(implementation)
    return model(torch.arange(1, 25).view(2, 12)).logits.float()


def distance(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", MODELS)
def test_logits_match_stock(name, monkeypatch):
    model, calls = make_model(name), []
    real = tideline.transformers.experts
    monkeypatch.setattr(
        tideline.transformers, "experts", lambda *a, **k: calls.append(1) or real(*a, **k)
    )
    exact = logits(model, "eager")
    assert distance(logits(model, "tideline"), exact) < 1e-5
    assert len(calls) == 2
    model.bfloat16()
    assert distance(logits(model, "tideline"), exact) <= 2 * distance(logits(model, "eager"), exact)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("cache", [None, "static"])
def test_generate_gives_stocks_tokens(name, cache, tmp_path, device):
    stock, prompt = make_model(name), torch.tensor([[1, 5, 9], [1, 7, 2]])
    stock.save_pretrained(tmp_path)
    with torch.device("cpu"):
        ours = type(stock).from_pretrained(tmp_path, experts_implementation="tideline").to(device)
    # On a GPU a static cache compiles the step, which one model is enough to show.
    options = {"cache_implementation": cache, "disable_compile": name != "qwen3_moe"}
    tokens = ours.generate(prompt, max_new_tokens=5, **options)
    assert torch.equal(tokens, stock.generate(prompt, max_new_tokens=5))
    assert ours.config._experts_implementation == "tideline"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("converted", [False, True])
def test_an_expert_layer_compiles_as_one_graph(name, converted):
    model = make_model(name, torch.bfloat16)
    model.set_experts_implementation("tideline")
    if converted:
        tideline.transformers.convert(model, "int4", 32)
    layer, x = model.model.layers[0].mlp, torch.randn(1, 5, 32, dtype=torch.bfloat16)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")(x)
    torch.testing.assert_close(compiled, layer(x))


def test_the_ungated_layout():
    from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHExperts

    config = transformers.NemotronHConfig(
        hidden_size=32, moe_intermediate_size=24, n_routed_experts=4
    )
    layer, results = NemotronHExperts(config), []
    for parameter in layer.parameters():
        parameter.normal_()
    arguments = torch.randn(5, 32), torch.randint(4, (5, 2)), torch.rand(5, 2)
    for config._experts_implementation in "tideline", "eager":
        results.append(layer(*arguments))
    assert distance(*results) < 1e-5


def test_what_is_not_covered_is_refused(monkeypatch):
    model = make_model("mixtral", torch.bfloat16, hidden_act="mish")
    with pytest.raises(NotImplementedError, match="activation Mish"):
        logits(model, "tideline")
    with pytest.raises(NotImplementedError, match="activation Mish"):
        tideline.transformers.convert(model, "int4")
    assert not any(isinstance(module, tt.PackedWeight) for module in model.modules())
    model = make_model("mixtral")
    monkeypatch.setattr(type(model.model.layers[0].mlp.experts), "_apply_gate", lambda self, x: x)
    with pytest.raises(NotImplementedError, match="the gate of MixtralExperts"):
        logits(model, "tideline")


def convert_beside_stock(model, format, **options):
    """Converts the model, and gives a stock one with its dequantised weights."""
    stock = copy.deepcopy(model)
    tideline.transformers.convert(model, format, **options)
    stock.load_state_dict(model.state_dict())
    return stock


@pytest.mark.parametrize(("name", "format"), [*zip(MODELS, ["int4", "fp8", "mxfp4"])])
def test_a_converted_model_matches_stock_on_its_dequantised_weights(name, format):
    model = make_model(name, torch.float16)
    before = logits(model, "eager")
    expected = logits(convert_beside_stock(model, format), "eager")
    layer = model.model.layers[1]
    assert isinstance(layer.self_attn.q_proj, tt.PackedLinear)
    assert isinstance(layer.mlp.experts.down_proj, tt.PackedWeight)
    assert distance(logits(model, "tideline"), expected) < 0.004 < distance(before, expected)


def test_block_fp8_experts_run_through_the_fp8_registry(device):
    stock = make_model("qwen3_moe", torch.bfloat16, moe_intermediate_size=128)
    model = copy.deepcopy(stock)
    replace_with_fp8_linear(model, ["lm_head", ".*self_attn"], transformers.FineGrainedFP8Config())
    for ours, theirs in zip(model.model.layers, stock.model.layers):
        ours.mlp.experts.to_empty(device=device)
        for name, weight in theirs.mlp.experts.named_parameters():
            codes, scales = (
                getattr(ours.mlp.experts, name),
                getattr(ours.mlp.experts, f"{name}_scale_inv"),
            )
            scales.uniform_(0.01, 0.02)
            each = scales.repeat_interleave(128, 1)[:, : weight.shape[1], :1]
            codes.copy_(weight / each)
            weight.copy_(codes.float() * each)
    first = logits(model, "tideline")
    # In bf16, a token's routing can go either way where two experts all but tie.
    tokens = zip(first.flatten(0, 1), logits(stock, "eager").flatten(0, 1))
    assert sum(distance(ours, theirs) < 0.02 for ours, theirs in tokens) >= 18
    scales.mul_(2)
    assert distance(logits(model, "tideline"), first) > 0.05
    scales.div_(2)
    tideline.transformers.convert(model, "fp8", skip=["lm_head", "self_attn"])
    assert not list(model.model.layers[0].mlp.experts.parameters())
    assert torch.equal(logits(model, "tideline"), first)


@pytest.mark.emulator
def test_smollm2_in_int4_matches_pytorch_on_its_dequantised_weights():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float16)
    except OSError as error:
        pytest.skip(f"the model could not be downloaded: {error}")
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        "The capital of France is", return_tensors="pt"
    )
    expected = convert_beside_stock(model, "int4", group_size=32).float()(**tokens).logits
    assert sum(isinstance(module, tt.PackedLinear) for module in model.modules()) == 7 * 30
    actual = model(**tokens).logits.float()
    assert distance(actual, expected) < 0.01
    assert torch.equal(actual.argmax(-1), expected.argmax(-1))
