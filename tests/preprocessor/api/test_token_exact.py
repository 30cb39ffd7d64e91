"""`/v1/completions` and `/generate` give what the chat route gives for the same tokens."""

import json

import openai
import pytest

from testbed import samples
from testbed.planning import planner
from tests.preprocessor.asking import answered, new_picture, part, post, unpacked

pytestmark = pytest.mark.slow

GREEDY = {"temperature": 0, "max_new_tokens": 8}
TEXT = "<|im_start|>user\n{}What is it?<|im_end|>\n<|im_start|>assistant\n"
MEDIA = (
    "<|audio_start|><|audio_pad|><|audio_end|><|vision_start|><|image_pad|><|vision_end|>"
    "<|vision_start|><|video_pad|><|vision_end|>"
)


class Chat:
    def __init__(self, front, *parts):
        options = {"max_tokens": 8, "logprobs": True, "top_logprobs": 2, "return_token_ids": True}
        reply = answered(post(front, *parts, **options))
        (choice,) = reply["choices"]
        self.prompt, self.ids = reply["prompt_token_ids"], choice["token_ids"]
        self.text = choice["message"]["content"]
        entries = choice["logprobs"]["content"]
        self.logprobs = pytest.approx([entry["logprob"] for entry in entries], abs=1e-4)


@pytest.fixture(scope="module")
def chat(front):
    return Chat(front)


def generate(front, **fields):
    return front.http.post("/generate", json={"sampling_params": GREEDY} | fields)


def token(text):
    return planner("qwen3_omni").tokenizer.token_to_id(text)


@pytest.mark.parametrize("form", ["ids", "batch of one", "text"])
def test_a_completion_gives_ids_and_logprobs_streamed_or_whole(front, chat, form):
    prompt = {"ids": chat.prompt, "batch of one": [chat.prompt], "text": TEXT.format("")}[form]
    request = {"model": "omni", "prompt": prompt, "max_tokens": 8, "temperature": 0, "logprobs": 2}
    request["extra_body"] = {"return_token_ids": True} if form == "text" else {}
    whole = front.client.completions.create(**request)
    openai.types.Completion.model_validate(whole.to_dict())
    (choice,) = whole.choices
    assert (choice.prompt_token_ids, choice.token_ids) == (chat.prompt, chat.ids)
    assert (choice.text, choice.finish_reason) == (chat.text, "length")
    assert choice.logprobs.token_logprobs == chat.logprobs
    assert [len(top) for top in choice.logprobs.top_logprobs] == [2] * 8

    usage = {"stream_options": {"include_usage": True}}
    *chunks, last = front.client.completions.create(**request, **usage, stream=True)
    parts = [chunk.choices[0] for chunk in chunks]
    assert "".join(each.text for each in parts) == chat.text
    assert [i for each in parts for i in each.token_ids] == chat.ids
    assert [at for each in parts for at in each.logprobs.text_offset] == choice.logprobs.text_offset
    assert last.usage.total_tokens == whole.usage.total_tokens == len(chat.prompt) + 8


def test_ids_that_no_text_would_give_reach_the_model_as_they_are(front):
    def first(ids):
        reply = answered(generate(front, input_ids=ids, return_logprob=True))
        assert reply["prompt_token_ids"] == ids
        return reply["meta_info"]["output_token_logprobs"][0][0]

    assert first(list(map(token, "user"))) != pytest.approx(first([token("user")]), abs=1e-3)


