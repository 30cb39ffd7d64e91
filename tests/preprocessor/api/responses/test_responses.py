"""`/v1/responses`: the same request as chat, in shapes that the `openai` package's types accept."""

import base64
import contextlib
import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from omnipipe.preprocessor.api.responses import stateless
from omnipipe.preprocessor.api.responses.items import OutputItems
from omnipipe.preprocessor.api.responses.parsing import parse_response
from omnipipe.preprocessor.output.delta import Delta, ToolCallDelta
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import End, Failed, Tokens
from testbed import samples
from testbed.planning import planner
from tests.preprocessor.api.test_constraints import ABLE, Trip
from tests.preprocessor.api.test_constraints import parsed as parsed_chat
from tests.preprocessor.asking import answered, new_picture, part, post, refused
from tests.preprocessor.scripted import Scripted

ROUTE = "/v1/responses"
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
TOOLS = [{"type": "function", "name": name} for name in ("weather", "time")]
ANSWER = """<think>
Two things.
</think>

Looking, für you.
<tool_call>
{"name": "weather", "arguments": {"city": "Köln"}}
</tool_call>
<tool_call>
{"name": "time", "arguments": {}}
</tool_call>"""


def parsed(**fields):
    return parse_response(json.dumps({"input": "Hello"} | fields).encode(), ABLE)[0]


def user(*content):
    return [{"role": "user", "content": list(content)}]


def data_url(content):
    return "data:;base64," + base64.b64encode(content).decode()


def whole(front, **fields):
    return Response.model_validate(answered(front.http.post(ROUTE, json=fields)))


def events_of(front, **fields):
    reply = front.http.post(ROUTE, json=fields | {"stream": True})
    assert reply.status_code == 200, reply.text
    events = []
    for block in reply.text.removesuffix("\n\n").split("\n\n"):
        name, data = block.split("\n")
        events.append(EVENT.validate_json(data.removeprefix("data: ")))
        assert name == f"event: {events[-1].type}"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}) for item in response.output]


@pytest.fixture(scope="module")
def thinker():
    with contextlib.closing(Scripted()) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def scripted(start, thinker):
    with start(thinkers=thinker.address) as preprocessor:
        yield preprocessor


def tokens(text):
    return [Tokens([each]) for each in planner("qwen3_omni").tokenizer.encode(text).ids]


