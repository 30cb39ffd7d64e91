"""Spoken answers, hidden states and codec frames, from real tiers to the `openai` client."""

import base64
import io
import subprocess
import sys
import time
import wave

import av
import numpy as np
import openai
import psutil
import pytest

from testbed.stack import eventually
from tests.preprocessor.api.test_constraints import TOOL, token
from tests.preprocessor.asking import answered, body, new_picture, part, post, unpacked

pytestmark = pytest.mark.slow

FRAMES, RATE = 12, 24_000


def spoken(form="pcm16", voice="Ethan", frames=FRAMES, **fields):
    audio = {"voice": voice, "format": form, "max_frames": frames}
    return body(modalities=["text", "audio"], audio=audio, max_tokens=6) | fields


def samples_of(data):
    return np.frombuffer(base64.b64decode(data, validate=True), "<i2")


def sound_in(chunk):
    return (getattr(chunk.choices[0].delta, "audio", None) or {}).get("data", "")


def assert_same_sound(ours, theirs):
    """Windows fall where the text's pace puts them, which can move the last bit."""
    np.testing.assert_allclose(ours.astype(int), theirs.astype(int), atol=2)


@pytest.fixture(scope="module")
def whole(front):
    return front.client.chat.completions.create(**spoken()).choices[0].message


def test_a_spoken_answer_has_the_text_of_a_written_one_and_sound(front, whole):
    written = front.client.chat.completions.create(**body(max_tokens=6)).choices[0].message
    openai.types.chat.ChatCompletionMessage.model_validate(whole.to_dict())
    assert whole.audio.transcript == whole.content == written.content
    assert written.audio is None
    samples = samples_of(whole.audio.data)
    assert len(samples) / RATE == pytest.approx(FRAMES / 12.5, abs=0.03)
    assert samples.std() > 10


def test_a_streamed_answer_is_the_whole_one(front, whole):
    with front.client.chat.completions.stream(**spoken()) as stream:
        parts = [sound_in(event.chunk) for event in stream if event.type == "chunk"]
        joined = stream.current_completion_snapshot.choices[0].message
    assert sum(map(bool, parts)) > 1
    assert_same_sound(np.concatenate(list(map(samples_of, parts))), samples_of(whole.audio.data))
    assert_same_sound(samples_of(joined.audio.data), samples_of(whole.audio.data))
    assert joined.audio.to_dict() | {"data": ""} == whole.audio.to_dict() | {"data": ""}


@pytest.mark.parametrize(
    ("form", "codec"), [("wav", "pcm_s16le"), ("mp3", "mp3"), ("flac", "flac"), ("opus", "opus")]
)
def test_a_whole_answer_is_a_file_of_the_format_asked_for(front, whole, form, codec):
    audio = front.client.chat.completions.create(**spoken(form)).choices[0].message.audio
    with av.open(io.BytesIO(base64.b64decode(audio.data))) as file:
        assert file.streams.audio[0].codec.canonical_name == codec
        seconds = sum(frame.samples / frame.rate for frame in file.decode(audio=0))
    padding = 47 if form == "mp3" else 1  # what its encoder may add to a short last frame
    assert seconds * RATE == pytest.approx(len(samples_of(whole.audio.data)), abs=padding)


def test_the_voice_is_heard_and_an_unknown_one_is_refused_with_those_there_are(front, whole):
    other = front.client.chat.completions.create(**spoken(voice="chelsie")).choices[0].message
    assert other.audio.data != whole.audio.data
    mapped = front.client.chat.completions.create(**spoken(voice="Marin")).choices[0].message
    assert mapped.audio.data == other.audio.data
    with pytest.raises(openai.BadRequestError, match=r"(?i)nobody.*chelsie"):
        front.client.chat.completions.create(**spoken(voice="nobody"))


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_is_only_a_call_has_no_audio(front, stream):
    name = "omnipipe_time_to_first_audio_seconds_count"
    before = front.metrics()(name)
    blank = {str(token(each)): -100 for each in "ĠĊĉč"}
    request = spoken(tools=[TOOL], tool_choice="required", max_tokens=100, logit_bias=blank)
    if stream:
        with front.client.chat.completions.stream(**request) as events:
            (choice,) = events.until_done().current_completion_snapshot.choices
    else:
        (choice,) = front.client.chat.completions.create(**request).choices
    assert choice.finish_reason == "tool_calls"
    assert [call.function.name for call in choice.message.tool_calls] == ["f"]
    assert choice.message.audio is None
    assert front.metrics()(name) == before


