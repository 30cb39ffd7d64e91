"""What a preprocessor makes of answers that no tiny model gives."""

import contextlib
import itertools
import json
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from omnipipe.protocol.exchange import Array, Arrays, End, Tokens
from omnipipe.protocol.units import MiB
from testbed.planning import planner
from testbed.stack import eventually
from tests.preprocessor.api.test_constraints import Trip
from tests.preprocessor.asking import ROUTE, answered, body, post, refused, unpacked
from tests.preprocessor.output.test_calls import FITS, calling
from tests.preprocessor.scripted import Scripted

pytestmark = pytest.mark.slow

SPOKEN = {"modalities": ["text", "audio"]}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("weather", "time")]
ANSWER = """<think>
Two things.
</think>

Looking.
<tool_call>
{"name": "weather", "arguments": {"city": "Köln"}}
</tool_call>
<tool_call>
{"name": "time", "arguments": {}}
</tool_call>"""


@pytest.fixture(scope="module")
def thinker():
    with contextlib.closing(Scripted()) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def front(start, thinker):
    with start(
        "--output-memory=12Mi", "--max-body-bytes=8Mi", thinkers=thinker.address
    ) as preprocessor:
        yield preprocessor


def saying(text, batch):
    ids = planner("qwen3_omni").tokenizer.encode(text).ids
    return [*(Tokens(ids[at : at + batch]) for at in range(0, len(ids), batch)), End("stop")]


def sound(size, rate=24_000):
    return Arrays({"audio": Array("float32", (size // 4,), bytes(size)), "sample_rate": rate})


@pytest.mark.parametrize("batch", [1, 7, 1000])
def test_reasoning_content_and_calls_reach_the_client_streamed_or_whole(front, thinker, batch):
    thinker.events = saying(ANSWER, batch)
    whole = front.client.chat.completions.create(**body(tools=TOOLS))
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
    with front.client.chat.completions.stream(**body(tools=TOOLS)) as stream:
        streamed = stream.get_final_completion()
    for (choice,) in (whole.choices, streamed.choices):
        message = choice.message
        assert choice.finish_reason == "tool_calls"
        assert (message.reasoning_content, message.content) == ("Two things.", "Looking.")
        calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
        assert calls == [("weather", {"city": "Köln"}), ("time", {})]
        assert len({call.id for call in message.tool_calls}) == 2

        history = [*body()["messages"], message]
        options = {"extra_body": {"return_token_ids": True}}
        again = front.client.chat.completions.create(**body(messages=history), **options)
        prompt = planner("qwen3_omni").tokenizer.decode(again.prompt_token_ids)
        assert ANSWER.replace("\n", "") in prompt.replace("\n", "")


def test_without_parallel_calls_the_answer_ends_after_the_first(front, thinker):
    thinker.events = saying(ANSWER, 5)
    (choice,) = answered(post(front, tools=TOOLS, parallel_tool_calls=False))["choices"]
    assert [call["function"]["name"] for call in choice["message"]["tool_calls"]] == ["weather"]


def test_a_request_that_waits_for_the_talker_holds_up_no_text(front, thinker):
    thinker.events, thinker.talker_is_full = [Tokens([1]), sound(48), End("stop")], True
    with ThreadPoolExecutor() as pool:
        spoken = pool.submit(post, front, **SPOKEN)
        try:
            eventually(lambda: front.metrics()("omnipipe_thinker_retries_total", reason="busy") > 1)
            answered(front.http.post(ROUTE, json=body(), timeout=60))
            assert not spoken.done()
        finally:
            thinker.talker_is_full = False
        assert answered(spoken.result())["choices"][0]["message"]["audio"]["data"]


def test_a_sample_rate_that_changes_fails_the_answer_streamed_or_whole(front, thinker):
    thinker.events = [Tokens([1]), sound(48), sound(48, 16_000), End("stop")]
    assert "'sample_rate'" in refused(post(front, **SPOKEN), 502, "bad_output")
    with pytest.raises(openai.APIError, match="'sample_rate'"):
        list(front.client.chat.completions.create(**body(**SPOKEN), stream=True))


def test_a_whole_answer_over_the_memory_limit_is_refused_and_can_be_streamed(front, thinker):
    content = bytes(range(256)) * 4096
    rows = Arrays({"hidden_states": Array("int32", (4096, 64), content)})
    wanted = {"return_outputs": ["hidden_states"]}
    thinker.events = [Tokens([1]), *[rows] * 5, End("stop")]
    assert "--output-memory" in refused(post(front, **wanted), 413, "limit_exceeded")
    assert post(front, **wanted, stream=True).text.count('"hidden_states"') == 5

    thinker.events = [Tokens([1]), *[rows] * 4, End("stop")]
    for _ in range(2):
        (choice,) = answered(post(front, **wanted))["choices"]
        assert unpacked(choice["outputs"]["hidden_states"]).tobytes() == content * 4


def test_a_slow_reader_holds_back_the_thinker_and_a_fast_one_leaves_nothing_behind(front, thinker):
    def stalled():
        before = thinker.sent
        time.sleep(1)
        return thinker.sent == before

    process = psutil.Process(front.process.pid)
    before = process.memory_info().rss
    thinker.events = itertools.chain(
        [Tokens([1])], itertools.repeat(sound(MiB), 400), [End("stop")]
    )
    with front.http.stream("POST", ROUTE, json=body(**SPOKEN, stream=True)) as response:
        eventually(stalled)
        assert 0 < thinker.sent < 100  # what the kernel's buffers take, in MiB
        grown = [process.memory_info().rss - before for _ in response.iter_raw(MiB)]
    assert thinker.sent == 402
    assert max(grown) < 50 * MiB


def test_the_clients_typed_tools_work_when_the_model_decides(front, thinker):
    request = body(tools=[openai.pydantic_function_tool(Trip)])
    thinker.events = saying(calling(FITS), 3)
    (call,) = front.client.chat.completions.parse(**request).choices[0].message.tool_calls
    assert call.function.parsed_arguments == Trip.model_validate_json(FITS)

    thinker.events = saying(calling("{}"), 3)
    with pytest.raises(openai.UnprocessableEntityError, match="required property"):
        front.client.chat.completions.parse(**request)
    with pytest.raises(openai.APIError, match="required property"):
        list(front.client.chat.completions.create(**request, stream=True))


def test_a_body_of_many_values_is_answered_from_a_worker(front, thinker):
    thinker.events = saying("Yes.", 3)
    reply = front.client.chat.completions.create(**body(metadata={"tags": [""] * 5000}))
    assert reply.choices[0].message.content == "Yes."


@pytest.mark.parametrize(
    ("route", "code"), [("absent", "unknown_route"), ("chat/completions", "limit_exceeded")]
)
def test_a_client_that_sends_all_before_it_reads_gets_an_early_error(front, route, code):
    request = urllib.request.Request(f"{front.client.base_url}{route}", bytes(16 * MiB))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(request)
    with refusal.value as reply:
        assert json.load(reply)["error"]["code"] == code
