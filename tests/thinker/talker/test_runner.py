"""How a thinker runs its talker: refusals, load, batches, hang-ups and slow readers."""

import asyncio
import contextlib
import gc
import itertools
import json
import shutil
import socket
import weakref

import numpy as np
import psutil
import pytest
import torch
from transformers import AutoModelForImageTextToText, TopKLogitsWarper, TopPLogitsWarper

from omnipipe.models.common.speech import MAX_FRAMES, MAX_UTTERANCES
from omnipipe.models.common.weights import loading
from omnipipe.models.qwen3_omni.talker.memory import PAGE_TOKENS
from omnipipe.models.qwen3_omni.talker.sampling import TOP_K, choose, gumbel
from omnipipe.protocol.exchange import Accepted, Arrays, Busy, End, Failed
from omnipipe.protocol.prompt import Medium, Outputs, Prompt, Span
from testbed import tiny
from tests.thinker.client import Request, until
from tests.thinker.local import TEXT, local, picture
from tests.thinker.oracle import audio, image
from tests.thinker.speech_oracle import chat, spoken, turn

pytestmark = pytest.mark.slow

HIDDEN = {"outputs": Outputs(hidden_states=True)}


@pytest.fixture(scope="module")
def case(oracle):
    return oracle.case(*chat("say something"))


def watch_steps(here):
    """The size of each of the talker's batches from now on."""
    talker, sizes = here.thinker.model.speaker.talker, []
    step = talker.step
    talker.step = lambda batch, tokens: (sizes.append(len(batch)), step(batch, tokens))[1]
    return sizes


async def first_arrays(call):
    while not isinstance(event := await call.receive(), Arrays):
        assert not isinstance(event, End | Failed), event
    return event


async def settled(here, sizes):
    """The number of steps, once the talker's thread has been found idle many times on end."""
    speaker, quiet = here.thinker.model.speaker, 0
    while quiet < 20:
        before = len(sizes)
        await speaker.thread.run(int)
        await asyncio.sleep(0.01)
        quiet = quiet + 1 if len(sizes) == before else 0
    return len(sizes)


def without_talker(folder):
    shutil.copytree(tiny.checkpoint("qwen3_omni"), folder)
    config = json.loads((folder / "config.json").read_text())
    del config["talker_config"], config["code2wav_config"]
    (folder / "config.json").write_text(json.dumps(config | {"enable_audio_output": False}))
    return folder


@pytest.mark.parametrize(("speech", "advice"), [(False, "--speech"), (True, "has no talker")])
async def test_with_speech_off_or_no_talker_nothing_is_loaded_and_speech_is_refused(
    monkeypatch, tmp_path, case, speech, advice
):
    loaded, copy = [], loading._copy
    monkeypatch.setattr(loading, "_copy", lambda name, *to: (loaded.append(name), copy(name, *to)))
    source = without_talker(tmp_path / "thinking") if speech else None
    async with local(source=source, speech=speech) as here:
        assert {name.partition(".")[0] for name in loaded} == {"thinker"}
        for flag in ("audio", "codec_frames"):
            async with here.wire.offer(case, 4, spoken(4, **{flag: True})) as call:
                assert call.reply.code == "invalid_prompt"
                assert advice in call.reply.message
        assert (await here.wire.ask(picture(), 1, HIDDEN)).joined("hidden_states").shape == (4, 64)


async def test_speech_that_cannot_be_given_is_refused_by_its_cause(case):
    async with local(speech=True) as here:
        for asked, offer, cause in (
            (case, spoken(4, "alloy"), "no voice 'alloy'; it has aiden, chelsie, ethan"),
            (case, spoken(MAX_FRAMES + 1), f"at most {MAX_FRAMES} frames"),
            (case, {"outputs": Outputs(audio=True)}, "need a voice"),
            (TEXT, spoken(4), "last turn is the assistant's"),
        ):
            async with here.wire.offer(asked, 4, offer) as call:
                assert call.reply.code == "invalid_prompt"
                assert cause in call.reply.message
        assert here.holds_nothing()


