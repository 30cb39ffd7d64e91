"""The estimate, its advice, and the page and the examples that rest on it."""

import itertools
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.protocol.units import GiB
from omnipipe.thinker.memory import advice
from omnipipe.thinker.memory.estimate import ModelSize, estimate
from omnipipe.thinker.memory.weights import Weights, packing_of
from scripts import which_gpu_page
from testbed import tiny
from testbed.needs import ROOT
from testbed.planning import at

EXPERTS = 48 * 128 * 3 * 2048 * 768
ATTENTION = 48 * 2 * 2048 * (4096 + 512)
INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "group_size": 32}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("full-size")


@pytest.fixture(scope="module")
def models(folder):
    return which_gpu_page.full_size_models(folder)


def fit(model, gib, /, **settings):
    return estimate(model, ThinkerSettings(**settings), int(gib * GiB))


def test_the_page_is_fresh(models):
    assert which_gpu_page.PAGE.read_text() == which_gpu_page.page(models), "run `make generate`"


def test_every_example_holds_its_whole_context_on_the_smallest_such_card(models):
    assert {path.name for path in ROOT.glob("examples/gpu-*")} == which_gpu_page.EXAMPLES.keys()
    for name in which_gpu_page.EXAMPLES:
        result = which_gpu_page.of_example(name, models)
        assert result.fits, name
        assert result.kv_tokens >= result.context_length >= 8192, name


def test_the_published_sizes_come_out(models):
    result = fit(models["bfloat16"], 80)
    parts = result.gpus[0]
    assert parts["language_model"] / GiB == pytest.approx(56.9, abs=0.05)
    assert parts["kv_cache"] == result.kv_tokens * 96 * 1024
    assert 0 <= 80 * GiB - sum(parts.values()) < 96 * 1024


def test_each_gpu_holds_its_share_and_only_the_first_the_encoders(models):
    one, four, eight = (fit(models["bfloat16"], 80, gpus=gpus) for gpus in (1, 4, 8))
    assert ["encoders" in parts for parts in four.gpus] == [True, False, False, False]
    share = four.gpus[3]["language_model"] / one.gpus[0]["language_model"]
    assert 1 / 4 < share < 1.01 / 4
    # With four KV heads, eight GPUs each hold a copy of one.
    assert [each.gpus[-1]["kv_cache"] // each.kv_tokens for each in (four, eight)] == [
        24 * 1024
    ] * 2
    with pytest.raises(StartError, match="among 3 GPUs"):
        fit(models["bfloat16"], 80, gpus=3)


def test_gpus_that_cut_through_fp8_blocks_are_refused_unless_each_has_whole_experts(models):
    with pytest.raises(StartError, match=r"FP8 weights .* among 4 GPUs; .* to 1 or 2$"):
        fit(models["FP8"], 80, gpus=4)
    assert fit(models["FP8"], 80, gpus=4, engine_args=("--ep-size=4",)).fits


def test_a_small_kv_cache_that_was_asked_for_fits(models):
    settings = ThinkerSettings(engine_args=("--max-total-tokens=2048",))
    assert estimate(models["bfloat16"], settings, 80 * GiB).fits
    assert not estimate(models["bfloat16"], settings, 40 * GiB).fits
    advised = advice.alternatives(models["bfloat16"], settings, 80 * GiB)
    assert advised == ["a larger --max-total-tokens, or none"]


def test_config_json_alone_gives_the_published_picture_limit(models, folder, tmp_path):
    shutil.copy(folder / "config.json", tmp_path)
    assert fit(ModelSize.of(at(tmp_path)), 80) == fit(ModelSize.of(at(folder)), 80)


def test_a_talker_on_its_own_gpu_costs_no_kv_cache_but_must_fit_there(models):
    apart = {"speech": True, "speech_gpus": 1}
    assert fit(models["FP8"], 80, **apart).kv_tokens == fit(models["FP8"], 80).kv_tokens
    assert fit(models["FP8"], 80, speech=True).kv_tokens < fit(models["FP8"], 80).kv_tokens
    small = {"gpus": 8, "image_max_pixels": 2**20}
    assert fit(models["4-bit"], 12, **small).fits
    assert not fit(models["4-bit"], 12, **small, **apart).fits


def test_the_reserve_follows_the_largest_picture_that_can_come(models):
    def reserve(**settings):
        result = fit(models["bfloat16"], 80, tower_batch_tokens=16, **settings)
        return result.encoder_block_bytes / result.picture.embeddings, result.picture.embeddings

    each, _ = reserve()
    assert reserve(image_max_pixels=2**20) == (each, 1024)
    assert reserve(image_max_pixels=2**20, video_max_pixels=2**22) == (each, 4096)
    assert reserve(model={"context_length": 4096}) == (each, 4096)


def test_batches_shrink_with_the_card_and_only_when_memory_is_short(models):
    roomy = [fit(models["4-bit"], gib).batches for gib in (180, 80, 48)]
    assert [(each.prefill_tokens, each.requests) for each in roomy] == [
        (16384, 128),
        (8192, 128),
        (4096, 128),
    ]
    assert fit(models["4-bit"], 26).batches.requests == 32
    assert fit(models["4-bit"], 26, max_requests=200).batches.requests == 200


