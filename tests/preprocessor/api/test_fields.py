"""Fields and part shapes that are copied from other servers' docs, and the hints for the rest."""

import base64
import io
import json
import re
import wave
from dataclasses import replace

import pytest

from omnipipe.media.time_range import TimeRange
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.completions import parse_completion
from omnipipe.preprocessor.api.generate import parse_generate
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import CallsOrJson, Choice, Ebnf, Regex
from tests.preprocessor.api.test_constraints import ABLE, TOOL, parsed
from tests.preprocessor.api.test_parsing import HELLO, SERVED, inline, saying, spelt

A, B = inline("a"), inline("b")
IMAGE = {"type": "image_url", "image_url": {"url": A}}
BEGUN = [*HELLO, {"role": "assistant", "content": "It is"}]
FRAMES = {"type": "video_url", "video_url": {"url": f"data:video/jpeg;base64,{A},{B}"}}


def refusal(parse=parsed, **fields):
    with pytest.raises(RequestError) as caught:
        parse(**fields)
    return caught.value


def completion(**fields):
    return parse_completion(json.dumps({"prompt": "a"} | fields).encode(), SERVED)[0]


def generation(**fields):
    return parse_generate(json.dumps({"text": "a"} | fields).encode(), SERVED)[0]


def ref(part, **fields):
    (found,) = parsed(**saying(part), **fields).media_refs
    return found


def test_qwens_part_shapes_read_as_openais():
    parts = [{"type": kind, kind: inline(kind)} for kind in ("image", "video", "audio")]
    expected = [(kind, kind) for kind in ("image", "video", "audio")]
    assert spelt(parsed(**saying(*parts)).messages[0]) == expected


def test_a_parts_options_hold_for_it_alone_over_the_requests_and_the_servers():
    video = {"type": "video", "video": A, "fps": 4, "max_pixels": 9}
    request = parsed(**saying(video, IMAGE), video_fps=2, video_min_pixels=5)
    own, other = (each.options for each in request.media_refs)
    assert (own.video_fps, own.video_max_pixels) == (4, 9)
    assert (own.video_min_pixels, own.video_max_frames) == (5, 8)
    assert (other, request.options.video_fps) == (None, 2)
    assert ref(IMAGE | {"max_pixels": 7}).options.image_max_pixels == 7
    assert ref({"type": "video", "video": [A], "sample_fps": 3}).options.video_fps == 3


@pytest.mark.parametrize(
    "part",
    [
        {"type": "video", "video": A, "video_start": 60, "video_end": 80},
        {"type": "video", "video": [A], "video_start": 60, "video_end": 80},
        {"type": "video_url", "video_url": "https://media.example/a.mp4#t=60,80"},
        {"type": "audio", "audio": A, "audio_start": 60, "audio_end": 80},
        {"type": "input_audio", "input_audio": {"data": A}, "audio_start": 60, "audio_end": 80},
        {"type": "file", "file": {"file_url": "https://media.example/a#t=01:00,01:20"}},
        {
            "type": "file",
            "file": {"file_data": A, "filename": "a"},
            "audio_start": 60,
            "audio_end": 80,
        },
    ],
)
def test_a_time_range_comes_from_the_part_or_its_url(part):
    assert ref(part).time_range == TimeRange(60, 80)


def test_vllms_frames_in_one_url_are_a_list_of_frames():
    request = parsed(**saying(FRAMES), mm_processor_kwargs={"fps": [3], "do_sample_frames": False})
    assert spelt(request.messages[0]) == [("video", "a", "b")]
    assert request.media_refs[0].as_frames
    assert request.options.video_fps == 3
    url = FRAMES["video_url"]["url"]
    assert parsed(videos=url).media_refs[0].as_frames
    assert generation(video_data=url).media_refs[0].as_frames


def test_each_frame_in_a_url_counts_against_the_limit():
    error = refusal(videos="data:video/jpeg;base64," + ",".join([A] * 300))
    assert (error.code, error.param) == ("limit_exceeded", "videos[0].video[256]")


@pytest.mark.parametrize("samples", [b"\1\0\2\0", b"\xfc\1\0\0", b"\xff\xfb\x90\0"])
def test_declared_pcm16_is_mono_at_24_khz_whatever_its_first_bytes(samples):
    def heard(content):
        audio = {"data": base64.b64encode(content).decode(), "format": "pcm16"}
        return ref({"type": "input_audio", "input_audio": audio}).origins[0].source

    with wave.open(io.BytesIO(file := heard(samples))) as sound:
        assert (*sound.getparams()[:3], sound.readframes(9)) == (1, 2, 24_000, samples)
    assert heard(file) == file


