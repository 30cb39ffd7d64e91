"""The estimate for a model with linear attention, at Qwen3.5's published sizes."""

import json

import pytest

from omnipipe.cli.fit import describe
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.protocol.units import GiB
from omnipipe.thinker.memory import advice
from omnipipe.thinker.memory.estimate import ModelSize
from testbed import tiny
from testbed.planning import at
from tests.thinker.memory.test_estimate import fit

SHARED = {"vocab_size": 248320, "max_position_embeddings": 262144, "num_attention_heads": 16}
TEXT = {
    "qwen3_5": {  # 27B
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_hidden_layers": 64,
        "num_attention_heads": 24,
        "linear_num_value_heads": 48,
    },
    "qwen3_5_moe": {  # 35B-A3B
        "hidden_size": 2048,
        "num_hidden_layers": 40,
        "num_experts": 256,
        "moe_intermediate_size": 512,
    },
}
STATE = 48 * (48 * 128 * 128 * 4 + (2 * 16 + 48) * 128 * 3 * 2)
"""The bytes of one of the 27B's."""


def published(folder, model_type):
    text = SHARED | TEXT[model_type]
    vision = {"patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2}
    config = {
        "model_type": model_type,
        "text_config": text,
        "vision_config": vision | {"out_hidden_size": text["hidden_size"]},
        "image_token_id": 248056,
        "video_token_id": 248057,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return ModelSize.of(at(folder))


@pytest.fixture
def dense(tmp_path):
    return published(tmp_path, "qwen3_5")


@pytest.mark.parametrize(
    ("model_type", "gib", "token_kib"), [("qwen3_5", 50.1, 64), ("qwen3_5_moe", 64.6, 20)]
)
def test_only_the_layers_with_full_attention_have_kv(tmp_path, model_type, gib, token_kib):
    result = fit(published(tmp_path, model_type), 80)
    assert result.gpus[0]["language_model"] / GiB == pytest.approx(gib, abs=0.05)
    assert result.gpus[0]["kv_cache"] == result.kv_tokens * token_kib * 1024
    assert 0 <= 80 * GiB - sum(result.gpus[0].values()) < token_kib * 1024


@pytest.mark.parametrize("gib", [64, 80, 141])
def test_as_many_requests_run_as_half_of_the_memory_left_has_states_for(dense, gib):
    result = fit(dense, gib)
    states, kv = (result.gpus[0][part] for part in ("states", "kv_cache"))
    assert states == (5 * result.batches.requests + 1) * STATE
    # The KV cache also gets what the logits of fewer requests leave.
    assert states - 2 * STATE <= kv < states + 10 * STATE + GiB
    assert "linear attention's states" in describe("27B", result, [])


def test_a_number_of_requests_that_is_set_is_kept_and_advised_against_if_it_cannot_fit(dense):
    assert fit(dense, 80, max_requests=20).gpus[0]["states"] == 101 * STATE
    assert not fit(dense, 80, max_requests=128).fits
    first, *_ = advice.alternatives(dense, ThinkerSettings(max_requests=128), 80 * GiB)
    assert first == f"no --max-requests ({fit(dense, 80).kv_tokens:,} tokens)"


def test_gpus_the_engine_and_its_arguments_change_the_pool(dense):
    def states(*arguments, **settings):
        result = fit(dense, 80, max_requests=8, engine_args=arguments, **settings)
        return result.batches.requests, result.gpus[-1]["states"] / STATE

    assert states(gpus=2) == (8, 41 / 2)
    assert states("--mamba-ssm-dtype=bfloat16") == (8, pytest.approx(41 / 2, rel=0.02))
    assert states("--max-mamba-cache-size=12") == (2, 12 + 1)
    assert states("--max-mamba-cache-size=99") == (8, 99 + 1)
    assert states(engine="transformers") == (8, 8 + 1)


@pytest.mark.slow
def test_a_state_has_as_many_values_as_transformers_keeps():
    import torch

    from omnipipe.models.qwen3_5.language_model import Qwen35LanguageModel

    checkpoint = at(tiny.checkpoint("qwen3_5_moe"))
    model = Qwen35LanguageModel(ModuleLoader(checkpoint, "cpu", torch.float32))
    model.forward(model.embed(torch.arange(9)), torch.zeros(3, 9), None, cache := model.new_cache())
    state, layers = ModelSize.of(checkpoint).footprint.decoder.state, cache.layers[::2]
    assert state.recurrent_values == sum(each.recurrent_states[0].numel() for each in layers)
    # It keeps the newest input too, which SGLang does not.
    assert state.convolution_values == sum(each.conv_states[0][..., 1:].numel() for each in layers)
