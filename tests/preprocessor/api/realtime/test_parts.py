"""The pure parts of a call: formats, turn detection, truncation and the window on the history."""

import asyncio
import contextlib
import io
import json

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.preprocessor.admission.fairness import key_name
from omnipipe.preprocessor.admission.output_memory import OutputMemoryBudget
from omnipipe.preprocessor.admission.queue import RequestQueue, Stored
from omnipipe.preprocessor.admission.scratch import Scratch
from omnipipe.preprocessor.api.realtime import audio, outbox
from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.preprocessor.api.realtime.history.conversation import Conversation
from omnipipe.preprocessor.api.realtime.history.files import CallFiles
from omnipipe.preprocessor.api.realtime.history.items import Item, Part, heard_of
from omnipipe.preprocessor.api.realtime.history.window import Size, to_drop
from omnipipe.preprocessor.api.realtime.listening.buffer import InputBuffer
from omnipipe.preprocessor.api.realtime.listening.detection import FRAME_MS, Hearing, hear
from omnipipe.preprocessor.api.realtime.session import SemanticVad, ServerVad, merged
from omnipipe.preprocessor.request import MediaRef
from omnipipe.preprocessor.stats import Stats
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits
from testbed.caller import b64
from testbed.samples.speech import SENTENCES, silence, spoken

ROOM = Size(tokens=1000, media=20, bytes=10_000)


@pytest.mark.parametrize(("encoding", "name"), [("audio/pcmu", "mulaw"), ("audio/pcma", "alaw")])
def test_g711_decodes_as_ffmpeg_does_and_encodes_to_the_nearest_level(encoding, name):
    codes = bytes(range(256))
    with av.open(io.BytesIO(codes), format=name) as file:
        levels = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert audio.decoded(b64(codes), encoding) == levels.tobytes()
    wanted = np.arange(-(2**15), 2**15, 7).astype("<i2")
    got = levels[list(audio.encoded(wanted.tobytes(), encoding))].astype(int)
    assert (abs(got - wanted) == abs(levels.astype(int) - wanted[:, None]).min(axis=1)).all()


def signals(frames, **rules):
    """`#` is a frame of speech, `.` one of silence, and `?` one just under the threshold."""
    state, found = Hearing(), []
    for count, frame in enumerate(frames, 1):
        chance = {"#": 0.9, "?": 0.4, ".": 0.1}[frame]
        state, signal = hear(state, ServerVad(**rules), chance, count * FRAME_MS)
        found += [(count, *signal)] if signal else []
    return found


def test_a_turn_pauses_resumes_and_stops_with_the_audio_of_its_last_pause():
    assert signals(
        ".." + "###" + "....." + "#??" + "......", prefix_padding_ms=40, silence_duration_ms=190
    ) == [
        (4, "started", 24, 128),
        (9, "paused", 24, 288),
        (11, "resumed", 24, 352),
        (17, "paused", 24, 544),
        (19, "stopped", 24, 544),
    ]


@pytest.mark.parametrize(
    ("frames", "rules"), [("#.#.#.#", {}), ("????", {}), ("####", {"threshold": 0.95})]
)
def test_clicks_and_what_is_under_the_threshold_start_no_turn(frames, rules):
    assert signals(frames, **rules) == []


def test_eagerness_shortens_the_silence():
    waits = [
        SemanticVad(type="semantic_vad", eagerness=each).by_silence().silence_duration_ms
        for each in ("high", "auto", "medium", "low")
    ]
    assert waits == [300, 600, 600, 1200]


@pytest.mark.parametrize("encoding", ["audio/pcm", "audio/pcmu"])
def test_each_sentence_is_one_turn_however_the_audio_is_cut(encoding):
    rate = audio.rate_of(encoding)
    pcm = b"".join(spoken(name, rate) + silence(0.7, rate) for name in SENTENCES)

    def turns(step):
        buffer, found = InputBuffer(encoding), []
        for at in range(0, len(pcm), step):
            buffer.append(pcm[at : at + step])
            found += [each for each in buffer.listen(ServerVad()) if each.kind == "stopped"]
        return found

    assert len(whole := turns(len(pcm))) == len(SENTENCES)
    assert turns(334) == whole


def test_an_update_changes_what_it_names_and_null_switches_off():
    now = {
        "instructions": "a",
        "audio": {"input": {"turn_detection": {"threshold": 1}, "format": 1}},
    }
    update = {"instructions": None, "audio": {"input": {"turn_detection": None}, "output": None}}
    assert merged(now, update) == now | {"audio": {"input": {"turn_detection": None, "format": 1}}}


