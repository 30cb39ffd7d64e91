"""Several generations in one request, and what evaluation and training ask of them."""

import json
import re

import pytest

from testbed.planning import planner
from testbed.stack import Tier, eventually
from tests.preprocessor.api.test_constraints import Nap, Trip, terse, token  # noqa: F401
from tests.preprocessor.asking import answered, body, new_picture, part, post, refused

pytestmark = pytest.mark.slow

PROMPTS = ["Once upon a time", "é", "The end"]


def complete(front, **fields):
    return answered(front.http.post("/v1/completions", json={"temperature": 0} | fields))


def streamed(front, route, request):
    *events, done = front.http.post(route, json=request | {"stream": True}).text.split("\n\n")[:-1]
    assert done == "data: [DONE]"
    return [json.loads(event.removeprefix("data: ")) for event in events]


def ids_of(text):
    return planner("qwen3_omni").tokenizer.encode(text).ids


def test_n_answers_are_those_of_n_seeds_streamed_or_whole(front):
    fields = {"max_tokens": 6, "temperature": 1, "return_token_ids": True}
    alone = [answered(post(front, **fields, seed=seed)) for seed in (5, 6, 7)]
    expected = [reply["choices"][0]["token_ids"] for reply in alone]
    whole = answered(post(front, **fields, seed=5, n=3))
    assert [(c["index"], c["token_ids"]) for c in whole["choices"]] == list(enumerate(expected))
    assert len({tuple(ids) for ids in expected}) == 3
    assert whole["usage"]["prompt_tokens"] == alone[0]["usage"]["prompt_tokens"]
    assert whole["usage"]["completion_tokens"] == 18

    request = body(max_tokens=6, temperature=1, seed=5, n=3)
    with front.client.chat.completions.stream(**request) as stream:
        list(stream)
        choices = stream.current_completion_snapshot.choices
    assert [c.message.content for c in choices] == [
        c["message"]["content"] for c in whole["choices"]
    ]


def test_sixteen_answers_decode_and_encode_once_though_another_thinker_is_idle(
    start, tiny_omni, omni_thinker
):
    """The second thinker has two slots, so that most answers wait for it when it is the one."""
    flags = ("--engine=transformers", "--gpus=0", "--max-requests=2")
    with (
        Tier("thinker", tiny_omni, *flags) as small,
        start(f"--thinkers={small.address}", "--workers=1") as front,
    ):
        eventually(lambda: front.metrics()("omnipipe_thinkers") == 2)

        def work():
            encoded = [t.metrics()("omnipipe_tower_tokens_total") for t in (omni_thinker, small)]
            return front.metrics()("omnipipe_wire_bytes_total"), *encoded

        used = set()
        for _ in range(20):
            before = work()
            reply = answered(post(front, part("image", new_picture((256, 256))), n=16))
            sent, *encoded = (now - then for now, then in zip(work(), before, strict=True))
            assert [choice["index"] for choice in reply["choices"]] == list(range(16))
            assert (sent, sorted(encoded)) == (256 * 256 * 3, [0, 64])
            if len(used := used | {encoded.index(64)}) == 2:
                break
        assert used == {0, 1}
        eventually(lambda: front.metrics()("omnipipe_requests_in_flight") == 0)


def test_a_batch_larger_than_what_runs_at_once_answers_each_prompt_as_if_alone(front):
    alone = [complete(front, prompt=p, max_tokens=3)["choices"][0]["text"] for p in PROMPTS]
    reply = complete(front, prompt=PROMPTS * 4, max_tokens=3, n=2)
    assert [c["text"] for c in reply["choices"]] == [text for text in alone * 4 for _ in range(2)]
    assert [c["index"] for c in reply["choices"]] == list(range(24))
    assert reply["usage"]["prompt_tokens"] == 4 * sum(len(ids_of(p)) for p in PROMPTS)

    request = {"text": PROMPTS, "sampling_params": {"temperature": 0, "max_new_tokens": 3}}
    assert [each["text"] for each in answered(front.http.post("/generate", json=request))] == alone
    last = {event["index"]: event["text"] for event in streamed(front, "/generate", request)}
    assert last == dict(enumerate(alone))


def test_one_prompt_that_does_not_fit_fails_the_batch_before_any_runs(front):
    before = front.metrics()("omnipipe_requests_received_total")
    response = front.http.post("/v1/completions", json={"prompt": [[1], [1] * 70_000]})
    assert refused(response, 400, "context_length_exceeded").startswith("prompt[1]: ")
    assert front.metrics()("omnipipe_requests_received_total") == before


