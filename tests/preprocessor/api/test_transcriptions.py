import contextlib
from dataclasses import replace

import httpx
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.preprocessor.api.http.form import read_form
from omnipipe.preprocessor.api.transcriptions import parse_transcription
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.units import MiB
from testbed import samples
from testbed.stack import eventually
from tests.preprocessor.api.test_parsing import SERVED
from tests.preprocessor.asking import answered, part, post, refused

ROUTE = "/v1/audio/transcriptions"
SOUND = samples.tone(1)


def transcribe(front, file=SOUND, **fields):
    brief = {"max_completion_tokens": 6}
    return front.client.audio.transcriptions.create(
        model="omni", file=("a.bin", file), **{"extra_body": brief} | fields
    )


def form(content):
    headers = {"content-type": "multipart/form-data; boundary=edge"}
    request = httpx.Request(
        "POST", "http://x", data={"prompt": "é"}, files={"file": content}, headers=headers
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
        assert transcribe(front, long).usage.input_token_details.audio_tokens == 40 * 13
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
        ({"response_format": "srt"}, "response_format"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities"),
        ({"chunking_strategy": {"type": "server_vad"}}, "chunking_strategy"),
        ({"temperature": 3}, "temperature"),
    ],
)
def test_a_refusal_names_the_field(front, fields, place):
    with pytest.raises(openai.BadRequestError) as refusal:
        transcribe(front, **fields)
    assert refusal.value.param == place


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
