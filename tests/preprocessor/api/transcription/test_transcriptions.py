import contextlib
from dataclasses import replace
from functools import partial
from unittest.mock import AsyncMock, MagicMock

import httpx
import numpy as np
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.media.time_range import TimeRange
from omnipipe.preprocessor import pipeline
from omnipipe.preprocessor.api.http.form import read_form
from omnipipe.preprocessor.api.transcription.parsing import (
    TranscriptionOptions,
    TranscriptionRequest,
    parse_transcription,
)
from omnipipe.preprocessor.api.transcription.reply import TranscriptionReply
from omnipipe.preprocessor.api.transcription.segments import Segmenter
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.units import MiB
from testbed import samples
from testbed.stack import eventually
from tests.preprocessor.api.test_parsing import SERVED
from tests.preprocessor.api.test_replies import PLAN
from tests.preprocessor.asking import answered, part, post, refused

ROUTE = "/v1/audio/transcriptions"
SOUND = samples.tone(1)


def transcribe(front, file=SOUND, **fields):
    brief = {"max_completion_tokens": 6}
    return front.client.audio.transcriptions.create(
        model="omni", file=("a.bin", file), **{"extra_body": brief} | fields
    )


def phrases(count):
    """Each is 3.5 s of noise, and then a second of silence."""
    noises = (samples.noise_samples(3.5, seed) for seed in range(count))
    return np.concatenate([np.append(noise, np.zeros(16000, "f4")) for noise in noises])


def form(content, **fields):
    headers = {"content-type": "multipart/form-data; boundary=edge"}
    request = httpx.Request(
        "POST", "http://x", data={"prompt": "é"} | fields, files={"file": content}, headers=headers
    )
    return request.read(), headers["content-type"]


@pytest.mark.slow
def test_a_transcript_is_the_models_answer_when_asked_for_one(front):
    asked = [part("audio", SOUND), "Transcribe the French audio into text."]
    messages = [{"role": "system", "content": "Names."}, {"role": "user", "content": asked}]
    chat = answered(post(front, messages=messages, max_tokens=6, logprobs=True))
    (choice,) = chat["choices"]
    options = {"language": "fr", "prompt": "Names."}

    whole = transcribe(front, **options, include=["logprobs"])
    openai.types.audio.Transcription.model_validate(whole.to_dict())
    assert (whole.text, whole.finish_reason) == (choice["message"]["content"], "length")
    expected = [entry["logprob"] for entry in choice["logprobs"]["content"]]
    assert [entry.logprob for entry in whole.logprobs] == pytest.approx(expected, abs=1e-4)
    assert whole.usage.total_tokens == chat["usage"]["total_tokens"]
    assert whole.usage.input_token_details.audio_tokens == 13

    assert transcribe(front, **options, response_format="text") == whole.text + "\n"
    *deltas, done = transcribe(front, **options, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == whole.text
    assert done.type == "transcript.text.done"


@pytest.mark.slow
def test_a_large_upload_is_spooled_limited_and_needs_the_key_like_any_body(start, tmp_path):
    long = samples.tone(40)
    assert MiB < len(long) < 8 * MiB
    (scratch := tmp_path / "scratch").mkdir()
    (keys := tmp_path / "keys").write_text("unused")
    flags = ("--max-body-bytes=8Mi", "--default-max-tokens=1", f"--api-keys={keys}")
    with start(*flags, f"--scratch={scratch}") as front:
        for route in (ROUTE, "/generate", "/v1/completions"):
            refused(front.http.post(route, json={}), 401, "invalid_api_key")
        with pytest.raises(openai.APIStatusError, match="--max-body-bytes"):
            transcribe(front, bytes(9 * MiB))
        uncut = {"max_completion_tokens": 6, "max_segment_seconds": 40}
        assert (
            transcribe(front, long, extra_body=uncut).usage.input_token_details.audio_tokens
            == 40 * 13
        )
        assert transcribe(front, extra_body={}).usage.output_tokens == 10  # for each second
        # A request is counted after its reply has left.
        eventually(lambda: front.metrics()("omnipipe_requests_total", outcome="ok") == 2)
        assert not [path for path in scratch.rglob("*") if path.is_file()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"file": b"no sound"}, "file"),
        ({"file": b""}, "file"),
        ({"language": "xx"}, "language"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"response_format": "srt", "stream": True}, "stream"),
        ({"timestamp_granularities": ["word", "segment"]}, "timestamp_granularities"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities"),
        ({"chunking_strategy": {"type": "server_vad"}}, "chunking_strategy"),
        ({"temperature": 3}, "temperature"),
    ],
)
def test_a_refusal_names_the_field(front, fields, place):
    with pytest.raises(openai.BadRequestError) as refusal:
        transcribe(front, **fields)
    assert refusal.value.param == place