def test_engine_arguments_and_the_engine_change_the_estimate(models):
    def weights(name, **settings):
        return fit(models[name], 200, **settings).gpus[0]["language_model"]

    plain = fit(models["bfloat16"], 80).kv_tokens
    halved = fit(models["bfloat16"], 80, engine_args=("--kv-cache-dtype", "fp8_e4m3", "--other"))
    assert halved.kv_tokens // 2 == plain
    assert fit(models["bfloat16"], 80, engine_args=("--max-total-tokens=70k",)).kv_tokens == 70_000
    assert weights("bfloat16", engine_args=("--quantization=fp8",)) == weights("FP8")
    assert weights("4-bit", engine="transformers") == weights("bfloat16")
    assert weights("4-bit", dtype="float32") == 2 * weights("bfloat16")


@pytest.mark.parametrize(
    ("declared", "experts", "attention"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 1 + 4 / 128**2, 1 + 4 / 128**2),
        ({"quant_method": "awq", "modules_to_not_convert": ["self_attn"]}, 0.5 + 2.5 / 128, 2),
        ({"bits": 8, "group_size": 64, "dynamic": {"-:.*attn.*": {}}}, 1 + 3 / 64, 2),
        ({"extra_config": {".*self_attn.*": {"bits": 16}}}, 0.5 + 2.5 / 128, 2),
        ({"config_groups": {"a": {"weights": INT4}}, "ignore": ["re:.*attn"]}, 0.5625, 2),
        (
            {
                "config_groups": {"a": {"weights": INT4}},
                "ignore": [
                    "talker.model.layers.0.self_attn.q_proj",
                    "thinker.model.layers.4.mlp.gate",
                ],
            },
            0.5625,
            0.5625,
        ),
    ],
)
def test_each_methods_bytes_for_a_weight(models, declared, experts, attention):
    plain = models["bfloat16"]
    saved = (2 - experts) * EXPERTS + (2 - attention) * ATTENTION
    packed = Weights(plain.footprint.decoder, packing_of(declared))
    assert packed.on_each_gpu(1, 2) == pytest.approx(plain.stored.on_each_gpu(1, 2) - saved, abs=1)


def test_a_prompt_that_is_prefilled_whole_leaves_room_for_its_activations(models):
    model = models["bfloat16"]
    whole = fit(replace(model, dimensions=replace(model.dimensions, bidirectional=True)), 80)
    assert whole.batches.prefill_tokens == -1
    assert whole.gpus[0]["slack"] > 2 * fit(model, 80).gpus[0]["slack"]


def test_all_advice_is_true_and_short_enough_for_a_status(models):
    for (name, model), gib, speech in itertools.product(
        models.items(), (16, 24, 48), (False, True)
    ):
        given = {"gpus": 1, "speech": speech}
        if (result := fit(model, gib, **given)).fits:
            continue
        with pytest.raises(StartError) as raised:
            advice.check(model, ThinkerSettings(**given), result)
        assert raised.value.failure == StartFailure.MODEL_TOO_LARGE
        assert len(raised.value.message) < 600
        for words in raised.value.message.partition("What would fit: ")[2].split("; "):
            numbers = {k: int(n) for k, n in re.findall(r"(gpus|Gpus|Pixels|of):? (\d+)", words)}
            weights = next((each for each in models if f"{each} checkpoint" in words), name)
            followed = fit(
                models[weights],
                numbers.get("of", gib),
                gpus=numbers.get("gpus", 1),
                speech=speech,
                speech_gpus=numbers.get("Gpus", 0),
                image_max_pixels=numbers.get("Pixels"),
            )
            assert followed.fits, words
            assert "of" in numbers or f"({followed.kv_tokens:,} tokens)" in words


@pytest.mark.slow
@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_every_tiny_checkpoint_fits_a_small_card(name):
    assert fit(ModelSize.of(at(tiny.checkpoint(name))), 16, speech=True).fits


def test_adapters_take_their_slots_from_the_kv_cache(models):
    model, adapters = next(iter(models.values())), {"adapters_file": "list"}
    # For each of 48 layers, the inputs and outputs of three fused matrices and of the fourth.
    slot = 48 * (3 * 2048 + 5120 + 4096 + 2048) * 64 * 2
    plain, adapted = fit(model, 141), fit(model, 141, **adapters)
    assert "adapters" not in plain.gpus[0]
    assert adapted.gpus[0]["adapters"] == 5 * slot
    lost = plain.gpus[0]["kv_cache"] - adapted.gpus[0]["kv_cache"]
    assert lost == pytest.approx(5 * slot, rel=0.001)
    small = fit(model, 141, max_adapter_rank=16, max_batch_adapters=1, **adapters)
    assert small.gpus[0]["adapters"] == 2 * slot // 4
    halves = [gpu["adapters"] for gpu in fit(model, 141, gpus=2, **adapters).gpus]
    assert halves == [5 * 48 * (3 * 2048 + 2560 + 2048 + 2048) * 64 * 2] * 2


def run_fit(*arguments):
    without_torch = (
        "import sys; sys.modules['torch'] = None; import omnipipe.cli.main as m; m.main()"
    )
    command = [sys.executable, "-c", without_torch, "fit", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_command_needs_only_configs_and_no_torch(models, folder):
    report = json.loads(run_fit(folder, "--gpu-memory=24Gi", "--gpus=2", "--json").stdout)
    expected = fit(ModelSize.of(at(folder)), 24, gpus=2)
    assert (report["fits"], report["kv_tokens"]) == (True, expected.kv_tokens)
    assert report["parts"] == expected.gpus[0]
    assert "It does not fit" in run_fit(folder, "--gpu-memory=8Gi").stdout
    assert "LoRA adapters" in run_fit(folder, "--gpu-memory=80Gi", "--adapters=a=/a").stdout
    refused = run_fit(folder, "--gpu-memory=80")
    assert (refused.returncode, "such as 80Gi" in refused.stderr) == (2, True)