def test_a_conversation_becomes_the_request_that_chat_makes_of_it():
    calls = [
        {"type": "function_call", "call_id": name, "name": name, "arguments": "{}", "id": "fc"}
        for name in ("weather", "time")
    ]
    text = {"type": "output_text", "text": "Looking.", "annotations": [], "logprobs": []}
    ours = parsed(
        instructions="Be brief.",
        input=[
            {"role": "user", "content": "Well?"},
            {
                "type": "reasoning",
                "id": "rs_1",
                "summary": [{"type": "summary_text", "text": "Hm"}],
            },
            {"type": "message", "role": "assistant", "status": "completed", "content": [text]},
            *calls,
            {"type": "function_call_output", "call_id": "time", "output": "Noon"},
            {"type": "function_call_output", "call_id": "weather", "output": "Rain"},
            {"type": "item_reference", "id": "rs_2"},
            {"id": stateless.id_with_text("0" * 25, "Rain at noon ☂")},
            {"role": "developer", "content": [{"type": "input_text", "text": "Again."}]},
        ],
        tools=[*TOOLS, {"type": "function", "name": "other"}],
        tool_choice={"type": "allowed_tools", "mode": "auto", "tools": TOOLS},
        max_output_tokens=9,
        temperature=0.5,
        video_fps=3,
        reasoning={"effort": "none"},
    )
    made = [{"id": c["name"], "function": {"name": c["name"], "arguments": "{}"}} for c in calls]
    assert ours.prompt_param == "input"
    chat = parsed_chat(
        messages=[
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Well?"},
            {
                "role": "assistant",
                "reasoning_content": "Hm",
                "content": "Looking.",
                "tool_calls": made,
            },
            {"role": "tool", "tool_call_id": "weather", "content": "Rain"},
            {"role": "tool", "tool_call_id": "time", "content": "Noon"},
            {"role": "assistant", "content": "Rain at noon ☂"},
            {"role": "system", "content": "Again."},
        ],
        tools=[{"type": "function", "function": {"name": each["name"]}} for each in TOOLS],
        max_tokens=9,
        temperature=0.5,
        video_fps=3,
        reasoning_effort="none",
    )
    assert vars(ours) == vars(chat) | {"prompt_param": "input"}


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"conversation": {"id": "c"}}, "conversation", "whole conversation"),
        ({"prompt": {"id": "p"}}, "prompt", "instructions"),
        ({"background": True}, "background", "stream"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]", "the item itself"),
        ({"input": [{"id": "msg_said_" + "0" * 16 + "!"}]}, "input[0]", "the item itself"),
        (
            {"input": user({"type": "input_file", "file_id": "file_1"})},
            "input[0].content[0].file_id",
            "data: URL",
        ),
        ({"tools": [{"type": "web_search", "filters": {}}]}, "tools[0]", "as a function"),
        ({"input": [{"type": "web_search_call", "action": {}}]}, "input[0]", "as a function"),
        ({"input": []}, "input", "at least one"),
        ({"input": [{"content": "Hi"}]}, "input[0].role", "required"),
        ({"input": user({"type": "input_image"})}, "input[0].content[0].image_url", "required"),
        ({"input": user({"type": "input_txt"})}, "input[0].content[0]", "input_text"),
        (
            {"instructions": "Hi", "input": user({"type": "input_image", "image_url": "ftp://a"})},
            "input[0].content[0]",
            "ftp",
        ),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "required"),
        ({"tools": [{"type": "function", "name": "a b"}]}, "tools[0].name", "pattern"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "x"}}, "tool_choice", "'x'"),
        ({"max_output_tokens": 0}, "max_output_tokens", "1"),
        ({"input": "a" * 2_000_000}, "input", "context"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_this_routes_field_and_what_to_send(fields, param, words):
    with pytest.raises(RequestError) as refusal:
        parsed(**fields)
    assert refusal.value.param == param
    assert words in refusal.value.message
    assert "messages" not in str(refusal.value)


def test_one_error_names_every_field_that_needs_a_store_and_no_hint_names_one():
    with pytest.raises(RequestError) as refusal:
        parsed(previous_response_id="resp_1", background=True, conversations="c")
    for words in ("previous_response_id: ", "background: ", "conversations: unknown field"):
        assert words in str(refusal.value)
    assert "did you mean" not in str(refusal.value)
    assert vars(parsed(background=False, previous_response_id="")) == vars(parsed())


def test_a_call_may_end_in_the_same_delta_as_later_text():
    items = OutputItems("0" * 32, reasoning_as_summary=False, text_in_ids=False)
    first = Delta("\n", calls=[ToolCallDelta(0, "time", "{")])
    last = Delta("Done.", calls=[ToolCallDelta(0, "", "}")], finish_reason="stop")
    for delta in (first, last):
        list(items.add(delta, []))
    call, message = items.done
    assert (call["arguments"], message["content"][0]["text"]) == ("{}", "\nDone.")


@pytest.mark.slow
def test_media_of_every_kind_get_the_answer_that_chat_gives(front):
    picture, sound, clip = new_picture(), samples.tone(1), samples.clock_video(3)
    audio = {"type": "input_audio", "input_audio": {"data": data_url(sound), "format": "wav"}}
    chat = post(
        front,
        part("image", picture),
        audio,
        part("video", clip) | {"video_start": 1},
        part("audio", sound),
        max_tokens=5,
        logprobs=True,
    )
    (choice,) = answered(chat)["choices"]
    asked = {
        "input": user(
            {"type": "input_image", "image_url": data_url(picture), "detail": "auto"},
            audio,
            {"type": "input_video", "video_url": data_url(clip), "video_start": 1},
            {"type": "input_file", "file_data": data_url(sound), "filename": "a.wav"},
            {"type": "input_text", "text": "What is it?"},
        ),
        "max_output_tokens": 5,
        "temperature": 0,
        "include": ["message.output_text.logprobs"],
    }
    expected = [each["logprob"] for each in choice["logprobs"]["content"]]
    for response in (whole(front, **asked), events_of(front, **asked)[-1].response):
        assert response.output_text == choice["message"]["content"]
        logprobs = [each.logprob for each in response.output[0].content[0].logprobs]
        assert logprobs == pytest.approx(expected, abs=1e-4)
        assert response.usage.total_tokens == chat.json()["usage"]["total_tokens"]
        assert response.status == response.output[0].status == "incomplete"
        assert response.incomplete_details.reason == "max_output_tokens"


@pytest.mark.slow
def test_a_real_thinker_follows_a_schema_and_makes_a_required_call(front):
    asked = {"model": "omni", "input": "Where to?", "temperature": 0}
    assert isinstance(front.client.responses.parse(**asked, text_format=Trip).output_parsed, Trip)
    tools = [openai.pydantic_function_tool(Trip)]
    with front.client.responses.stream(**asked, tools=tools, tool_choice="required") as stream:
        (call,) = stream.get_final_response().output
    assert isinstance(call.parsed_arguments, Trip)


@pytest.mark.slow
def test_later_stages_and_stored_routes_speak_in_this_routes_terms(front):
    broken = user({"type": "input_image", "image_url": data_url(b"no picture")})
    reply = front.http.post(ROUTE, json={"instructions": "Hi", "input": broken})
    assert reply.json()["error"]["param"] == "input[0].content[0]"
    reply = front.http.post(ROUTE, json={"input": "Hi", "max_output_tokens": 10**6})
    message = refused(reply, 400, "context_length_exceeded")
    assert message.startswith("input: ")
    assert "max_completion_tokens" not in message
    with pytest.raises(openai.NotFoundError, match="stores nothing; send the whole conversation"):
        front.client.responses.retrieve("resp_1")


@pytest.mark.slow
@pytest.mark.parametrize("reasoning", [{}, {"summary": "auto"}])
def test_reasoning_text_and_calls_are_the_same_items_whole_and_streamed(
    scripted, thinker, reasoning
):
    thinker.events = [*tokens(ANSWER), End("stop")]
    asked = {"input": "Well?", "tools": TOOLS, "reasoning": reasoning}
    response, events = whole(scripted, **asked), events_of(scripted, **asked)
    thought, said, *calls = response.output
    assert (thought.summary if reasoning else thought.content)[0].text.strip() == "Two things."
    assert said.content[0].text.strip() == "Looking, für you."
    assert [(c.name, json.loads(c.arguments)) for c in calls] == [
        ("weather", {"city": "Köln"}),
        ("time", {}),
    ]
    assert calls[0].call_id != calls[1].call_id
    thinking = len(tokens(ANSWER.partition("\n\nLooking")[0]))
    assert response.usage.output_tokens_details.reasoning_tokens == thinking

    last = events[-1].response
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    assert (without_ids(last), last.usage) == (without_ids(response), response.usage)
    assert [e.item for e in events if e.type == "response.output_item.done"] == last.output
    for index, item in enumerate(last.output):
        own = [event for event in events if getattr(event, "item_id", None) == item.id]
        assert {event.output_index for event in own} == {index}
        written = getattr(item, "arguments", None) or (item.content or item.summary)[0].text
        assert "".join(getattr(event, "delta", "") for event in own) == written


@pytest.mark.slow
def test_a_messages_id_stands_for_it_unless_the_client_stores_nothing_either(scripted, thinker):
    thinker.events = [*tokens("Hello."), End("stop")]
    (message,) = whole(scripted, input="Hi").output
    assert parsed(input=[{"id": message.id}]).messages[0].parts == ("Hello.",)
    assert len(whole(scripted, input="Hi", store=False).output[0].id) < 32


@pytest.mark.slow
def test_a_cut_call_is_incomplete_and_a_failed_stream_raises(scripted, thinker):
    thinker.events = [*tokens(ANSWER.partition("Köln")[0]), End("length")]
    last = events_of(scripted, input="Well?", tools=TOOLS)[-1]
    assert last.type == "response.incomplete"
    assert [item.status for item in last.response.output] == [*["completed"] * 2, "incomplete"]

    thinker.events = [*tokens("Hello"), Failed("engine_error", "it broke")]
    failure = events_of(scripted, input="Hi")[-1]
    assert (failure.type, failure.code) == ("error", "thinker_failed")
    with pytest.raises(openai.APIError, match="it broke"):
        list(scripted.client.responses.create(model="omni", input="Hi", stream=True))