@pytest.mark.slow
@pytest.mark.parametrize(("container", "seconds"), [("wav", 1), ("mp3", 2)])
def test_verbose_json_has_the_same_text_and_the_measured_duration(front, container, seconds):
    sound = samples.tone(seconds, container=container)
    verbose = transcribe(
        front, sound, response_format="verbose_json", timestamp_granularities=["segment"]
    )
    openai.types.audio.TranscriptionVerbose.model_validate(verbose.to_dict())
    plain = transcribe(front, sound, include=["logprobs"])
    (segment,) = verbose.segments
    assert verbose.text == segment.text == plain.text
    assert (segment.start, segment.end) == (0, verbose.duration)
    assert verbose.duration == pytest.approx(seconds, abs=0.005)
    assert segment.avg_logprob == pytest.approx(np.mean([e.logprob for e in plain.logprobs]), 1e-4)


@pytest.mark.slow
def test_each_segment_of_a_long_recording_is_transcribed_as_it_would_be_alone(start):
    """It has more segments than a request runs at once."""
    wave, short = phrases(18), {"extra_body": {"max_segment_seconds": 5}}
    with start("--default-max-tokens=1") as front:
        long = partial(transcribe, front, samples.sound(wave))
        verbose = long(response_format="verbose_json", **short)
        assert (verbose.duration, len(verbose.segments)) == (81, 18)
        for index, segment in enumerate(verbose.segments):
            assert 4.5 * index - 0.5 < segment.start <= 4.5 * index
            assert 4.5 * index + 3.5 <= segment.end < 4.5 * index + 4
        for segment in verbose.segments[::8]:
            own = samples.sound(wave[round(segment.start * 16000) : round(segment.end * 16000)])
            same = {"extra_body": {"max_completion_tokens": len(segment.tokens)}}
            (alone,) = transcribe(front, own, response_format="verbose_json", **same).segments
            assert alone.tokens == segment.tokens
            assert alone.avg_logprob == pytest.approx(segment.avg_logprob, abs=1e-4)

        *deltas, done = long(stream=True, **short)
        assert "".join(event.delta for event in deltas) == done.text == verbose.text
        assert done.usage.output_tokens == sum(len(each.tokens) for each in verbose.segments)


@pytest.mark.slow
def test_the_callers_limit_is_for_the_whole_transcript(front):
    long = partial(transcribe, front, samples.sound(phrases(8)))
    whole = long()
    assert (whole.usage.output_tokens, whole.finish_reason) == (6, "length")
    *deltas, done = long(stream=True)
    assert "".join(event.delta for event in deltas) == done.text == whole.text
    first, second = long(response_format="verbose_json").segments
    assert (len(first.tokens), second.tokens, second.finish_reason) == (6, [], "length")


@pytest.mark.parametrize(
    ("limit", "given"), [(12, [12, 7, 2, 0]), (10, [10, 5, 0, 0]), (99, [99, 94, 89, 84])]
)
async def test_a_segment_gets_the_tokens_that_those_before_it_left(monkeypatch, limit, given):
    """Each segment here has five tokens to say, which no random model can be made to do."""
    found = []

    async def generate(*arguments):
        found.append(arguments[-1].sampling.max_tokens)
        return min(5, found[-1])

    body, content_type = form(SOUND, max_completion_tokens=limit)
    request, _ = parse_transcription(body, SERVED, content_type)
    monkeypatch.setattr(pipeline, "RequestMedia", lambda *_: AsyncMock())
    stages = MagicMock(_generate=generate)
    stages._prompts = AsyncMock(return_value=[([], None)] * 4)
    stages._plan = AsyncMock(return_value=replace(PLAN, max_tokens=limit))
    await pipeline.Pipeline.answer(stages, request, MagicMock(), MagicMock(), MagicMock())
    assert found == given


