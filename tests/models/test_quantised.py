"""Quantised checkpoints load as the weights that they stand for, or are refused by name."""

import json
from types import SimpleNamespace

import pytest
import torch

from omnipipe.models.common.weights import loading
from omnipipe.models.common.weights.quantisation import quantisation_of
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker import hardware, loader
from omnipipe.thinker.engines.interface import EngineConfig
from testbed import quantised
from testbed.planning import at
from tests.models.conftest import Copy
from tests.models.test_inventory import check, refusal, without
from tests.models.test_weights import load, rewrite

pytestmark = pytest.mark.slow

LAYER = "thinker.model.layers.1.self_attn.q_proj"


def parameters(monkeypatch, folder, parts):
    """What the loader copies into the parts' modules, by name."""
    found, copy = {}, loading._copy

    def recorded(name, tensor, target):
        copy(name, tensor, target)
        found[name] = target.clone()

    with monkeypatch.context() as patch:
        patch.setattr(loading, "_copy", recorded)
        for part in parts:
            load(part, folder)
    return found


def assert_loads_as_its_float_copy(monkeypatch, folders, *parts):
    check(folders[0])
    ours, expected = (parameters(monkeypatch, folder, parts) for folder in folders)
    torch.testing.assert_close(ours, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("scheme", [each for each in quantised.SCHEMES if each != "fp8-128"])
def test_each_scheme_loads_in_the_thinker_and_the_encoders(monkeypatch, tmp_path, scheme):
    folders = quantised.write(tmp_path, "qwen3_omni", scheme)
    assert_loads_as_its_float_copy(monkeypatch, folders, "language_model", "encoders")


@pytest.mark.parametrize(("scheme", "section"), [("fp8", "thinker_config"), ("awq", None)])
def test_a_quantised_talker_loads(monkeypatch, tmp_path, scheme, section):
    folders = quantised.write(tmp_path, "qwen3_omni", scheme, section)
    assert_loads_as_its_float_copy(monkeypatch, folders, "talker")


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        *(("qwen3_vl_moe", "fp8"), ("qwen3_vl_resaved", "fp8"), ("qwen3_vl", "awq")),
        *(("smolvlm", "gptq"), ("gemma3", "ct-int4"), ("llava", "awq"), ("janus", "fp8")),
        *(("gemma4", "ct-int4"), ("gemma4_unified", "fp8")),
    ],
)
def test_other_families_load_with_the_config_nested(monkeypatch, tmp_path, name, scheme):
    folders = quantised.write(tmp_path, name, scheme, "text_config")
    assert_loads_as_its_float_copy(monkeypatch, folders, "language_model", "encoders")


@pytest.mark.parametrize("method", [{}, {"quant_method": "modelopt"}])
def test_modelopts_older_form_is_read_in_config_json_too(tmp_path, method):
    declared = method | {"quantization": {"quant_algo": "NVFP4"}}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": declared}))
    found = quantisation_of(at(tmp_path))
    assert (found.layout, found.group_sizes) == ("nvfp4", {16})