@pytest.mark.parametrize("thinking", [True, False])
def test_reasoning_is_not_read_aloud(front, thinking):
    def answer(begun, **fields):
        messages = [*body()["messages"], {"role": "assistant", "content": begun}]
        fields |= {"logit_bias": {token("a"): 100}, "continue_final_message": bool(begun)}
        request = spoken(messages=messages if begun else messages[:1])
        return answered(post(front, **request | fields))["choices"][0]["message"]

    ours = answer("<think>\nHm.\n</think>\n\n") if thinking else answer("", reasoning_effort="none")
    assert ours["audio"]["transcript"] == "aaaaaa"
    assert_same_sound(samples_of(ours["audio"]["data"]), samples_of(answer("")["audio"]["data"]))


def test_a_spoken_reply_can_be_sent_back_whole_or_by_its_id(front, whole):
    def prompt_after(reply):
        messages = [*body()["messages"], reply, {"role": "user", "content": "And?"}]
        options = {"extra_body": {"return_token_ids": True}}
        return front.client.chat.completions.create(**body(messages=messages), **options)

    expected = prompt_after({"role": "assistant", "content": whole.content}).prompt_token_ids
    for reply in (whole, {"role": "assistant", "audio": {"id": whole.audio.id}}):
        assert prompt_after(reply).prompt_token_ids == expected


def test_the_first_sound_arrives_before_the_text_ends_and_a_hang_up_stops_the_talker(
    front, omni_thinker
):
    name = "omnipipe_time_to_first_audio_seconds_count"
    before = front.metrics()(name)
    endless = spoken(frames=4096, max_tokens=60_000, stream=True)
    with front.client.chat.completions.create(**endless) as stream:
        next(chunk for chunk in stream if sound_in(chunk))
        assert any(chunk.choices[0].delta.content for chunk in stream)
        eventually(lambda: omni_thinker.metrics()("omnipipe_thinker_requests") == 1)
    assert front.metrics()(name) == before + 1
    assert_comes_to_rest(omni_thinker)


def test_a_hang_up_stops_a_talker_whose_text_has_ended(front, omni_thinker):
    headers = {"x-request-id": "talking-on"}
    request = spoken(frames=4096, stream=True)
    with front.client.chat.completions.create(**request, extra_headers=headers) as stream:
        next(chunk for chunk in stream if sound_in(chunk))
    assert_comes_to_rest(omni_thinker)
    (line,) = [line for line in omni_thinker.log().splitlines() if "talking-on" in line]
    assert "interrupted" in line


def assert_comes_to_rest(thinker):
    def idle():
        before = sum(process.cpu_times()[:2])
        time.sleep(0.5)
        return sum(process.cpu_times()[:2]) - before < 0.03

    process = psutil.Process(thinker.process.pid)
    eventually(lambda: thinker.metrics()("omnipipe_thinker_requests") == 0, 20)
    eventually(idle, 20)


def test_hidden_states_and_codec_frames_are_the_same_streamed_or_whole(front):
    request = spoken(messages=body(part("image", new_picture((96, 64))))["messages"])
    wanted = {"return_outputs": ["hidden_states", "codec_frames"]}
    (choice,) = front.client.chat.completions.create(**request, extra_body=wanted).choices
    stream = front.client.chat.completions.create(**request, extra_body=wanted, stream=True)
    chunks = [getattr(chunk.choices[0], "outputs", {}) for chunk in stream]
    for key, shape in (("hidden_states", (6, 64)), ("codec_frames", (FRAMES, 4))):
        array = unpacked(choice.outputs[key])
        assert array.shape == shape
        assert array.std() > 0
        joined = np.concatenate([unpacked(chunk[key]) for chunk in chunks if key in chunk])
        np.testing.assert_allclose(joined, array, atol=1e-5)


def test_codec_frames_come_without_sound_and_a_prompt_without_media_has_no_hidden_rows(front):
    outputs = ["codec_frames", "hidden_states"]
    (choice,) = answered(post(front, return_outputs=outputs, audio={"max_frames": 2}))["choices"]
    assert "audio" not in choice["message"]
    assert [unpacked(choice["outputs"][key]).shape for key in outputs] == [(2, 4), (0, 64)]


def test_ask_saves_the_spoken_answer(front, tmp_path):
    def ask(*flags):
        command = [sys.executable, "-m", "omnipipe", "ask", "Hello?", f"--url={front.url}", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    file = tmp_path / "answer.wav"
    assert "nobody" in ask(f"--speak={file}", "--voice=nobody").stderr
    assert "must end in one of .wav" in ask(f"--speak={tmp_path}/answer.txt").stderr
    assert not any(tmp_path.iterdir())
    result = ask(f"--speak={file}", "--max-tokens=6", "--max-speech-frames=5")
    assert result.returncode == 0, result.stderr
    with wave.open(str(file)) as sound:
        assert sound.getnframes() / sound.getframerate() == pytest.approx(0.4, abs=0.03)
        assert any(sound.readframes(RATE))