async def test_speech_ends_where_the_talker_ends_it_and_says_if_it_was_cut(case, speech_oracle):
    def end_at_the_seventh_code(head):
        calls, end = itertools.count(1), speech_oracle.model.config.talker_config.codec_eos_token_id

        def raise_the_end(_, inputs, logits):
            logits[..., end] += 100 * (next(calls) == 7)

        return head.register_forward_hook(raise_the_end)

    stop = speech_oracle.expect(case, 4, 1).ids[-1]
    with end_at_the_seventh_code(speech_oracle.model.talker.codec_head):
        expected = speech_oracle.expect(case, 8, 50, stop=stop)
    assert len(expected.frames) == 6
    async with local(speech=True) as here:
        with end_at_the_seventh_code(here.thinker.model.speaker.talker._talker.codec_head):
            whole = await here.wire.ask(case, 8, spoken(50), stop_token_ids=(stop,))
        cut = await here.wire.ask(case, 8, spoken(5), stop_token_ids=(stop,))
        silent = await here.wire.ask(case, 8, spoken(5), stop_token_ids=(expected.ids[0],))
    expected.check(whole)
    assert (whole.last, cut.last, silent.last) == (End("stop"), End("length"), End("stop"))
    assert silent.joined("audio").shape == (0,)
    assert silent.joined("codec_frames").shape == (0, 4)
    assert silent.arrays[-1]["sample_rate"] == 24_000


async def test_utterances_share_batches_and_fill_the_load(case):
    async with local(speech=True, max_requests=64) as here, contextlib.AsyncExitStack() as stack:
        sizes, workload, calls = watch_steps(here), here.thinker.workload, []
        for _ in range(MAX_UTTERANCES):
            offer = spoken(4096, codec_frames=True)
            calls.append(await stack.enter_async_context(here.wire.offer(case, 2, offer)))
        for call in calls:
            await first_arrays(call)
        await until(lambda: MAX_UTTERANCES in sizes)
        await workload.refresh()
        assert (await here.metrics())("omnipipe_engine_requests") == 0
        assert workload.level == 1
        assert (await here.wire.ask(case, 2, spoken(4))).last == Busy(
            "the talker is full", 1 / MAX_UTTERANCES, others_fit=True
        )
        assert (await here.wire.ask(TEXT)).last == End("length")


async def test_a_long_utterance_counts_for_its_memory(case):
    async with local(speech=True) as here:
        async with here.wire.offer(case, 2, spoken(MAX_FRAMES, codec_frames=True)) as call:
            await first_arrays(call)
            assert here.thinker.workload.level == pytest.approx(1 / 6, abs=0.01)
        await until(here.holds_nothing)


async def test_a_hang_up_stops_the_talker(case):
    async with local(speech=True) as here:
        sizes = watch_steps(here)
        async with here.wire.offer(case, 2, spoken(4096)) as call:
            await until(lambda: len(sizes) > 4)
            assert isinstance(call.reply, Accepted)
        await until(here.holds_nothing)
        stopped = len(sizes)
        assert await settled(here, sizes) <= stopped + 1 < 4096


async def test_a_hang_up_frees_hidden_states_and_kv_with_no_garbage_collection(oracle):
    async with local(speech=True) as here:
        talker, held = here.thinker.model.speaker.talker, []
        prefill = talker.prefill

        free = len(talker._cache.pool._blank)

        def watched(utterances, hidden):
            held.extend(map(weakref.ref, hidden))
            return prefill(utterances, hidden)

        talker.prefill = watched
        gc.disable()
        try:
            async with here.wire.offer(oracle.case(*chat(image(41))), 2000, spoken(4096)) as call:
                await call.send_missing()
                await until(lambda: held)
            await until(here.holds_nothing)
            await settled(here, [])
            assert [reference() for reference in held] == [None] * len(held)
            assert len(talker._cache.pool._blank) == free
        finally:
            gc.enable()


async def test_a_later_turn_reuses_kv_and_prefills_before_its_media_arrive(oracle, speech_oracle):
    history = (*turn("user", image(42, 480, 480), "x" * 300), *turn("assistant", "so"))
    first = (*history, *turn("user", "and?"), "<|im_start|>assistant\n")
    later = oracle.case(*history, *turn("user", audio(42, 1)), "<|im_start|>assistant\n")
    async with local(speech=True) as here:
        for _ in range(2):  # the first caches the hidden states, and the second the KV
            await here.wire.ask(oracle.case(*first), 2, spoken(2))
        talker, starts = here.thinker.model.speaker.talker, []
        prefill = talker.prefill

        def watched(utterances, hidden):
            starts.append(utterances[0].kv.tokens)
            return prefill(utterances, hidden)

        talker.prefill = watched
        async with here.wire.offer(later, 4, spoken(6)) as call:
            await until(lambda: starts)
            await call.send_missing()
            answer = await call.finish()
    assert starts[0] == 2 * PAGE_TOKENS
    speech_oracle.expect(later, 4, 6).check(answer)