def test_generate_takes_media_with_placeholders_single_or_expanded(front):
    clip = samples.clock_video(1, 4, size=(64, 64), sound=True)
    parts = [part("audio", samples.tone(1)), part("image", new_picture()), part("video", clip)]
    sound, picture, video = (each[each["type"]]["url"] for each in parts)
    media = {"image_data": picture, "video_data": [{"video_path": video}], "audio_data": [sound]}
    expected, text = Chat(front, *parts), TEXT.format(MEDIA)
    single = planner("qwen3_omni")._prompt_tokenizer.encode([text])[0]
    for prompt in ({"text": text}, {"input_ids": single}, {"input_ids": expected.prompt}):
        reply = answered(generate(front, **prompt, **media, return_logprob=True))
        assert (reply["prompt_token_ids"], reply["output_ids"]) == (expected.prompt, expected.ids)
        logprobs, ids, _ = zip(*reply["meta_info"]["output_token_logprobs"], strict=True)
        assert (list(logprobs), list(ids)) == (expected.logprobs, expected.ids)


def test_generates_stream_grows_into_the_whole_answer(front, chat):
    request = {"input_ids": chat.prompt, "return_logprob": True, "top_logprobs_num": 2, "rid": "r"}
    whole = answered(generate(front, **request))
    assert whole["meta_info"]["finish_reason"] == {"type": "length", "length": 8}
    assert [len(top) for top in whole["meta_info"]["output_top_logprobs"]] == [2] * 8
    *events, done = generate(front, **request, stream=True).text.strip().split("\n\n")
    *earlier, last = (json.loads(event.removeprefix("data: ")) for event in events)
    assert (last, done) == (whole, "data: [DONE]")
    assert earlier
    for event in earlier:
        assert event["meta_info"]["finish_reason"] is None
        assert chat.text.startswith(event["text"])


def test_generate_says_what_stopped_it_and_shows_that_on_request(front, chat):
    end = token("<|im_end|>")
    params = GREEDY | {"logit_bias": {end: 100}}
    for shown, text in (({}, ""), ({"skip_special_tokens": 0, "no_stop_trim": 1}, "<|im_end|>")):
        reply = answered(generate(front, input_ids=chat.prompt, sampling_params=params | shown))
        assert (reply["text"], reply["output_ids"]) == (text, [end])
        assert reply["meta_info"]["finish_reason"] == {"type": "stop", "matched": end}


def test_generate_gives_a_schemas_answer_hidden_states_and_codec_frames(front):
    reply = generate(
        front,
        text=TEXT.format("<|vision_start|><|image_pad|><|vision_end|>"),
        image_data=part("image", new_picture())["image_url"],
        sampling_params=GREEDY | {"json_schema": '{"const": "yes"}'},
        return_outputs=["hidden_states", "codec_frames"],
        audio={"max_frames": 2},
    )
    assert json.loads(answered(reply)["text"]) == "yes"
    shapes = {key: unpacked(value).shape for key, value in reply.json()["outputs"].items()}
    assert shapes == {"hidden_states": (4, 64), "codec_frames": (2, 4)}


@pytest.mark.parametrize(
    ("route", "fields", "place"),
    [
        ("/v1/completions", {"prompt": [1, 384]}, "prompt"),
        ("/v1/completions", {"prompt": [-1]}, "prompt"),
        ("/v1/completions", {"prompt": []}, "prompt"),
        ("/v1/completions", {"prompt": [1, "a"]}, "prompt"),
        ("/v1/completions", {"prompt": ["a", [384]]}, "prompt[1]"),
        ("/v1/completions", {"prompt": [1] * 70_000}, "prompt"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("/generate", {}, None),
        ("/generate", {"text": "a", "input_ids": [1]}, None),
        ("/generate", {"input_ids": [2**70]}, "input_ids"),
        ("/generate", {"text": "<|image_pad|>"}, "text"),
        ("/generate", {"text": "a", "image_data": "AAAA"}, "image_data[0]"),
        ("/generate", {"text": "a", "video_data": {"path": "/a"}}, "video_data[0]"),
        ("/generate", {"text": "a", "logprob_start_len": -2}, "logprob_start_len"),
        ("/generate", {"text": "a", "sampling_params": {"n": 17}}, "sampling_params.n"),
        ("/generate", {"text": "a", "sampling_params": {"regex": 1}}, "sampling_params.regex"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field(front, route, fields, place):
    response = front.http.post(route, json=fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, place)