def test_prompt_logprobs_equal_transformers_under_each_name(front, tiny_omni):
    import torch
    from transformers import Qwen3OmniMoeForConditionalGeneration

    model = Qwen3OmniMoeForConditionalGeneration.from_pretrained(tiny_omni, dtype=torch.float32)
    ids = ids_of(PROMPTS[0])
    with torch.no_grad():
        table = model.thinker(input_ids=torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    expected = pytest.approx(
        [row[i].item() for row, i in zip(table, ids[1:], strict=True)], abs=1e-4
    )

    reply = complete(front, prompt=[ids], max_tokens=0, echo=True, logprobs=1, prompt_logprobs=2)
    (choice,) = reply["choices"]
    first, *rest = choice["logprobs"]["token_logprobs"]
    assert (first, rest, choice["text"]) == (None, expected, PROMPTS[0])
    best = [max(top.values()) for top in choice["logprobs"]["top_logprobs"][1:]]
    assert best == pytest.approx(table.max(-1).values.tolist(), abs=1e-4)
    assert (choice["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 0)

    first, *ranked = choice["prompt_logprobs"]
    assert first is None
    assert [row[str(i)]["logprob"] for row, i in zip(ranked, ids[1:], strict=True)] == expected
    likeliest = [next(int(i) for i, e in row.items() if e["rank"] == 1) for row in ranked]
    assert likeliest == table.argmax(-1).tolist()

    request = {"input_ids": ids, "return_logprob": True, "sampling_params": {"max_new_tokens": 0}}
    for start in (0, 2, len(ids) - 1):
        reply = answered(front.http.post("/generate", json=request | {"logprob_start_len": start}))
        values, tokens, _ = zip(*reply["meta_info"]["input_token_logprobs"], strict=True)
        assert (values[0], list(tokens)) == (None, ids[start:])
        assert list(values[1:]) == pytest.approx(rest[start:], abs=1e-4)


def test_an_echo_is_the_prompt_and_then_the_answer_streamed_or_whole(front):
    request = {"prompt": PROMPTS, "max_tokens": 2, "logprobs": 1, "temperature": 0, "n": 2}
    plain, echoed = (complete(front, **request, echo=echo)["choices"] for echo in (False, True))
    parts = [e["choices"][0] for e in streamed(front, "/v1/completions", request | {"echo": True})]
    for index, (answer, choice) in enumerate(zip(plain, echoed, strict=True)):
        prompt, logprobs = PROMPTS[index // 2], choice["logprobs"]
        assert choice["text"] == prompt + answer["text"]
        assert [value is None for value in logprobs["token_logprobs"]].count(True) == 1
        assert len(logprobs["tokens"]) == len(ids_of(prompt)) + 2
        assert logprobs["text_offset"][-2] == len(prompt)
        own = [each for each in parts if each["index"] == index]
        assert "".join(each["text"] for each in own) == choice["text"]
        assert [at for e in own for at in e["logprobs"]["text_offset"]] == logprobs["text_offset"]


def test_a_chats_prompt_logprobs_leave_out_its_media(front):
    fields = {"prompt_logprobs": 0, "max_tokens": 0, "return_token_ids": True}
    reply = answered(post(front, part("image", new_picture()), **fields))
    unscored = [at for at, row in enumerate(reply["prompt_logprobs"]) if row is None]
    pads = [at for at, i in enumerate(reply["prompt_token_ids"]) if i == token("<|image_pad|>")]
    assert unscored == [0, *pads]


def test_prompt_logprobs_count_as_output_memory(start):
    with start("--output-memory=1Mi", "--workers=1") as front:
        request = {"prompt": [1] * 1000, "max_tokens": 0, "prompt_logprobs": 20}
        response = front.http.post("/v1/completions", json=request)
        assert "--output-memory" in refused(response, 413, "limit_exceeded")


def test_min_tokens_holds_back_stop_tokens_and_stop_strings(front):
    for stop, bias in (({}, token("<|im_end|>")), ({"stop": "a"}, token("a"))):
        fields = {"max_tokens": 9, "logit_bias": {bias: 100}} | stop
        for least in (0, 4):
            reply = answered(post(front, **fields, min_tokens=least))
            assert reply["choices"][0]["finish_reason"] == "stop"
            assert reply["usage"]["completion_tokens"] == least + 1


def test_a_continued_message_goes_on_as_the_answer_would_have(front):
    fields = {"regex": "[a-z]{30}", "return_token_ids": True}
    begun = answered(post(front, **fields, max_tokens=1))
    messages = [*body()["messages"], begun["choices"][0]["message"]]
    reply = answered(post(front, **fields, messages=messages, continue_final_message=True))
    assert reply["prompt_token_ids"] == begun["prompt_token_ids"] + begun["choices"][0]["token_ids"]


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"guided_regex": "[0-9]{3}-x"}, "[0-9]{3}-x"),
        ({"structured_outputs": {"choice": ["yes", "no (.)"]}}, r"yes|no \(\.\)"),
        ({"ebnf": 'root ::= "<" [ab] ">"'}, "<[ab]>"),
    ],
)
def test_every_answer_follows_its_constraint(front, fields, pattern):
    reply = answered(post(front, **fields, max_tokens=20, temperature=1, seed=0, n=2))
    for choice in reply["choices"]:
        assert re.fullmatch(pattern, choice["message"]["content"])
        assert choice["finish_reason"] == "stop"


@pytest.mark.parametrize("leaning", [-100, 100])
def test_an_answer_with_tools_and_a_schema_is_a_call_or_fits(front, terse, leaning):  # noqa: F811
    import openai

    bias = terse["logit_bias"] | {str(token("<tool_call>")): leaning, str(token("<")): -100}
    request = terse | {"logit_bias": bias, "tools": [openai.pydantic_function_tool(Nap)]}
    (choice,) = front.client.chat.completions.parse(
        **request, response_format=Trip, parallel_tool_calls=False
    ).choices
    if leaning > 0:
        (call,) = choice.message.tool_calls
        assert isinstance(call.function.parsed_arguments, Nap)
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    else:
        assert isinstance(choice.message.parsed, Trip)
        assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)


def test_a_cut_answer_names_its_limit(start):
    with start("--default-max-tokens=3", "--workers=1") as front:
        for given, limit in ((2, "max_tokens"), (None, "default_max_tokens")):
            assert answered(post(front, max_tokens=given))["choices"][0]["length_limit"] == limit
