"""Cross-attention, on the tiny MOSS-VL. tests/conformance holds answers to an oracle."""

import asyncio
import json
import shutil
from dataclasses import replace as changed

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from omnipipe.media.probes import ImageProbe
from omnipipe.models.common.weights import inventory
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.moss_vl.hf_config import Config
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.exchange import End
from omnipipe.protocol.prompt import Outputs, Sampling, Span
from omnipipe.protocol.settings import ModelSettings, ThinkerSettings
from omnipipe.thinker import loader
from omnipipe.thinker.engines.sglang import cross_attention
from omnipipe.thinker.errors import PromptError
from omnipipe.thinker.hardware import Hardware
from omnipipe.thinker.server.validation import Bounds, validate
from testbed import sglang_cpu, tiny
from testbed.planning import ask, at, attach, film, planner
from testbed.stack import Tier
from tests.thinker.client import Client, Request
from tests.thinker.engines.test_prompt_logprobs import scored
from tests.thinker.process import RETRACTING

BOUNDS = Bounds(512, 2**18, True, frozenset({"image", "video"}), cross_attention=True)


def request(*parts):
    prompt = ask(planner("moss_vl"), *parts).prompt
    noise = {m.key: np.random.default_rng(list(m.key)).bytes(m.nbytes) for m in prompt.media}
    return Request(prompt, noise)


def image(name, width=96, height=64):
    return attach(ImageProbe(width, height), digest=name.encode())


def video(name, seconds=3):
    return attach(film(seconds, 64, 96), digest=name.encode())


@pytest.fixture(scope="module")
def encoders():
    checkpoint = at(tiny.checkpoint("moss_vl"))
    return (
        family_of(checkpoint).torch_parts().encoders(ModuleLoader(checkpoint, "cpu", torch.float32))
    )


def test_embeddings_count_against_the_context(encoders):
    prompt = request(image("a"), video("b"), "Well?").prompt
    room = len(prompt.token_ids) + 7 + 3 * 7 + 1
    validate(prompt, Sampling(1), changed(BOUNDS, context_length=room), encoders)
    with pytest.raises(PromptError, match=f"{room - 1} prompt tokens"):
        validate(prompt, Sampling(1), changed(BOUNDS, context_length=room - 1), encoders)


def moved(prompt, start):
    first, second = prompt.media
    return replace(prompt, media=(first, replace(second, spans=(Span(start, 7, 0),))))


def placed_at(prompt, position):
    return replace(
        prompt,
        cross_attention_positions=np.full((3, prompt.num_embeddings), position, "<f4").tobytes(),
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda prompt: replace(prompt, cross_attention_positions=None),
            "by cross-attention, not in the text",
        ),
        (
            lambda prompt: replace(
                prompt, cross_attention_positions=prompt.cross_attention_positions[:-12]
            ),
            "156 bytes, not 168",
        ),
        (lambda prompt: replace(prompt, media=(), positions=None), "need media"),
        (lambda prompt: placed_at(prompt, 1e6), "must lie from 0"),
        (lambda prompt: placed_at(prompt, np.nan), "must lie from 0"),
        (lambda prompt: moved(prompt, prompt.media[0].spans[0].start), "overlap"),
        (lambda prompt: moved(prompt, len(prompt.token_ids)), "past the prompt"),
    ],
)
def test_a_prompt_that_could_kill_the_scheduler_is_refused(encoders, spoil, message):
    prompt = request(image("a"), image("b")).prompt
    with pytest.raises(PromptError, match=message):
        validate(spoil(prompt), Sampling(1), BOUNDS, encoders)


def test_a_model_without_cross_attention_takes_no_cross_attention_positions(encoders):
    bounds = changed(BOUNDS, cross_attention=False)
    with pytest.raises(PromptError, match="a model with cross-attention"):
        validate(request(image("a")).prompt, Sampling(1), bounds, encoders)


def test_a_mask_too_large_for_one_step_is_refused(encoders):
    prompt = ask(planner("moss_vl"), attach(film(600)), "7" * 30_000).prompt
    with pytest.raises(PromptError, match="mask of 2 GiB"):
        validate(prompt, Sampling(1), BOUNDS, encoders)


@pytest.mark.parametrize(
    ("dtype", "argument", "message"),
    [
        ("auto", "--attention-backend=triton", "leave the back end out"),
        ("auto", "--prefill-attention-backend=fa3", "leave the back end out"),
        ("auto", "--page-size=16", "--page-size=1"),
        ("float32", "--schedule-policy=lpm", "--dtype=bfloat16"),
    ],
)
def test_settings_that_would_lose_the_mask_or_split_the_embeddings_are_refused(
    dtype, argument, message
):
    cross_attention.check("it", Hardware(1, "auto", "sglang"), ["--decode-attention-backend=fa3"])
    with pytest.raises(StartError, match=message):
        cross_attention.check("it", Hardware(1, dtype, "sglang"), [argument])


@pytest.mark.parametrize(
    ("engine", "message"), [("sglang", "only on a GPU"), ("transformers", "--engine=sglang")]
)
def test_a_cpu_is_refused_before_the_weights_are_needed(tmp_path, engine, message):
    weights = shutil.ignore_patterns("*.safetensors*")
    folder = shutil.copytree(tiny.checkpoint("moss_vl"), tmp_path / "model", ignore=weights)
    settings = ThinkerSettings(model=ModelSettings(source=str(folder)), engine=engine, gpus=0)
    with pytest.raises(StartError, match=message):
        loader.load(settings, tmp_path)


