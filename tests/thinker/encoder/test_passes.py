"""What one pass of the encoders asks of the device."""

import pytest
import torch

from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.registry import family_of
from omnipipe.thinker.encoder.passes import run_pass
from testbed import tiny
from testbed.planning import at
from tests.thinker.device_use import Transfers

pytestmark = pytest.mark.slow


def encoders_of(name, device):
    checkpoint = at(tiny.checkpoint(name))
    return (
        family_of(checkpoint)
        .torch_parts()
        .encoders(ModuleLoader(checkpoint, device, torch.float32))
    )


def counted_pass(encoders, kind, shapes):
    dtype = torch.float32 if kind == "audio" else torch.uint8
    with Transfers() as transfers:
        run_pass(encoders, kind, [torch.zeros(shape, dtype=dtype) for shape in shapes])
    return transfers


@pytest.mark.parametrize(
    "name",
    [
        *("qwen3_omni", "qwen3_vl", "moss_vl", "llava", "llava_onevision", "gemma3", "janus"),
        *("gemma4", "gemma4_moe", "gemma4_unified"),
    ],
)
def test_a_pass_waits_only_for_one_copy_of_its_output(name):
    encoders = encoders_of(name, "meta")
    for kind, shape in encoders.warm_up_shapes().items():
        transfers = counted_pass(encoders, kind, [shape] * 3)
        output = (3 * encoders.num_embeddings(kind, shape), encoders.width(kind))
        assert transfers.downloads == [output, ()]  # the second is the check for NaN
        assert transfers.blocking == 0


@pytest.mark.parametrize(
    ("kind", "shapes", "calls_per_layer"),
    [
        ("video", [(2, 64, 96, 3)] * 20, 1),
        ("image", [(1, 64, 96, 3), (1, 32, 32, 3), (1, 96, 64, 3), (1, 32, 32, 3)], 2),
        ("audio", [(800, 128), (7, 128), (1210, 128), (60, 128), (333, 128)], 1),
    ],
)
def test_windows_share_calls_of_attention(kind, shapes, calls_per_layer):
    encoders = encoders_of("qwen3_omni", "meta")
    layers = encoders.audio.layers if kind == "audio" else encoders.vision.blocks
    calls = counted_pass(encoders, kind, shapes).calls["scaled_dot_product_attention"]
    assert calls == calls_per_layer * len(layers)


def test_a_batch_of_clips_gives_what_transformers_gives_for_each_alone(oracle):
    generator = torch.Generator().manual_seed(0)
    lengths = (1, 2, 9, 55, 99, 100, 101, 799, 800, 801, 1599)
    clips = [torch.randn(length, 128, generator=generator) for length in lengths]
    encoded = run_pass(encoders_of("qwen3_omni", "cpu"), "audio", clips)
    for clip, found in zip(clips, encoded, strict=True):
        with torch.no_grad():
            expected = oracle._model.audio_tower(clip.T, torch.tensor([len(clip)]))
        torch.testing.assert_close(found, expected.last_hidden_state, atol=1e-4, rtol=0)


def test_cudnn_attention_is_off_without_a_talker():
    torch.backends.cuda.enable_cudnn_sdp(True)
    encoders_of("smolvlm", "meta")
    assert not torch.backends.cuda.cudnn_sdp_enabled()