async def test_a_reader_that_stalls_holds_up_its_talker_and_no_other(case):
    async with local(speech=True) as here:
        sizes, offer = watch_steps(here), spoken(4096, audio=True)
        async with here.wire.offer(case, 2, offer) as call:
            transport = call.connection._writer.transport
            transport.pause_reading()
            shrink_buffers(here.wire.port)
            await until(lambda: sizes)
            stalled = await settled(here, sizes)
            assert stalled < 100
            assert len((await here.wire.ask(case, 2, spoken(4))).joined("codec_frames")) == 4
            assert await settled(here, sizes) == stalled + 4
            transport.resume_reading()
            await first_arrays(call)
            while len(sizes) <= stalled + 4:
                await first_arrays(call)


def shrink_buffers(port):
    """Of this process's connections on `port`, so that the kernel holds frames and not minutes."""
    for each in psutil.Process().net_connections("tcp4"):
        if each.raddr and port in (each.laddr.port, each.raddr.port):
            with socket.fromfd(each.fd, socket.AF_INET, socket.SOCK_STREAM) as end:
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)


async def test_a_failure_of_the_talker_fails_its_request_and_frees_it(case):
    async with local(speech=True) as here:
        head = here.thinker.model.speaker.talker._talker.codec_head
        calls = itertools.count()
        with head.register_forward_hook(lambda *a: a[2] * (1 if next(calls) else torch.nan)):
            answer = await here.wire.ask(case, 2000, spoken(4))
        assert answer.last.code == "engine_error"
        assert "talker's logits are not finite" in answer.last.message
        await until(here.holds_nothing)
        assert (await here.wire.ask(case, 2, spoken(4))).last == End("length")


async def test_a_seed_repeats_sampled_speech_in_any_batch(oracle, case):
    offer = spoken(8, temperature=0.9, codec_frames=True)
    async with local(speech=True) as here:
        alone = await here.wire.ask(case, 4, offer, seed=1)
        asked = (case, 1), (case, 2), (oracle.case(*chat(image(40))), 3)
        same, other, _ = await asyncio.gather(
            *(here.wire.ask(case, 4, offer, seed=seed) for case, seed in asked)
        )
    frames = alone.joined("codec_frames")
    assert np.array_equal(frames, same.joined("codec_frames"))
    assert (frames != other.joined("codec_frames")).mean() > 0.5
    assert frames.max() < 2048


@pytest.mark.parametrize(("temperature", "top_p"), [(0.6, None), (1.0, 0.8)])
def test_codes_are_drawn_from_transformers_distribution(temperature, top_p):
    generator, draws = torch.Generator().manual_seed(0), 20_000
    logits = 2 * torch.randn(1, 200, generator=generator)
    expected = TopKLogitsWarper(TOP_K)(None, logits / temperature)
    expected = (TopPLogitsWarper(top_p)(None, expected) if top_p else expected).softmax(1)[0]
    codes = choose(logits.expand(draws, -1), gumbel(draws, generator) * temperature, top_p)
    found = codes.bincount(minlength=200) / draws
    assert not found[expected == 0].any()
    assert (found - expected).abs().max() < 0.01


async def test_memory_for_hidden_states_is_bounded():
    shown = picture(256)
    # A quarter of this cache is the hidden states of two such pictures.
    async with local(embedding_cache_bytes=4 * 2 * 64 * 64 * 4) as here:
        async with here.wire.offer(shown, 1, HIDDEN), here.wire.offer(shown, 1, HIDDEN) as second:
            assert isinstance(second.reply, Accepted)
            refused = await here.wire.ask(shown, 1, HIDDEN)
            assert refused.last.reason == "the memory for hidden states is taken"
        await until(here.holds_nothing)
        assert (await here.wire.ask(shown, 1, HIDDEN)).last == End("length")


async def test_a_model_with_no_talker_gives_its_middle_layer():
    folder = tiny.checkpoint("smolvlm")
    async with local(source=folder) as here:
        encoders = here.thinker.model.encoders
        shape = encoders.warm_up_shapes()["image"]
        count = encoders.num_embeddings("image", shape)
        medium = Medium(bytes(32), "image", shape, (Span(1, count, 0),))
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        shown = Request(Prompt([5] * (count + 2), (medium,)), {medium.key: pixels.tobytes()})
        found = (await here.wire.ask(shown, 1, HIDDEN)).joined("hidden_states")
        (encoded,) = encoders.encode("image", [torch.from_numpy(pixels)])
    text = AutoModelForImageTextToText.from_pretrained(folder).model.text_model
    with torch.no_grad():
        embeddings = text.embed_tokens(torch.tensor([shown.prompt.token_ids]))
        embeddings[0, 1:-1] = encoded
        states = text(inputs_embeds=embeddings, output_hidden_states=True).hidden_states
    np.testing.assert_allclose(found, states[len(text.layers) // 2][0, 1:-1], atol=1e-3)