def test_a_checkpoint_without_its_gates_is_refused(tmp_path):
    """SGLang would leave them at zero, and answer without looking."""
    folder = shutil.copytree(tiny.checkpoint("moss_vl"), tmp_path / "model")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    needed = family_of(at(folder)).torch_parts().language_shapes(at(folder))
    encoders = ("model.visual.", "model.separator_token")
    assert set(needed) == {name for name in index["weight_map"] if not name.startswith(encoders)}
    for shard in folder.glob("*.safetensors"):
        shard.write_bytes(shard.read_bytes().replace(b"attn_mlp_gate", b"attn_mlp_gone"))
    with pytest.raises(StartError, match="cross_attn_mlp_gate"):
        inventory.check(at(folder), needed)


def test_sglang_finds_the_rotary_base_in_a_config_that_was_saved_again():
    config = at(tiny.checkpoint("moss_vl")).json("config.json")
    text = config["text_config"]
    text["rope_parameters"] = text.pop("rope_scaling") | {"rope_theta": text.pop("rope_theta")}
    read = Config(**config).text_config
    assert (read.rope_theta, read.rope_scaling["mrope_section"]) == (5_000_000, [12, 10, 10])


REQUESTS = [
    lambda: request(image("a"), "And ", video("b"), "Which came first?"),
    lambda: request("No picture at all."),
    lambda: request(video("c", 2), image("a"), image("d", 64, 200), "Well?"),
    lambda: request("A long wait before the picture. ", image("e")),
]


def thinker_with(*flags, env):
    flags = ("--engine=sglang", "--context-length=4096", *flags)
    return Tier("thinker", tiny.checkpoint("moss_vl"), *flags, env=env)


def wire_of(thinker):
    info = next(labels for name, labels in thinker.metrics() if name == "omnipipe_model_info")
    return Client(thinker.port, dict(info)["fingerprint"])


def on_cpu(**env):
    stand_in = "--engine-args=--attention-backend=flashinfer"
    return thinker_with("--gpus=0", stand_in, env=sglang_cpu.environment() | env)


@pytest.fixture(scope="module")
def retracting():
    with on_cpu(**RETRACTING) as thinker:
        yield thinker


async def at_once(wire, requests, tokens):
    return await asyncio.gather(*(wire.ask(each, tokens, top_logprobs=0) for each in requests))


@pytest.mark.slow
@pytest.mark.sglang
async def test_answers_in_one_batch_and_after_eviction_equal_those_given_alone(retracting):
    wire, requests = wire_of(retracting), [make() for make in REQUESTS]
    together = await at_once(wire, requests, 24)
    assert retracting.metrics()("sglang:num_retracted_requests_total")
    for each, answer in zip(requests, together, strict=True):
        alone = await wire.ask(each, 24, top_logprobs=0)
        assert answer.last == alone.last == End("length")
        assert answer.ids == alone.ids
        np.testing.assert_allclose(answer.logprobs, alone.logprobs, atol=1e-3)


@pytest.mark.slow
@pytest.mark.sglang
async def test_the_same_picture_at_another_place_shares_no_embeddings(retracting):
    wire = wire_of(retracting)
    asked = [request(before, image("f"), after) for before, after in ("ax", "ay", ("ab", "x"))]
    first, sequel, elsewhere = [(await wire.ask(each)).started.cached_tokens for each in asked]
    assert (first, elsewhere) == (0, 0)
    assert sequel == 7 + asked[1].prompt.media[0].spans[0].start + 1


@pytest.mark.slow
@pytest.mark.sglang
async def test_a_prompts_logprobs_are_those_that_its_tokens_had_as_an_answer(retracting):
    wire, asked = wire_of(retracting), request("See ", image("g"), "Well?")
    answer = await wire.ask(asked, 5, top_logprobs=0)
    prompt = asked.prompt
    positions = np.frombuffer(prompt.positions, "<f4").reshape(3, -1)
    more = np.tile(positions.max() + 1 + np.arange(5, dtype="<f4"), (3, 1))
    longer = replace(
        prompt,
        token_ids=prompt.token_ids + answer.ids,
        positions=np.hstack([positions, more]).tobytes(),
    )
    other = replace(longer, media=(replace(prompt.media[0], key=bytes(32)),))
    uncached = Request(other, {bytes(32): asked.data[prompt.media[0].key]})
    cached = Request(longer, asked.data)
    for each, start in ((uncached, 1), (cached, 1), (cached, len(prompt.token_ids))):
        scores, _ = await scored(wire, each, prompt_logprobs_start=start)
        assert len(scores.logprobs) == len(longer.token_ids) - start
        np.testing.assert_allclose(scores.logprobs[-5:], answer.logprobs, atol=1e-3)


@pytest.mark.slow
@pytest.mark.sglang
async def test_hidden_states_are_refused(retracting):
    wanted = {"outputs": Outputs(hidden_states=True)}
    answer = await wire_of(retracting).ask(request(image("a")), offer=wanted)
    assert "cross-attention" in answer.last.message


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.sglang
@pytest.mark.skipif(not torch.cuda.is_available(), reason="FlashInfer needs a CUDA GPU")
async def test_flashinfer_and_cuda_graphs_stay_close_to_the_stand_in():
    requests = [make() for make in REQUESTS]
    with on_cpu() as thinker:
        expected = await at_once(wire_of(thinker), requests, 4)
    with thinker_with("--gpus=1", "--engine-args=--max-total-tokens=8192", env={}) as thinker:
        for _ in ("prefilled", "from the prefix cache"):
            answers = await at_once(wire_of(thinker), requests, 4)
            for answer, wanted in zip(answers, expected, strict=True):
                # In bfloat16 a near tie may go the other way, and what follows then differs.
                alike = 1 + np.equal(answer.ids, wanted.ids).cumprod().sum()
                np.testing.assert_allclose(
                    answer.logprobs[:alike], wanted.logprobs[:alike], atol=0.1
                )
