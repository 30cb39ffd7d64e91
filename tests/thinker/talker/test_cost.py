"""What a talker of the published size asks of its device, counted on the meta device."""

import json

import numpy as np
import pytest
import torch

from omnipipe.models.common.speech import CHUNK_FRAMES, MAX_FRAMES, MAX_UTTERANCES
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.qwen3_omni.talker import model
from omnipipe.models.qwen3_omni.talker.memory import PREFILL_BYTES, PREFILL_TOKENS, talker_memory
from omnipipe.thinker.talker.runner import TalkerRunner
from testbed import random_weights
from testbed.planning import at
from testbed.tiny.qwen3_omni import write_configs
from tests.thinker.device_use import Traffic, Transfers

pytestmark = pytest.mark.slow

CONTEXT = 65_536
LAYER_TOKEN_BYTES = 2 * 2 * 128 * 2
"""Keys and values, for 2 heads of 128, in bfloat16."""


def meta_runner(folder):
    def load(loader, build, prefix, **_):
        with torch.device("meta"):
            module = build().requires_grad_(False).to(loader.dtype)
        return module.to_empty(device=loader.device)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModuleLoader, "load", load)
        return TalkerRunner(
            model.Qwen3OmniTalker(ModuleLoader(at(folder), "meta", torch.bfloat16)), CONTEXT
        )


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    write_configs(folder, full_size=True)
    return folder


@pytest.fixture
def shallow(published, tmp_path):
    """The published widths with one layer each, since meta kernels are slow."""
    config = json.loads((published / "config.json").read_text())
    talker = config["talker_config"]
    for part in (talker["text_config"], talker["code_predictor_config"], config["code2wav_config"]):
        part["num_hidden_layers"] = 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    return meta_runner(tmp_path)


def prefilled(runner, lengths, frames=100):
    utterances = [random_weights.begin(runner, length, frames) for length in lengths]
    for utterance in utterances:
        runner.talker.reserve(utterance, torch.empty(0))
        utterance.kv.tokens = utterance.prompt_tokens
    return utterances


def test_the_estimate_is_what_the_talker_allocates(published):
    talker, estimate = meta_runner(published).talker, talker_memory(at(published), CONTEXT, 2)
    weights = [*talker._talker.parameters(), *talker._code2wav.parameters()]
    assert estimate.weights == pytest.approx(sum(each.nbytes for each in weights), rel=0.001)
    assert estimate.kv == talker._cache._kv.nbytes


@pytest.mark.parametrize(
    "lengths", [[1000], [60_000], [1000] * 8, [500] * 32, [60_000, *[200] * 31], [6000] * 32]
)
def test_attention_reads_in_proportion_to_the_tokens_in_use(shallow, lengths):
    cache, batch = shallow.talker._cache, len(lengths)
    pages = cache.append_one([each.kv for each in prefilled(shallow, lengths)], batch)
    states = [torch.empty(batch, heads, 1, 128, device="meta").bfloat16() for heads in (16, 2, 2)]
    with torch.inference_mode(), Traffic() as traffic:
        attend = cache.decode_attention(*(each.to("meta") for each in pages))
        attend(shallow.talker._talker.model.layers[0].self_attn, *states)
    # KV is read to gather its pages and again to multiply. Padding the table can double that.
    assert 2 <= traffic.read / (sum(lengths) * LAYER_TOKEN_BYTES) < 5.5


@pytest.mark.parametrize(
    ("lengths", "frames"), [([20], 4096), ([CONTEXT], MAX_FRAMES), ([2048] * MAX_UTTERANCES, 4096)]
)
def test_a_frame_of_any_length_has_its_graphs_and_waits_once(shallow, lengths, frames):
    """Shapes that have no graph are refused on every device, and so is reading a meta tensor."""
    utterances = prefilled(shallow, lengths, frames)
    for utterance in utterances:
        utterance.kv.tokens += frames - 1
    with Transfers() as transfers:
        shallow.talker.step(utterances, [0] * len(lengths))
    assert (transfers.blocking, len(transfers.downloads)) == (0, 1)


def test_the_largest_steps_fit_the_estimates_working_memory(shallow, published):
    talker, working = shallow.talker, talker_memory(at(published), CONTEXT, 2).working
    utterances = prefilled(shallow, [CONTEXT, *[4000] * (MAX_UTTERANCES - 1)])
    utterances[0].kv.tokens -= PREFILL_TOKENS
    with Traffic() as prefill, Transfers() as transfers:
        talker.prefill(utterances[:1], [torch.empty(0)])
    assert (transfers.blocking, transfers.downloads) == (0, [])
    with Transfers(), Traffic() as graphs:
        talker.step(utterances, [0] * MAX_UTTERANCES)
        talker.vocode(utterances, [np.zeros((CHUNK_FRAMES, 16), np.int32)] * MAX_UTTERANCES)
    assert PREFILL_BYTES / 4 < prefill.peak < PREFILL_BYTES
    assert graphs.peak < (working - PREFILL_BYTES) / 2
