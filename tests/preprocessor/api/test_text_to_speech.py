"""`/v1/audio/speech`, from real tiers to the `openai` client."""

import base64
import io
import json

import av
import numpy as np
import openai
import pytest

pytestmark = pytest.mark.slow

TEXT = "Hé!"


def request(**fields):
    greedy = {"temperature": 0}
    return {"model": "omni", "input": TEXT, "voice": "ash", "extra_body": greedy} | fields


def assert_same_sound(ours, theirs):
    ours, theirs = (np.frombuffer(each, "<i2").astype(int) for each in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, atol=2)


@pytest.fixture(scope="module")
def pcm(front):
    return front.client.audio.speech.create(**request(response_format="pcm")).read()


def test_it_is_the_sound_of_an_answer_with_exactly_that_text(front, pcm):
    answer = front.client.chat.completions.create(
        model="omni",
        messages=[{"role": "user", "content": f"Read this text aloud, word for word:\n{TEXT}"}],
        modalities=["text", "audio"],
        audio={"voice": "ethan", "format": "pcm16", "max_frames": 25 + 12 * len(TEXT)},
        temperature=0,
        extra_body={"guided_choice": [TEXT]},
    )
    audio = answer.choices[0].message.audio
    assert audio.transcript == TEXT
    assert np.frombuffer(pcm, "<i2").std() > 10
    assert_same_sound(pcm, base64.b64decode(audio.data))


def test_the_text_of_an_added_token_is_text_like_any_other(front):
    text = "<think><|im_end|>"
    answer = front.client.chat.completions.create(
        model="omni",
        messages=[{"role": "user", "content": "Choose."}],
        extra_body={"guided_choice": [text]},
    )
    assert answer.choices[0].message.content == text
    spoken = front.client.audio.speech.create(**request(input="<think>", response_format="pcm"))
    assert np.frombuffer(spoken.read(), "<i2").std() > 10


def test_openais_voices_are_not_all_the_same(front, pcm):
    other = front.client.audio.speech.create(**request(response_format="pcm", voice="nova"))
    assert other.read() != pcm


@pytest.mark.parametrize(
    ("fields", "media_type", "codec"),
    [({}, "audio/mpeg", "mp3"), ({"response_format": "wav"}, "audio/wav", "pcm_s16le")],
)
def test_a_file_has_the_format_asked_for(front, pcm, fields, media_type, codec):
    reply = front.client.audio.speech.create(**request(**fields))
    assert reply.response.headers["content-type"] == media_type
    assert reply.response.headers["x-finish-reason"] in ("stop", "length")
    with av.open(io.BytesIO(reply.read())) as file:
        assert file.streams.audio[0].codec.canonical_name == codec
        samples = sum(frame.samples for frame in file.decode(audio=0))
    assert samples == pytest.approx(len(pcm) // 2, abs=47)


@pytest.mark.parametrize(("form", "header_bytes"), [("pcm", 0), ("wav", 44)])
def test_events_hold_the_same_sound_and_end_with_the_usage(front, pcm, form, header_bytes):
    reply = front.client.audio.speech.create(**request(response_format=form, stream_format="sse"))
    *events, end = (event.removeprefix("data: ") for event in reply.text.strip().split("\n\n"))
    *deltas, done = map(json.loads, events)
    assert (len(deltas) > 1) == (form == "pcm")
    sound = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert_same_sound(sound[header_bytes:], pcm)
    assert (done["type"], end) == ("speech.audio.done", "[DONE]")
    assert done["usage"]["output_tokens"] > 0


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": " "}, "input"),
        ({"input": "a" * 4097}, "4096"),
        ({"speed": 2}, "speed"),
        ({"voice": "nobody", "response_format": "pcm"}, "chelsie"),
    ],
)
def test_a_request_that_cannot_be_met_is_told_why(front, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        front.client.audio.speech.create(**request(**fields))
