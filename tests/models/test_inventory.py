"""What SGLang would load as garbage is refused from the checkpoint's headers."""

import pytest
import torch

from omnipipe.models.common.weights import inventory
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker import hardware, loader
from testbed import tiny
from testbed.planning import at
from tests.models.test_weights import load, rewrite

pytestmark = pytest.mark.slow

EXPERTS = "thinker.model.layers.1.mlp.experts"
EXPERT = f"{EXPERTS}.3.up_proj.weight"


def check(folder):
    inventory.check(at(folder), family_of(at(folder)).torch_parts().language_shapes(at(folder)))


def refusal(folder):
    with pytest.raises(StartError) as raised:
        check(folder)
    assert raised.value.failure == StartFailure.MODEL_BROKEN
    return raised.value.message


def without(part):
    return lambda tensors: {name: each for name, each in tensors.items() if part not in name}


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_whole_checkpoint_passes(family):
    check(tiny.checkpoint(family))


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3_omni", EXPERT),
        ("qwen3_omni", "thinker.lm_head.weight"),
        ("smolvlm", "model.text_model.norm.weight"),
        ("smolvlm", "lm_head.weight"),
    ],
)
def test_a_missing_tensor_is_named(copy_of, family, name):
    folder = copy_of(family).folder
    rewrite(folder, without(name))
    assert name in refusal(folder)


def test_a_tied_head_need_not_be_there(copy_of):
    copy = copy_of("smolvlm")
    rewrite(copy.folder, without("lm_head"))
    copy.edit("config.json", lambda config: config.update(tie_word_embeddings=True))
    check(copy.folder)


@pytest.mark.parametrize(
    ("change", "said"),
    [(lambda each: each[:1].clone(), "in the shape"), (torch.Tensor.char, "as I8")],
)
def test_a_tensor_that_does_not_fit_is_named(copy_of, change, said):
    folder = copy_of("qwen3_omni").folder
    rewrite(folder, lambda tensors: tensors | {EXPERT: change(tensors[EXPERT])})
    assert f"{EXPERT} {said}" in refusal(folder)


def test_stacked_experts_are_refused_by_name_before_sglang_starts(copy_of, monkeypatch):
    folder = copy_of("qwen3_omni").folder
    stacked = {
        f"{EXPERTS}.gate_up_proj": torch.zeros(4, 128, 64),
        f"{EXPERTS}.down_proj": torch.zeros(4, 64, 64),
    }
    rewrite(folder, lambda tensors: without(EXPERTS)(tensors) | stacked)
    monkeypatch.setattr(hardware, "find_spec", bool)
    settings = ThinkerSettings(model={"source": str(folder)}, engine="sglang", gpus=0)
    with pytest.raises(StartError, match=f"stacked, as in {EXPERTS}.gate_up_proj"):
        loader.load(settings, scratch=None)


def check_prefixes(folder):
    inventory.check_prefixes(at(folder), family_of(at(folder)).tensor_prefixes)


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_every_family_knows_the_parts_of_its_checkpoints(name):
    check_prefixes(tiny.checkpoint(name))


def test_saved_buffers_and_heads_that_change_no_answer_may_lie_outside_the_parts(copy_of):
    folder = copy_of("smolvlm").folder
    names = "position_ids", "model.rotary_emb.inv_freq", "mtp.fc.weight"
    names += "v_head.summary.weight", "value_head.bias"
    rewrite(folder, lambda tensors: tensors | {name: torch.ones(2) for name in names})
    check_prefixes(folder)


@pytest.mark.parametrize("engine", ["transformers", "sglang"])
@pytest.mark.parametrize("name", ["stray", "thinker.model_adapter.weight"])
def test_a_tensor_outside_every_part_stops_the_start(copy_of, monkeypatch, engine, name):
    folder = copy_of("qwen3_omni").folder
    rewrite(folder, lambda tensors: tensors | {name: torch.ones(2)})
    monkeypatch.setattr(hardware, "find_spec", bool)
    settings = ThinkerSettings(model={"source": str(folder)}, engine=engine, gpus=0)
    with pytest.raises(StartError, match=f"nothing uses, such as {name}") as raised:
        loader.load(settings, scratch=None)
    assert raised.value.failure == StartFailure.MODEL_BROKEN


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3_omni", "thinker.visual.blocks.99.norm1.weight"),
        ("qwen3_omni", "thinker.audio_tower.layers.99.fc1.weight"),
        ("qwen3_vl", "model.visual.blocks.99.norm1.weight"),
        ("smolvlm", "model.vision_model.encoder.layers.99.layer_norm1.weight"),
        ("janus", "model.aligner.adapter.weight"),
    ],
)
def test_an_encoder_with_a_layer_too_many_is_refused(copy_of, family, name):
    folder = copy_of(family).folder
    load("encoders", folder)
    rewrite(folder, lambda tensors: tensors | {name: torch.ones(2)})
    with pytest.raises(StartError, match=f"nothing uses, such as {name}"):
        load("encoders", folder)
