"""Qwen3-Omni with configs of the real size and no weights."""

import math

import pytest
import torch
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.qwen3_omni_moe import modeling_qwen3_omni_moe as omni

from omnipipe.models.common.weights.loading import ModuleLoader, places
from omnipipe.models.qwen3_omni.encoders import AUDIO, VISION
from omnipipe.models.qwen3_omni.language_model import HEAD, TEXT
from omnipipe.models.registry import family_of, planner_for
from testbed.planning import ask, at, attach, film, positions_of
from testbed.tiny import qwen3_omni

pytestmark = pytest.mark.slow

GIB = 1024**3


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full-size")
    qwen3_omni.write_configs(folder, full_size=True)
    return at(folder)


@pytest.fixture(scope="module")
def published(checkpoint):
    """The name and shape of each tensor that transformers saves for the whole model."""
    with torch.device("meta"):
        config = omni.Qwen3OmniMoeConfig.from_pretrained(checkpoint.folder)
        model = omni.Qwen3OmniMoeForConditionalGeneration(config)
    saved = revert_weight_conversion(model, model.state_dict())
    return {name: tuple(tensor.shape) for name, tensor in saved.items()}


def wanted(module, prefix):
    return {name: tuple(place.shape) for name, place in places(module, prefix)}


def under(published, *prefixes):
    return {name: shape for name, shape in published.items() if name.startswith(prefixes)}


def bfloat16_gib(shapes):
    return 2 * sum(map(math.prod, shapes.values())) / GIB


def test_ten_minutes_of_video_with_sound_fit_the_context(checkpoint):
    planner = planner_for(checkpoint)
    plan = ask(planner, attach(film(600, 1920, 1080, sound=True)), "What happens?")
    pictures, sound = plan.prompt.media
    assert (planner.context_length, planner.stop_token_ids) == (65536, (151645,))
    assert 0.95 * 65536 / 4 < pictures.num_embeddings <= 65536 / 4
    assert sound.num_embeddings == 600 * 13
    assert plan.max_tokens == 2048
    assert positions_of(plan.prompt).max() + plan.max_tokens < 65536
    assert plan.decodings[0].target.times[-1] > 599.9
    first, last = pictures.spans[0].start, sound.spans[-1].start + sound.spans[-1].length
    assert plan.prompt.token_ids[first - 2 : first + 1] == [151652, 151669, 151656]
    assert plan.prompt.token_ids[last - 1 : last + 2] == [151675, 151670, 151653]


def test_the_encoders_want_exactly_the_checkpoints_encoder_tensors(checkpoint, published):
    encoders = (
        family_of(checkpoint)
        .torch_parts()
        .encoders(ModuleLoader(checkpoint, "meta", torch.bfloat16))
    )
    shapes = wanted(encoders.vision, VISION) | wanted(encoders.audio, AUDIO)
    assert shapes == under(published, "thinker.visual.", "thinker.audio_tower.")
    assert bfloat16_gib(shapes) == pytest.approx(2.2, abs=0.05)
    assert (encoders.width("video"), encoders.width("audio")) == (4 * 2048, 2048)


def test_the_language_model_wants_exactly_the_checkpoints_decoder_tensors(checkpoint, published):
    language = (
        family_of(checkpoint)
        .torch_parts()
        .language_model(ModuleLoader(checkpoint, "meta", torch.bfloat16))
    )
    shapes = wanted(language.model, TEXT) | {f"{HEAD}.weight": tuple(language.head.shape)}
    assert shapes == under(published, "thinker.model.", "thinker.lm_head.")
    assert shapes["thinker.model.layers.47.mlp.experts.127.up_proj.weight"] == (768, 2048)
    assert bfloat16_gib(under(published, "thinker.")) == pytest.approx(59, abs=0.5)


def test_the_loader_would_find_every_tensor_of_the_talker_and_code2wav(checkpoint, published):
    config = omni.Qwen3OmniMoeConfig.from_pretrained(checkpoint.folder)
    builders = {
        "talker": lambda: omni.Qwen3OmniMoeTalkerForConditionalGeneration(config.talker_config),
        "code2wav": lambda: omni.Qwen3OmniMoeCode2Wav(config.code2wav_config),
    }
    for prefix, build in builders.items():
        module = ModuleLoader(checkpoint, "meta", torch.bfloat16).load(build, prefix)
        assert wanted(module, prefix) == under(published, f"{prefix}.")
