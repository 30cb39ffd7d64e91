"""Adapters that PEFT has saved are read whole, or refused with the reason."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

from omnipipe.checkpoint.adapter import obtain_adapter
from omnipipe.models.registry import family_of
from omnipipe.protocol.adapters import AdapterEntry
from omnipipe.thinker.adapters.base_model import names_differ
from omnipipe.thinker.adapters.reader import AdapterReader
from omnipipe.thinker.errors import AdapterError
from testbed import adapters, tiny
from testbed.planning import at

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

QUERIES = r".*text_model.*\.q_proj"
FIRST = "base_model.model.model.text_model.layers.0.self_attn.q_proj"


def model(name="smolvlm", seed=0):
    return AutoModelForImageTextToText.from_pretrained(tiny.checkpoint(name, seed))


def read(folder, name="smolvlm", dtype=torch.float32):
    checkpoint = at(tiny.checkpoint(name))
    decoder = family_of(checkpoint).footprint(checkpoint).decoder
    files = obtain_adapter(AdapterEntry("a", str(folder)), None)
    return AdapterReader(checkpoint, decoder, dtype, max_rank=8).read(files)


def refusal(folder, *arguments, **options):
    with pytest.raises(AdapterError) as caught:
        read(folder, *arguments, **options)
    return f"{caught.value.reason}: {caught.value}"


@pytest.fixture(scope="module")
def _plain(tmp_path_factory):
    return adapters.write_random(model(), tmp_path_factory.mktemp("plain"), target_modules=QUERIES)


@pytest.fixture
def plain(_plain, tmp_path):
    return shutil.copytree(_plain, tmp_path / "plain")


def configure(folder, **changes):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder


def rewrite(folder, change):
    file = folder / "adapter_model.safetensors"
    save_file(change({name: each.clone() for name, each in load_file(file).items()}), file)
    return folder


def test_each_update_is_what_peft_would_merge(tmp_path):
    from peft import PeftModel

    patterns = {"rank_pattern": {"up_proj": 2, "p_proj": 7}, "alpha_pattern": {r"0\.mlp\..*": 3}}
    config = {"r": 4, "use_rslora": True, "target_modules": "all-linear", **patterns}
    adapters.write_random(model(), tmp_path, trains=lambda name: "text_model" in name, **config)
    before = model().model.text_model.state_dict()
    after = PeftModel.from_pretrained(model(), tmp_path).merge_and_unload().model.text_model
    changes = {name: weight - before[name] for name, weight in after.state_dict().items()}
    updates = read(tmp_path)
    assert {f"{name}.weight" for name in updates} == {n for n in changes if changes[n].any()}
    for name, (a, b) in updates.items():
        torch.testing.assert_close(b @ a, changes[f"{name}.weight"])


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"target_modules": ["q_proj"]}, "Unsupported: it changes model.vision_model."),
        ({"target_modules": ["proj"]}, "Unsupported: it changes model.connector."),
        ({"target_modules": ["lm_head"]}, "Unsupported: it changes lm_head,"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens.lora_embedding_A"),
        ({"modules_to_save": ["lm_head"]}, "Unsupported: it has the tensor"),
        ({"trainable_token_indices": [5]}, "Unsupported: it has the tensor"),
        ({"lora_bias": True}, "lora_B.bias"),
        ({"use_dora": True}, "Unsupported: it sets use_dora"),
        ({"init_lora_weights": "pissa"}, "Unsupported: its initialisation, pissa"),
        ({"r": 9}, "RankTooHigh: it has rank 9"),
        ({"rank_pattern": {r"1\.self_attn\.q_proj": 16}}, "RankTooHigh: it has rank 16"),
    ],
)
def test_what_cannot_be_applied_is_refused(config, words, tmp_path):
    adapters.write_random(model(), tmp_path, **{"target_modules": QUERIES} | config)
    assert words in refusal(tmp_path)


@pytest.mark.parametrize("targets", [["mlp.experts.down_proj"], ["mlp.gate.weight"]])
def test_experts_and_routers_are_refused(targets, tmp_path):
    config = {"target_modules": ["v_proj"], "target_parameters": targets}
    adapters.write_random(model("qwen3_vl_moe"), tmp_path, **config)
    assert "Unsupported: it changes model.language_model.layers" in refusal(
        tmp_path, "qwen3_vl_moe"
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"peft_type": "IA3"}, "Unsupported: it is of the type IA3"),
        ({"alora_invocation_tokens": [1]}, "Unsupported: it sets alora_invocation_tokens"),
        ({"layer_replication": [[0, 1]]}, "Unsupported: it sets layer_replication"),
        ({"use_a_later_feature": True}, "Unsupported: it sets use_a_later_feature"),
        ({"r": 4}, "Broken: its tensors"),
        ({"r": 0}, "Broken: its adapter_config.json"),
        ({"alpha_pattern": {"(": 1}}, "Broken: its adapter_config.json"),
        ({"alpha_pattern": {r"(.|\D|[a-z._])*\d{3}": 1}}, "is too slow to match"),
    ],
)
def test_a_config_that_is_not_plain_lora_is_refused(plain, changes, words):
    assert words in refusal(configure(plain, **changes))


def test_a_later_feature_that_is_off_changes_nothing(plain):
    assert read(configure(plain, use_a_later_feature=False))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: {}, "Broken: its adapter_model.safetensors has no tensors"),
        (
            lambda t: {n: t[n] for n in t if n != f"{FIRST}.lora_A.weight"},
            "Broken: it has only one",
        ),
        (lambda t: {n: t[n] * torch.nan for n in t}, "not finite"),
        (lambda t: {n: t[n].long() for n in t}, "Broken: its tensors"),
        (
            lambda t: {n: t[n].repeat(1, 2) if "_A" in n else t[n] for n in t},
            "WrongBase: it is for",
        ),
        (lambda t: {n.replace(".0.", ".99."): t[n] for n in t}, "WrongBase: it changes"),
    ],
)
def test_wrong_tensors_are_refused(plain, change, words):
    assert words in refusal(rewrite(plain, change))


def test_a_matrix_that_only_other_layers_have_is_one_that_the_model_lacks(plain):
    module = "model.language_model.layers.1.self_attn.v_proj"  # its values are its keys
    pair = {f"{module}.lora_{side}.weight": torch.ones(8, 8) for side in "AB"}
    configure(rewrite(plain, lambda _: pair), base_model_name_or_path=None)
    expected = f"WrongBase: it changes {module}, which this model lacks"
    assert refusal(plain, "gemma4_unified") == expected


def test_values_that_overflow_the_thinkers_precision_are_refused(plain):
    assert read(configure(plain, lora_alpha=1e9))
    assert "not finite" in refusal(plain, dtype=torch.float16)


def test_a_file_that_is_cut_short_is_refused(plain):
    file = plain / "adapter_model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    assert "Broken: its files cannot be read" in refusal(plain)


def test_an_adapter_of_other_weights_of_the_same_shapes_is_refused(tmp_path):
    adapters.write_random(model(seed=1), tmp_path, target_modules=QUERIES)
    assert "WrongBase: it was trained on" in refusal(tmp_path)


def test_an_adapter_of_a_rounded_copy_is_taken(plain, tmp_path):
    copy = shutil.copytree(tiny.checkpoint("smolvlm"), tmp_path / "smolvlm-copy")
    for shard in copy.glob("*.safetensors"):
        save_file({name: each.bfloat16() for name, each in load_file(shard).items()}, shard)
    assert read(configure(plain, base_model_name_or_path=str(copy)))


OMNI = "Qwen/Qwen3-Omni-30B-A3B-Instruct"
IN_CACHE = "/root/.cache/hub/models--Qwen--Qwen3-Omni-30B-A3B-{}/snapshots/0a1b"


@pytest.mark.parametrize(
    ("named", "served", "is_repository", "differ"),
    [
        (OMNI, OMNI, True, False),
        (OMNI, "someone/Qwen3-Omni-30B-A3B-Instruct-AWQ-4bit", True, False),
        ("unsloth/gemma-3-4b-it-unsloth-bnb-4bit", "google/gemma-3-4b-it", True, False),
        (IN_CACHE.format("Instruct"), OMNI, True, False),
        ("/data/base", OMNI, True, False),
        ("", OMNI, True, False),
        (OMNI, "/models/qwen3-omni", False, False),
        (OMNI, "bucket/v3", False, False),
        (OMNI, "Qwen/Qwen3-Omni-30B-A3B-Thinking", True, True),
        ("google/gemma-3-4b", "google/gemma-3-4b-it", True, True),
        (IN_CACHE.format("Thinking"), OMNI, True, True),
        (OMNI, "/models/Qwen3-Omni-30B-A3B-Thinking/", False, True),
    ],
)
def test_a_base_of_another_name_differs_only_when_that_is_clear(
    named, served, is_repository, differ
):
    assert names_differ(named, served, is_repository=is_repository) == differ