class Recorder:
    """The client's end of a reply."""

    def __init__(self):
        self.sent = []

    async def send_event(self, event):
        self.sent.append(event)

    async def send_text(self, text, headers):
        self.sent.append(text)

    async def end_events(self):
        pass


async def sent_for(**fields):
    """What goes out for five segments that finish in reverse order."""
    texts = ["One.", "Two.", "", "你好。", "再见。"]
    segmenter = Segmenter(30, 300, [TimeRange(60 * at, 60 * at + 1.5) for at in range(5)])
    given = TranscriptionRequest(**fields)
    options = TranscriptionOptions(given.stream, form=given, segmenter=segmenter)
    reply = TranscriptionReply(client := Recorder(), SERVED, None, options, lambda _: None, None)
    reply.expect([PLAN] * 5, 1)
    for index, text in enumerate(texts):
        await reply.add(index, Delta(text[:1]))
    for index in reversed(range(5)):
        await reply.add(index, Delta(texts[index][1:], finish_reason="stop"))
    await reply.end()
    return client.sent


async def test_segments_go_out_in_order_and_are_joined_as_their_script_needs():
    *deltas, done = await sent_for(stream=True)
    assert "".join(event["delta"] for event in deltas) == done["text"] == "One. Two. 你好。再见。"
    (srt,) = await sent_for(response_format="srt")
    assert srt.split("\n\n")[2] == "3\n00:03:00,000 --> 00:03:01,500\n你好。"
    (vtt,) = await sent_for(response_format="vtt")
    assert vtt.startswith("WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nOne.\n\n")


@pytest.mark.slow
def test_a_refusal_for_length_speaks_of_a_transcriptions_own_fields(start):
    with start("--context-length=200") as front, pytest.raises(openai.BadRequestError) as refusal:
        transcribe(front, samples.tone(20), prompt="Names.")
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "file")
    assert "max_segment_seconds" in refusal.value.message
    assert "messages" not in refusal.value.message


def test_vllms_sampling_fields_apply_to_a_transcription():
    fields = {"top_p": 0.6, "repetition_penalty": 1.3, "seed": 4419, "stream_include_usage": True}
    body, content_type = form(SOUND, **fields)
    sampling = parse_transcription(body, SERVED, content_type)[0].sampling
    assert (sampling.top_p, sampling.repetition_penalty, sampling.seed) == (0.6, 1.3, 4419)
    assert sampling.temperature == 0


def test_a_model_that_cannot_hear_says_so():
    body, content_type = form(SOUND)
    with pytest.raises(RequestError, match="does not take audio"):
        parse_transcription(body, replace(SERVED, kinds=frozenset({"image"})), content_type)


@given(st.lists(st.binary(max_size=4) | st.sampled_from([b"\r\n", b"--", b"\r\n--edg"])))
def test_a_form_gives_back_any_bytes(pieces):
    content = b"".join(pieces)
    assert read_form(*form(content)) == [("prompt", "é".encode()), ("file", content)]


@given(st.integers(0, 150), st.integers(0, 30), st.binary(max_size=4))
def test_a_damaged_form_is_read_or_refused(at, lost, added):
    body, content_type = form(b"sound")
    with contextlib.suppress(RequestError):
        assert read_form(body[:at] + added + body[at + lost :], content_type) is not None


def test_what_is_not_a_whole_form_is_refused():
    body, content_type = form(b"sound")
    with pytest.raises(RequestError, match="closing boundary"):
        read_form(body[:-20], content_type)
    with pytest.raises(RequestError, match="multipart/form-data"):
        read_form(b"{}", "application/json")