@pytest.mark.parametrize(
    ("text", "heard_ms", "spoken_ms", "heard"),
    [
        ("One two three four", 1000, 2000, "One two"),
        ("One two three four", 2000, 2000, "One two three four"),
        ("One two three four", 0, 2000, ""),
        ("One two three four", 900, None, "One two three"),
        ("One two three four", 9000, None, "One two three four"),
        ("今天的天气非常好", 1000, None, "今天的天气"),
        ("ก" * 60, 2000, None, "ก" * 30),
        ("", 10, 0, ""),
    ],
)
def test_truncation_keeps_the_whole_words_that_were_heard(text, heard_ms, spoken_ms, heard):
    assert heard_of(text, heard_ms, spoken_ms) == heard


def item(kind, tokens=50, size=100, name=""):
    if kind not in ("frame", "speech"):
        return Item(name, kind, [Part("input_text", "text")], tokens=tokens)
    medium = MediaRef(name, None, (Stored(b"", b"", size),))
    part = Part("input_image" if kind == "frame" else "input_audio", medium=medium)
    return Item(name, "user", [part], tokens=tokens)


def test_frames_go_before_any_turn_does():
    turns = [item("system"), item("speech"), item("assistant")]
    frames = [item("frame") for _ in range(18)]
    assert to_drop([*turns, *frames[:17]], ROOM, 0.5) == set()
    assert to_drop([*turns, *frames], ROOM, 0.5) == set(frames[:11])


def test_turns_go_whole_and_leave_the_rules_and_the_recent_frames():
    turns = [[item("user"), item("assistant"), item("tool"), item("assistant")] for _ in range(5)]
    rules, frames = item("system"), [item("frame") for _ in range(3)]
    items = [rules, *(each for turn in turns for each in turn), *frames]
    assert set(items) - to_drop(items, ROOM, 0.5) == {rules, *turns[-1], *frames[1:]}


KINDS = st.sampled_from(["frame", "frame", "speech", "user", "assistant", "tool", "system"])


@given(
    st.lists(st.builds(item, KINDS, st.integers(12, 400), st.integers(1, 4000)), max_size=60),
    st.floats(0, 1),
)
def test_whatever_comes_the_history_fits_and_has_the_newest_item(items, retained):
    conversation = Conversation()
    for number, each in enumerate(items):
        each.id = str(number)
        conversation.make_room(ROOM, retained, each)
        conversation.insert(each)
        assert Size.of(conversation.items).fits(ROOM) and conversation.items[-1] is each


def test_an_item_can_follow_one_that_was_dropped():
    conversation = Conversation()
    for name in "abcd":
        conversation.insert(item("user", name=name))
    for name in "cb":
        conversation.drop([conversation.find(name)])
    conversation.check_place("new", "c")
    conversation.insert(item("user", name="new"), "c")
    assert [each.id for each in conversation.items] == ["a", "new", "d"]


async def test_a_cancelled_responses_sound_leaves_the_outbox_and_nothing_else_does():
    sent = []

    async def send(message):
        sent.append(json.loads(message.get("text", "{}")).get("item_id"))

    box = outbox.Outbox(send, 1000, OutputMemoryBudget(0).for_call(1000))
    for response, name in (("old", "on its way"), ("old", "late"), ("other", "kept")):
        box.send(events.AudioDelta(response, 0, name, b"sound"))
    box.send(events.AudioDone("old", 0, "done"))
    box.drop_audio("old")
    await box.close(outbox.CallEnded("idle"))
    assert sent == ["on its way", "kept", "done", None]


async def test_a_caller_who_stops_reading_ends_the_call_however_little_waits(monkeypatch):
    monkeypatch.setattr(outbox, "STALL_SECONDS", 0.01)
    box = outbox.Outbox(
        lambda _: asyncio.Event().wait(), 1000, OutputMemoryBudget(0).for_call(1000)
    )
    box.send(events.AudioCleared())
    with pytest.raises(outbox.CallEnded) as ended:
        await box.deliver()
    assert ended.value.reason == "unread" and "has read no event" in str(ended.value.error)


async def test_unread_events_of_all_calls_share_one_budget_until_they_are_sent():
    budget = OutputMemoryBudget(5000)
    first, second = (
        outbox.Outbox(lambda _: asyncio.sleep(0), 8000, budget.for_call(8000)) for _ in range(2)
    )
    for box in (first, second):
        box.send(events.TextDelta("response", 0, "item", "a" * 4000))
    first.check()
    with pytest.raises(outbox.CallEnded) as ended:
        second.check()
    assert ended.value.reason == "unread" and "--output-memory" in str(ended.value.error)
    await first.close(outbox.CallEnded("idle"))
    second.check()


async def test_a_turn_takes_room_from_another_key_that_has_filled_the_queue(tmp_path):
    with contextlib.closing(Scratch(str(tmp_path))) as scratch:
        queue = RequestQueue(MediaLimits(max_queue_bytes=1000), scratch, Stats())
        key_name.set("batch")
        queue.join().hold(1000)
        files = CallFiles(queue, "call")
        with pytest.raises(RequestError, match="--max-queue-bytes"):
            await files.store(bytes(100))
        key_name.set("phone")
        await files.store(bytes(100))
        assert (queue.bytes, queue.slots) == (100, [])
