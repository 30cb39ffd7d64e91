"""The API as an application developer meets it, through the unmodified `openai` client."""

import concurrent.futures
import json

import openai
import pytest

from testbed import samples
from testbed.stack import Tier
from tests.preprocessor.asking import (
    ROUTE,
    answered,
    body,
    first_logprob,
    new_picture,
    part,
    post,
    refused,
)

pytestmark = pytest.mark.slow


def test_a_streamed_answer_equals_the_whole_one(front):
    request = body(part("image", samples.photo()), max_tokens=24, logprobs=True, top_logprobs=2)
    whole = front.client.chat.completions.create(**request)
    with front.client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
    choices = [chunk.choices[0] for chunk in chunks if chunk.choices]

    assert choices[0].delta.role == "assistant"
    assert "".join(c.delta.content or "" for c in choices) == whole.choices[0].message.content
    assert [c.finish_reason for c in choices if c.finish_reason] == ["length"]
    streamed = [entry for c in choices if c.logprobs for entry in c.logprobs.content]
    assert [e.bytes for e in streamed] == [e.bytes for e in whole.choices[0].logprobs.content]
    assert {len(entry.top_logprobs) for entry in streamed} == {2}
    assert chunks[-1].usage == whole.usage
    assert whole.usage.completion_tokens == 24
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + 24


def test_a_stop_string_ends_the_answer_before_it(front):
    text = answered(post(front, max_tokens=40))["choices"][0]["message"]["content"]
    stop = text[len(text) // 2 :][:2]
    choice = answered(post(front, max_tokens=40, stop=stop))["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text.split(stop)[0], "stop")


def test_a_seed_repeats_a_sampled_answer(front):
    def ids(seed):
        reply = answered(
            post(front, max_tokens=16, temperature=1, seed=seed, return_token_ids=True)
        )
        return reply["choices"][0]["token_ids"]

    assert ids(1) == ids(1) != ids(2)


def test_a_reply_can_be_sent_back_as_the_next_turns_history(front):
    request = body(part("image", new_picture()))
    first = front.client.chat.completions.create(**request)
    request["messages"] += [first.choices[0].message, {"role": "user", "content": "And?"}]
    second = front.client.chat.completions.create(**request)
    assert second.usage.prompt_tokens > first.usage.prompt_tokens


def test_the_model_is_listed(front):
    (model,) = front.client.models.list().data
    assert model.id == "omni"
    assert front.client.models.retrieve("omni") == model
    with pytest.raises(openai.NotFoundError, match="the model is 'omni'"):
        front.client.models.retrieve("org/other")


def test_a_second_request_sends_no_pixels_and_runs_no_encoder(front, omni_thinker):
    def work():
        sent = front.metrics()("omnipipe_wire_bytes_total")
        return sent, omni_thinker.metrics()("omnipipe_tower_tokens_total")

    video = part("video", samples.clock_video(1.7, sound=True))
    before = work()
    first, between = first_logprob(front, video), work()
    assert before[0] < between[0]
    assert first_logprob(front, video) == first
    assert work() == between


def test_simultaneous_requests_for_a_new_medium_probe_and_decode_it_once(front):
    def work():
        done = front.metrics()
        probes = done("omnipipe_probe_cache_lookups_total", result="miss")
        return probes, done("omnipipe_wire_bytes_total")

    picture, (probes, sent) = part("image", new_picture((640, 640))), work()
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda _: answered(post(front, picture)), range(6)))
    assert work() == (probes + 1, sent + 640 * 640 * 3)


def test_simultaneous_requests_each_get_their_own_answer(front):
    pictures = [part("image", samples.photo(size=(64 + 32 * n, 64))) for n in range(4)]
    with concurrent.futures.ThreadPoolExecutor(12) as threads:
        together = list(threads.map(lambda picture: first_logprob(front, picture), pictures * 3))
    alone = [first_logprob(front, picture) for picture in pictures]
    assert len(set(alone)) == 4
    assert together == pytest.approx(alone * 3, abs=1e-4)


def test_a_video_can_be_a_list_of_frames_in_order(front):
    names = ("cat", "rocket", "coffee")
    frames = [part("image", samples.photo(n, (96, 64)))["image_url"]["url"] for n in names]
    forwards, backwards = ({"type": "video", "video": order} for order in (frames, frames[::-1]))
    assert first_logprob(front, forwards) != pytest.approx(first_logprob(front, backwards))
    broken = {"type": "video", "video": [*frames, "AAAA"]}
    assert refused(post(front, broken), 400, "invalid_media").startswith(
        "messages[0].content[0].video[3]: "
    )


def test_a_body_too_large_for_memory_gives_the_same_answer(front):
    picture = samples.photo(size=(128, 96))
    padded = part("image", picture + bytes(3_000_000))
    assert first_logprob(front, padded) == pytest.approx(
        first_logprob(front, part("image", picture))
    )


@pytest.mark.parametrize(
    ("request_body", "status", "code", "cause"),
    [
        (b'{"messages": [', 400, "invalid_json", "not valid JSON"),
        (body(part("image", b"not a picture")), 400, "invalid_media", "messages[0].content[0]"),
        (body(part("video", b"not a video")), 400, "invalid_media", "messages[0].content[0]"),
        (body(model="gpt"), 404, "model_not_found", "'gpt' is not served"),
        (body("word " * 70_000), 400, "context_length_exceeded", "65536"),
        (body(max_tokens=70_000, stream=True), 400, "context_length_exceeded", "70000"),
        (body(video_fsp=1), 400, "unknown_parameter", "did you mean video_fps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_cause_and_the_next_succeeds(
    front, request_body, status, code, cause
):
    content = request_body if isinstance(request_body, bytes) else json.dumps(request_body)
    assert cause in refused(front.http.post(ROUTE, content=content), status, code)
    answered(post(front, part("image", new_picture())))


def test_a_model_that_cannot_hear_says_so():
    from testbed import tiny

    with Tier("preprocessor", tiny.checkpoint("smolvlm"), "--served-name=omni") as deaf:
        with pytest.raises(openai.BadRequestError, match="does not take audio") as refusal:
            deaf.client.chat.completions.create(**body(part("audio", samples.tone(1))))
        assert refusal.value.param == "messages[0].content[0]"
        assert refusal.value.code == "unsupported_modality"


def test_unknown_routes_and_methods_fail_in_openais_shape(front):
    assert "/v1/embeddings" in refused(front.http.post("/v1/embeddings"), 404, "unknown_route")
    assert "GET" in refused(front.http.get(ROUTE), 405, "unknown_route")