def test_notes_for_other_servers_are_ignored_on_any_message_part_or_tool():
    def request(notes):
        call = {"id": "c", "function": {"name": "f"} | notes} | notes
        messages = [
            {"role": "system", "content": [{"type": "text", "text": "a"} | notes]} | notes,
            {"role": "assistant", "tool_calls": [call]} | notes,
            {"role": "tool", "content": "b", "tool_call_id": "c"} | notes,
        ]
        return parsed(messages=messages, tools=[TOOL | notes])

    notes = {"cache_control": {"type": "ephemeral"}, "provider_specific_fields": {"refusal": None}}
    notes |= {"prompt_cache_breakpoint": {"mode": "explicit"}}
    assert request(notes) == request({})
    for part in (IMAGE, FRAMES, {"type": "file", "file": {"file_data": A}}):
        assert ref(part | notes | {"uuid": "u"}).origins == ref(part).origins


def test_fields_that_change_nothing_are_accepted():
    common = {"skip_special_tokens": True, "priority": 0, "request_id": "r", "best_of": 1}
    common |= {"use_beam_search": False, "length_penalty": 1.0, "min_tokens": 0, "bad_words": []}
    chat = {"verbosity": "low", "reasoning_effort": "high", "add_generation_prompt": True}
    chat |= {"prompt_cache_options": {"ttl": "30m"}, "return_prompt_token_ids": False}
    assert parsed(SERVED, **common, **chat, echo=False) == parsed(SERVED)
    assert completion(**common, suffix="", add_special_tokens=True) == completion()
    assert generation(priority=0, sampling_params={"stream_interval": 2}) == generation()
    assert ref(IMAGE | {"image_url": {"url": A, "detail": "original"}}).detail == "high"
    assert ref(IMAGE | {"modalities": "multi-images"}).origins == ref(IMAGE).origins


def test_an_effort_turns_reasoning_on_unless_the_template_is_told_otherwise():
    assert parsed(reasoning_effort="low").template_inputs.thinking is True
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    assert parsed(reasoning_effort="low", **off).template_inputs.thinking is False


def test_one_error_names_every_field_that_is_refused():
    messages = [HELLO[0] | {"colour": 1}, {"role": "user", "content": [IMAGE | {"size": 2}]}]
    error = refusal(messages=messages, priority=3, top_a=1, temperature=9, audio={"speed": 2})
    assert (error.param, error.code) == ("priority", "unsupported_parameter")
    places = ("messages[0].colour", "messages[1].content[0].size", "priority", "top_a")
    for place in (*places, "temperature", "audio.speed"):
        assert f"{place}: " in str(error)


def test_an_error_about_countless_fields_stays_short():
    error = refusal(**{f"field{index}" * 50: 1 for index in range(5000)})
    assert str(error).endswith("4968 more fields are refused too")
    assert len(str(error)) < 10_000


@pytest.mark.parametrize(
    ("parse", "fields", "hint"),
    [
        (parsed, {"max_new_tokens": 1}, "did you mean max_completion_tokens?"),
        (parsed, {"min_new_tokens": 1}, "did you mean min_tokens?"),
        (parsed, {"temprature": 1}, "did you mean temperature?"),
        (parsed, {"max_pixels": 1}, "in mm_processor_kwargs"),
        (parsed, {"max_pixels": 1}, "here as image_max_pixels"),
        (parsed, {"enable_thinking": False}, "it goes in chat_template_kwargs"),
        (parsed, saying(IMAGE | {"image_max_pixels": 1}), "it goes at the top level"),
        (
            parsed,
            saying(IMAGE | {"image_url": {"url": A, "max_pixels": 1}}),
            "on an image_url part",
        ),
        (parsed, {"messages": [HELLO[0] | {"images": [A]}]}, "at the top level of the request, or"),
        (parsed, saying({"type": "file", "file": {"file_id": "f"}}), "send file_data or file_url"),
        (generation, {"temperature": 1}, "it goes in sampling_params"),
        (generation, {"max_tokens": 1}, "it goes in sampling_params as max_new_tokens"),
        (generation, {"sampling_params": {"max_tokens": 1}}, "did you mean max_new_tokens?"),
    ],
)
def test_a_hint_says_which_field_is_meant_or_where_it_goes(parse, fields, hint):
    assert hint in str(refusal(parse, **fields))


@pytest.mark.parametrize(
    "fields",
    [
        {"min_completion_tokens": 1},
        {"video_min_frames": 1},
        {"top_a": 1},
        {"format": "json"},
        {"max_input_tokens": 1},
        {"priorty": 1},
        {"mm_processor_kwargs": {"min_frames": 1}},
        saying({"type": "video", "video": A, "min_frames": 1}),
    ],
    ids=str,
)
def test_no_hint_names_a_field_that_means_something_else_or_is_refused(fields):
    assert refusal(**fields).message == "unknown field"


def test_a_misspelling_of_any_field_is_told_only_a_field_that_is_accepted_there():
    hinted = 0
    for name in (*ChatRequest.accepted(), *ChatRequest.all_refused()):
        if found := re.search(r"did you mean (\w+)", refusal(**{name + name[-1]: 1}).message):
            assert found[1] in ChatRequest.accepted()
            hinted += found[1] == name
    assert hinted > len(ChatRequest.accepted()) * 0.8


