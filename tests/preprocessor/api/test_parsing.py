import base64
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omnipipe.preprocessor.api.chat.parsing import parse_chat
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.common.validation import MAX_JSON_VALUES
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import KINDS, Sampling
from omnipipe.protocol.settings import MediaOptions, MediaSettings

SERVED = ServedModel(
    name="m",
    kinds=frozenset(KINDS),
    context_length=1000,
    vocab_size=100,
    sampling=Sampling(50, temperature=0.7, top_k=20, stop_token_ids=(9,)),
    media=MediaSettings(options=MediaOptions(video_fps=1, video_max_frames=8)),
)
HELLO = [{"role": "user", "content": "hello"}]


def parsed(**fields):
    return parse_chat(json.dumps({"messages": HELLO} | fields).encode(), SERVED)[0]


def inline(name):
    return base64.b64encode(name.encode()).decode()


def spelt(message):
    return [
        part if isinstance(part, str) else (part.kind, *(o.source.decode() for o in part.origins))
        for part in message.parts
    ]


def saying(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def test_parts_keep_the_order_written():
    request = parsed(
        **saying(
            {"type": "input_audio", "input_audio": {"data": inline("a"), "format": "wav"}},
            {"type": "text", "text": "and"},
            {"type": "image_url", "image_url": inline("b")},
            {"type": "video", "video": [inline("c"), inline("d")]},
            {"type": "video_url", "video_url": {"url": inline("e")}},
            {"type": "audio_url", "audio_url": {"url": inline("f")}},
        )
    )
    assert spelt(request.messages[0]) == [
        ("audio", "a"),
        "and",
        ("image", "b"),
        ("video", "c", "d"),
        ("video", "e"),
        ("audio", "f"),
    ]


def test_top_level_media_go_before_the_text_of_the_last_user_message():
    messages = [*HELLO, {"role": "user", "content": "this"}, {"role": "assistant", "content": "so"}]
    request = parsed(
        messages=messages, audio=inline("a"), video=[inline("v")], images=[inline("i"), inline("j")]
    )
    media = [("image", "i"), ("image", "j"), ("video", "v"), ("audio", "a")]
    assert list(map(spelt, request.messages)) == [["hello"], [*media, "this"], ["so"]]


def test_options_come_from_the_request_then_vllms_spellings_then_the_server():
    options = parsed(image_max_pixels=5, mm_processor_kwargs={"max_pixels": 9, "fps": 3}).options
    expected = {"image_max_pixels": 5, "video_max_pixels": 9, "video_fps": 3, "video_max_frames": 8}
    assert options == MediaOptions(**expected)


def test_sampling_starts_from_the_models_defaults():
    assert parsed().sampling == SERVED.sampling
    given = parsed(temperature=0, top_k=-1, seed=-1, ignore_eos=True, logit_bias={"3": 1}).sampling
    assert given == Sampling(50, temperature=0, seed=2**63 - 1, logit_bias={3: 1})


def test_what_clients_send_by_habit_changes_nothing():
    echoed = {"role": "assistant", "content": "hi", "refusal": None, "tool_calls": []}
    neutral = {
        "n": 1,
        "tools": [],
        "user": "u",
        "stop": None,
        "response_format": {"type": "text"},
    }
    plain = parsed(messages=[{"role": "assistant", "content": "hi"}])
    assert parsed(messages=[echoed], **neutral) == plain


def test_a_body_may_start_with_a_byte_order_mark():
    assert parse_chat(json.dumps({"messages": HELLO}).encode("utf-8-sig"), SERVED)[0] == parsed()


def test_a_body_on_disk_reads_the_same_and_leaves_its_media_beside_it(tmp_path):
    body = tmp_path / "body"
    body.write_text(json.dumps({"messages": HELLO, "images": inline("pixels")}))
    (stored,) = parse_chat(body, SERVED)[0].media_refs[0].origins
    assert (stored.source.parent, stored.source.read_bytes()) == (tmp_path, b"pixels")
    assert stored.digest == parsed(images=inline("pixels")).media_refs[0].origins[0].digest


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"video_fsp": 2}, "video_fsp: unknown field; did you mean video_fps?"),
        ({"videoFps": 2}, "videoFps: unknown field; did you mean video_fps?"),
        ({"mm_processor_kwargs": {"max_pixel": 2}}, "mm_processor_kwargs.max_pixel: unknown"),
        ({"video_fps": 0}, "video_fps: input should be greater"),
        ({"best_of": 2}, "best_of: a value other than 1 is not supported"),
        ({"tools": [{"type": "function"}]}, "tools[0].function: field required"),
        ({"audio": {"voice": "x"}}, 'audio: it needs "audio" in modalities'),
        ({"top_logprobs": 2}, "top_logprobs: it needs logprobs to be true"),
        ({"logit_bias": {"100": 1}}, "logit_bias: token 100 is outside the vocabulary of 100"),
        ({"model": "other"}, "model: 'other' is not served here; the model is 'm'"),
        ({"messages": []}, "messages: list should have at least 1 item"),
        ({"messages": [{"role": "function", "content": ""}]}, "messages[0].role: input should be"),
        (saying({"type": "paper"}), "messages[0].content[0]: a content part's type must be one of"),
        (saying({"type": "image_url"}), "messages[0].content[0].image_url: field required"),
        (saying({"type": "video", "video": ["AA", "?"]}), "messages[0].content[0].video[1]: the"),
        (saying("a" * 40_000), "messages: the text has 40000 characters"),
        (
            {"messages": [{"role": "system", "content": "x"}], "images": "AA"},
            "images[0]: there is no user message",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field(fields, message):
    with pytest.raises(RequestError) as refusal:
        parsed(**fields)
    assert str(refusal.value).startswith(message)


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b'{"a":', b'{"a": "\xff"}', b'{"a": "\\ud800"}', b'{"a": NaN}', b"[" * 100_000],
    ids=lambda body: repr(body[:15]),
)
def test_what_is_not_a_json_object_is_refused(body):
    with pytest.raises(RequestError) as refusal:
        parse_chat(body, SERVED)
    assert refusal.value.code == "invalid_json"


def test_a_body_of_countless_tiny_values_is_refused_unparsed():
    with pytest.raises(RequestError, match="commas and brackets"):
        parsed(metadata=[{}] * MAX_JSON_VALUES)


WORDS = st.sampled_from(["role", "user", "content", "type", "text", "image_url", "url", "AAAA"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
FIELDS = st.sampled_from([*ChatRequest.model_fields, *ChatRequest.all_refused()])


@settings(max_examples=600)
@given(st.dictionaries(FIELDS, JSON, max_size=2) | JSON.map(saying))
def test_any_json_is_refused_or_gives_sampling_that_the_wire_takes(fields):
    try:
        sampling = parsed(**fields).sampling
    except RequestError as error:
        assert 400 <= error.status < 500
    else:
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(sampling), type=Sampling) == sampling