def test_each_part_has_its_own_config_before_the_top_levels(copy_of):
    copy = copy_of("qwen3_omni")

    def declare(config):
        config["quantization_config"] = {"quant_method": "fp8"}
        config["talker_config"]["text_config"]["quantization_config"] = {"quant_method": "awq"}

    copy.edit("config.json", declare)
    found = [quantisation_of(at(copy.folder), each).method for each in ("", "thinker.x", "talker")]
    assert found == ["fp8", "fp8", "awq"]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"quant_method": "bitsandbytes"}, "the method 'bitsandbytes'"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "ModelOpt's W4A8_AWQ"),
        ({"quant_method": "modelopt"}, "ModelOpt but no quant_algo"),
        ({"bits": 4}, "the method ''"),
        ({"quant_method": "gptq", "bits": 3}, "3 bits"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "GPTQ's marlin layout"),
        ({"quant_method": "awq", "version": "GEMV"}, "AWQ's gemv layout"),
        ({"quant_method": "auto-round", "data_type": "mx_fp"}, "the data type mx_fp"),
        ({"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}, "nvfp4"),
        ({"quant_method": "compressed-tensors", "transform_config": {"a": 1}}, "transforms"),
        (
            {"quant_method": "compressed-tensors", "sparsity_config": {"format": "sparse-bitmask"}},
            "sparse-bitmask",
        ),
    ],
)
def test_what_cannot_be_served_is_refused_from_the_config_alone(tmp_path, declared, cause):
    config = {"thinker_config": {"quantization_config": declared}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(StartError, match=cause) as raised:
        quantisation_of(at(tmp_path))
    assert raised.value.failure == StartFailure.UNSUPPORTED_ARCHITECTURE


@pytest.mark.parametrize("method", ["gptq", "auto-round"])
def test_asymmetric_gptq_is_refused_only_where_it_would_stay_packed(tmp_path, method):
    declared = {"quant_method": method, "sym": False}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": declared}))

    def packed(engine, gpus, dtype):
        chosen = SimpleNamespace(engine=engine, gpus=gpus, dtype_name=dtype)
        return EngineConfig(None, at(tmp_path), None, None, chosen, None).packed_quantisation()

    assert not packed("sglang", 0, "bfloat16")
    assert not packed("sglang", 1, "float32")
    assert not packed("transformers", 1, "bfloat16")
    with pytest.raises(StartError, match="sym: false"):
        packed("sglang", 1, "bfloat16")


def test_it_is_refused_before_the_download(copy_of, monkeypatch):
    copy, declared = copy_of("smolvlm"), {"quant_method": "gptq", "sym": False}
    copy.edit("config.json", lambda config: config.update(quantization_config=declared))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(hardware, "find_spec", bool)
    monkeypatch.delattr(loader, "with_weights")
    settings = ThinkerSettings(model={"source": str(copy.folder)}, gpus=1, dtype="bfloat16")
    with pytest.raises(StartError, match="sym: false"):
        loader.load(settings, scratch=None)


def with_also(name):
    return lambda tensors: tensors | {name: torch.ones(64)}


def halved(name):
    return lambda tensors: tensors | {name: tensors[name][:3].clone()}


def assert_both_engines_refuse(folder, cause):
    assert cause in refusal(folder)
    with pytest.raises(StartError, match=cause):
        load("language_model", folder)


@pytest.mark.parametrize(
    ("scheme", "spoil", "cause"),
    [
        ("fp8", without(f"{LAYER}.weight_scale_inv"), "no scales"),
        ("fp8", halved(f"{LAYER}.weight_scale_inv"), "3 scales"),
        ("fp8", with_also(f"{LAYER}.qzeros"), "has qzeros"),
        ("modelopt-nvfp4", without(f"{LAYER}.weight_scale_2"), "lacks weight_scale_2"),
        ("awq", without(f"{LAYER}.qzeros"), "lacks qzeros"),
        ("awq", without(f"{LAYER}.qweight"), "lacks qweight"),
        ("awq", halved(f"{LAYER}.qweight"), "has the shape"),
        ("gptq", with_also(f"{LAYER}.bias"), "nothing uses"),
        ("ct-int4-asymmetric", without(f"{LAYER}.weight_zero_point"), "lacks weight_zero_point"),
        ("ct-int4-reordered", without(f"{LAYER}.weight_g_idx"), "lacks weight_g_idx"),
    ],
)
def test_a_quantised_weight_with_a_part_too_few_or_many_is_refused(tmp_path, scheme, spoil, cause):
    folder, _ = quantised.write(tmp_path, "qwen3_omni", scheme)
    rewrite(folder, spoil)
    assert_both_engines_refuse(folder, cause)


@pytest.mark.parametrize("scheme", ["fp8", "awq", "ct-int4"])
def test_quantised_tensors_with_no_config_are_refused(tmp_path, scheme):
    folder, _ = quantised.write(tmp_path, "qwen3_omni", scheme)
    Copy(folder).edit("config.json", lambda config: config.pop("quantization_config"))
    assert_both_engines_refuse(folder, "no quantization_config")


@pytest.mark.parametrize(
    "name",
    [f"{LAYER}.lora_A.weight", f"{LAYER}.weight_scale", "thinker.model.layers.9.norm.weight"],
)
def test_a_tensor_of_the_language_model_that_nothing_uses_is_refused(copy_of, name):
    folder = copy_of("qwen3_omni").folder
    rewrite(folder, with_also(name))
    assert_both_engines_refuse(folder, name)


def test_so_is_one_inside_an_encoders_layer(copy_of):
    folder = copy_of("qwen3_omni").folder
    rewrite(folder, with_also("thinker.visual.blocks.0.attn.smoothing"))
    with pytest.raises(StartError, match=r"nothing uses, such as .*attn\.smoothing"):
        load("encoders", folder)


def test_tensors_that_change_no_answer_may_be_there(tmp_path):
    folder, _ = quantised.write(tmp_path, "qwen3_omni", "gptq")
    names = f"{LAYER}.bias", f"{LAYER}.input_scale", "thinker.model.rotary_emb.inv_freq"
    rewrite(folder, lambda tensors: tensors | {name: torch.zeros(64) for name in names})
    check(folder)
    load("language_model", folder)