@pytest.mark.parametrize("parse", [parsed, completion])
@pytest.mark.parametrize(
    ("grammar", "spellings"),
    [
        (Regex("a+"), ("regex", "guided_regex", "structured_outputs.regex")),
        (Ebnf('root ::= "a"'), ("ebnf", "guided_grammar", "structured_outputs.grammar")),
        (Choice(("a", "b")), ("guided_choice", "structured_outputs.choice")),
    ],
)
def test_each_spelling_of_a_constraint_gives_the_same_grammar(parse, grammar, spellings):
    value = getattr(grammar, grammar.__struct_fields__[0])
    for outer, _, inner in (spelling.partition(".") for spelling in spellings):
        assert parse(**{outer: {inner: value} if inner else value}).sampling.grammar == grammar


def test_each_spelling_of_a_schema_gives_the_same_schema():
    schema = {"type": "object"}
    for request in (
        parsed(guided_json=schema),
        parsed(guided_json=json.dumps(schema)),
        parsed(structured_outputs={"json": schema}),
        parsed(structured_outputs={"json_object": True}),
        completion(response_format={"type": "json_object"}),
        generation(sampling_params={"json_schema": json.dumps(schema)}),
    ):
        assert json.loads(request.sampling.json_schema) == schema


@pytest.mark.parametrize(("parallel", "separator"), [(True, "\n"), (False, None)])
def test_a_schema_beside_tools_allows_either(parallel, separator):
    form = {"type": "json_object"}
    request = parsed(tools=[TOOL], response_format=form, parallel_tool_calls=parallel)
    assert isinstance(grammar := request.sampling.grammar, CallsOrJson)
    assert (grammar.schema, grammar.separator) == ('{"type": "object"}', separator)
    assert request.template_inputs.tools == (json.dumps(TOOL),)


def test_a_batch_for_generate_gives_each_prompt_its_own_media():
    request = generation(text=["a", "b", "c"], image_data=[A, [A, B], None], audio_data=B)
    sound = ("audio", "b")
    expected = [[("image", "a"), sound], [("image", "a"), ("image", "b"), sound], [sound]]
    assert list(map(spelt, request.messages)) == expected
    assert len(request.media_refs) == 4


@pytest.mark.parametrize(
    ("parse", "fields", "place"),
    [
        (parsed, {"n": 17}, "n"),
        (parsed, {"max_tokens": 0}, "max_tokens"),
        (parsed, {"max_completion_tokens": 2, "min_tokens": 3}, "min_tokens"),
        (parsed, {"regex": "a", "guided_choice": ["b"]}, "guided_choice"),
        (parsed, {"guided_choice": []}, "guided_choice"),
        (parsed, {"regex": "a" * 2**21}, "regex"),
        (parsed, {"continue_final_message": True}, "continue_final_message"),
        (
            parsed,
            {"messages": BEGUN, "continue_final_message": True, "guided_json": {"type": "null"}},
            "continue_final_message",
        ),
        (parsed, {"prompt_logprobs": 0, "modalities": ["audio"]}, "prompt_logprobs"),
        (parsed, {"mm_processor_kwargs": {"fps": [1, 2]}}, "mm_processor_kwargs.fps"),
        (
            parsed,
            {"videos": A, "mm_processor_kwargs": {"do_sample_frames": False}},
            "mm_processor_kwargs.do_sample_frames",
        ),
        (parsed, saying({"type": "file", "file": {}}), "messages[0].content[0].file"),
        (parsed, saying({"type": "video", "video": A, "video_end": 0}), "messages[0].content[0]"),
        (parsed, saying(IMAGE | {"video_start": 1}), "messages[0].content[0].video_start"),
        (
            parsed,
            saying({"type": "input_audio", "input_audio": {"data": A, "format": "pcm16"}}),
            "messages[0].content[0]",
        ),
        (completion, {"prompt": ["a"] * 65, "n": 16}, "prompt"),
        (completion, {"prompt": ["a" * 30_000] * 200}, "prompt"),
        (completion, {"prompt": ["a", "a" * 40_000]}, "prompt[1]"),
        (completion, {"prompt": ["a", ""]}, "prompt"),
        (generation, {"text": ["a", "b"], "image_data": [A]}, "image_data"),
        (generation, {"sampling_params": {"max_new_tokens": 0}}, "sampling_params.max_new_tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(parse, fields, place):
    error = refusal(parse, **fields)
    assert (error.param, error.status) == (place, 400)


def test_frames_in_a_file_part_need_a_model_that_takes_video():
    blind = replace(ABLE, kinds=frozenset({"audio"}))
    part = {"type": "file", "file": {"file_data": FRAMES["video_url"]["url"]}}
    assert refusal(served=blind, **saying(part)).code == "unsupported_modality"
