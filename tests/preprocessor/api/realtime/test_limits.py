"""Callers who send nonsense, never stop, never read or may not call."""

import json
import socket

import pytest
from websockets.exceptions import InvalidStatus

from testbed import samples
from testbed.caller import MANUAL, Caller, b64, frame, message
from testbed.samples.speech import silence, spoken
from testbed.stack import eventually
from tests.preprocessor.api.realtime.scripts import KEY, MAX_CALLS, calling, ended

pytestmark = pytest.mark.slow

APPEND, CREATE = "input_audio_buffer.append", "conversation.item.create"
TEXT = {"type": "input_text", "text": "Hi."}


def update(**session):
    return {"type": "session.update", "session": session}


def create(item, **fields):
    return {"type": CREATE, "item": item, **fields}


def truncate(item_id, **fields):
    fields = {"item_id": item_id, "content_index": 0, "audio_end_ms": 5} | fields
    return {"type": "conversation.item.truncate", **fields}


MALFORMED = [
    ("{", "invalid_json", "not valid JSON"),
    ("[]", "invalid_json", "a JSON object"),
    ('{"a":' * 5000, "invalid_json", "not valid JSON"),
    ('{"type": "\\ud800"}', "invalid_json", "not valid JSON"),
    (b"\0\1", "invalid_event", "text messages"),
    ("[" + "0," * 60_000 + "0]", "limit_exceeded", "commas"),
    (json.dumps({"type": APPEND, "audio": "A" * 600_000}), "limit_exceeded", "--max-call-bytes"),
    ({}, "invalid_event", "type: it must be one of session.update"),
    ({"type": "response.stop"}, "invalid_event", "'response.stop' is not one of"),
    ({"type": APPEND}, "invalid_value", "audio: field required"),
    ({"type": APPEND, "audio": "é!"}, "invalid_value", "audio: it is not valid base64"),
    ({"type": APPEND, "audio": b64(bytes(961))}, "invalid_value", "this has 961 bytes"),
    ({"type": "input_audio_buffer.commit"}, "input_audio_buffer_commit_empty", "has 0 ms"),
    ({"type": "response.cancel"}, "response_cancel_not_active", "Cancellation failed"),
    (update(instrucions="x"), "unknown_parameter", "did you mean instructions?"),
    (update(modalities=["text"]), "unsupported_parameter", "beta protocol's name for output_"),
    (update(model="gpt-realtime"), "model_not_found", "session.model: 'gpt-realtime' is not"),
    (update(tool_choice="required"), "invalid_value", "session.tool_choice: it needs tools"),
    (update(tool_choice=[]), "invalid_value", "session.tool_choice: input should be none, auto"),
    (update(tools=[{"type": "mcp", "name": "a"}]), "invalid_value", "session.tools[0].type"),
    (update(tools=[{"name": "a b"}]), "invalid_value", "session.tools[0].name"),
    (update(audio={"output": {"speed": 2}}), "unsupported_parameter", "audio.output.speed"),
    (
        update(audio={"output": {"voice": "Bob"}}),
        "invalid_value",
        "session.audio.output.voice: this model has no voice 'bob'; it has aiden, chelsie, ethan",
    ),
    (
        {"type": "response.create", "response": {"audio": {"output": {"voice": "bob"}}}},
        "invalid_value",
        "response.audio.output.voice: this model has no voice",
    ),
    (update(audio={"input": {"format": {"rate": 8000}}}), "invalid_value", "audio/pcm is 24000"),
    (update(instructions="word " * 3000), "context_length_exceeded", "shorten the instructions"),
    (create(message(TEXT, id="first")), "item_create_duplicate_item_id", "'first' already"),
    (create(message(TEXT), previous_item_id="no"), "previous_item_not_found", "'no' does not"),
    (create(message(TEXT, role="assistant")), "invalid_value", "must be output_text or"),
    (create({"type": "message"}), "invalid_value", "item.role: field required"),
    (create({"type": "function_call_output"}), "invalid_value", "item.call_id: field required"),
    (create(message(TEXT | {"text": "word " * 3000})), "context_length_exceeded", "shorter item"),
    (
        create(message({"type": "input_audio", "audio": "", "transcript": "a" * 70_000})),
        "invalid_value",
        "item.content[0].transcript",
    ),
    (create(frame(b"no picture")), "invalid_media", "item.content[0]: "),
    (create(message({"type": "input_image", "image_url": "/a.jpg"})), "invalid_source", "data:"),
    (truncate("first"), "unsupported_content_type", "only a spoken answer"),
    (truncate("first", audio_end_ms=-1), "invalid_value", "audio_end_ms"),
    (
        {"type": "conversation.item.retrieve", "item_id": "no"},
        "item_retrieve_invalid_item_id",
        "no",
    ),
    ({"type": "conversation.item.delete", "item_id": "no"}, "item_delete_invalid_item_id", "no"),
]


def refusal(url, **options):
    with pytest.raises(InvalidStatus) as refused:
        Caller(url, **options)
    return refused.value.response.status_code, json.loads(refused.value.response.body)["error"]


def test_a_malformed_event_gets_an_error_that_names_the_fault_and_changes_nothing(limited, script):
    with calling(limited) as caller:
        caller.write("The only words.", id="first")
        before = caller.session
        for number, (event, code, words) in enumerate(MALFORMED):
            has_id = isinstance(event, dict)
            caller.socket.send(json.dumps(event | {"event_id": str(number)}) if has_id else event)
            error = caller.read()["error"]
            assert (error["code"], error["event_id"]) == (code, str(number) if has_id else None)
            assert words in error["message"]
        assert caller.update() == before
        assert caller.respond().status == "completed"
    assert script.prompt().count("<|im_start|>") == 2


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (b" " * 2**24, 1009, "over the limit of 512 KiB (the server's --max-call-bytes)"),
        (b'{"type": "\xff"}', 1007, "not valid UTF-8, at byte 10"),
    ],
    ids=["huge", "not UTF-8"],
)
def test_a_message_that_cannot_be_read_closes_the_call_with_its_reason(
    limited, content, code, words
):
    before = ended(limited, "refused")
    with calling(limited) as caller:
        caller.socket.send(content, text=True)
        close = caller.closed()
        assert close.code == code and words in close.reason
    eventually(lambda: ended(limited, "refused") == before + 1)
    assert "Traceback" not in limited.log()


def test_a_second_response_is_refused_in_the_way_that_clients_expect(limited, script):
    script.says("Well", seconds=0.1, hangs=True)
    with calling(limited) as caller:
        caller.send("response.create")
        caller.send("response.create")
        assert caller.error()["code"] == "conversation_already_has_active_response"
        script.go_on.set()
        assert caller.answer().status == "completed"


def test_a_caller_who_never_stops_has_the_turn_ended_and_loses_no_audio(limited, script):
    with calling(limited) as caller, Caller(limited.url, key=KEY) as other:
        caller.stream(spoken("story") * 5)
        error = caller.error()
        assert "--max-call-bytes" in error["message"] and "the turn was ended" in error["message"]
        stopped = caller.until("input_audio_buffer.speech_stopped")[-1]
        again = caller.until("input_audio_buffer.speech_started")[-1]
        assert again["audio_start_ms"] == stopped["audio_end_ms"] == pytest.approx(10_923, abs=300)
        other.say()
        assert other.answer().status == "completed"


def test_a_full_buffer_refuses_more_and_keeps_what_it_has(limited, script):
    with calling(limited, audio=MANUAL) as caller:
        caller.stream(silence(12), chunk_bytes=48_000 * 4)
        assert "commit or clear the buffer" in caller.error()["message"]
        caller.send("input_audio_buffer.commit")
        assert caller.respond().usage["input_token_details"]["audio_tokens"] == 8 * 13


def fill(caller, seconds):
    caller.stream(silence(seconds), chunk_bytes=24_000)
    caller.update()  # which fails at an error


def test_all_calls_buffers_share_the_output_memory_and_an_ordinary_call_goes_on(limited, script):
    with (
        calling(limited, audio=MANUAL) as first,
        Caller(limited.url, key=KEY, audio=MANUAL) as second,
        Caller(limited.url, key=KEY, audio=MANUAL) as third,
    ):
        fill(first, 10.5)
        fill(second, 10.5)
        fill(third, 4)
        third.send(APPEND, audio=b64(silence(1)))
        assert "--output-memory); this audio was left out" in third.error()["message"]
        with Caller(limited.url, key=KEY) as fourth:
            fourth.stream(silence(5), chunk_bytes=24_000)
            fourth.stream(spoken("stop")[:36_000] + silence(0.8))
            assert fourth.answer().status == "completed"
            fourth.stream(spoken("story"), chunk_bytes=24_000)
            assert "--output-memory); the turn was ended there" in fourth.error()["message"]
            fourth.send(APPEND, audio=b64(silence(14)))
            close = fourth.closed()
            assert close.code == 1013 and "--output-memory" in close.reason
        first.send("input_audio_buffer.clear")
        first.until("input_audio_buffer.cleared")
        fill(third, 5)
    with calling(limited, audio=MANUAL) as first, Caller(limited.url, key=KEY) as second:
        fill(first, 10.5)
        second.update(audio=MANUAL)
        fill(second, 10.5)


def test_a_full_conversation_that_may_not_be_truncated_refuses_more(limited, script):
    with calling(limited, truncation="disabled") as caller:
        for _ in range(3):
            caller.send(CREATE, item=message(TEXT | {"text": "a" * 600}))
        assert "truncation is disabled" in caller.error()["message"]
        caller.respond()
    assert script.prompt().count("a" * 600) == 2


def test_responses_past_a_full_queue_fail_and_their_calls_go_on(limited, script):
    script.says("Well", seconds=0.1, hangs=True)
    with calling(limited) as first, Caller(limited.url, key=KEY) as second:
        first.send("response.create")
        first.until("response.output_audio.delta")
        for caller in (first, second):
            for _ in range(5):
                caller.send("response.create", response={"conversation": "none"})
            assert "4 responses outside the conversation" in caller.error()["message"]
        error = second.respond().response["status_details"]["error"]
        assert "--max-queue-requests" in error["message"]
        script.go_on.set()
        assert {second.answer().status for _ in range(4)} == {"completed"}
        assert second.respond().status == "completed"


def test_histories_share_half_of_the_queues_bytes(limited, script):
    large = samples.photo("cat", (64, 64)) + bytes(300_000)
    with calling(limited) as first, Caller(limited.url, key=KEY) as second:
        for _ in range(15):
            first.show(large)
            second.show(large)
            assert 2 * len(large) <= limited.metrics()("omnipipe_queue_bytes") < 4.5 * 2**20
        assert first.respond().usage["input_token_details"]["image_tokens"]


def test_a_silent_call_gives_up_scratch_space_for_new_calls_and_so_does_a_delete(limited, script):
    def held():
        return limited.metrics()("omnipipe_queue_bytes")

    large = samples.photo("cat", (64, 64)) + bytes(300_000)
    with calling(limited) as first:
        items = [first.show(large) for _ in range(12)]
        first.send("conversation.item.delete", item_id=items[0]["id"])
        first.until("conversation.item.deleted")
        assert held() == 11 * len(large)
        with Caller(limited.url, key=KEY):
            eventually(lambda: 0 < held() <= 2 * 2**20)


def deaf_socket(tier):
    """It takes only a few kilobytes that the client has not read."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((tier.host, tier.port))
    return {"sock": connection, "max_queue": 1}


def test_a_reader_who_never_reads_is_told_so_and_harms_no_other_call(limited, script):
    before = ended(limited, "unread")
    with calling(limited, options=deaf_socket(limited)) as caller:
        item = caller.add(message({"type": "input_audio", "audio": b64(silence(7))}))
        for _ in range(100):
            caller.send("conversation.item.retrieve", item_id=item["id"])
        eventually(lambda: ended(limited, "unread") == before + 1)
        with calling(limited) as other:
            assert other.respond().status == "completed"
        assert caller.closed().code == 1008
        assert "has not read" in caller.events[-1]["error"]["message"]


def test_an_answer_waits_for_a_slow_reader_and_unsent_sound_goes_when_it_is_cancelled(
    limited, script, scripted
):
    script.says("On and on", seconds=1, chunks=1000)
    with calling(limited, options=deaf_socket(limited)) as caller:
        caller.send("response.create")
        seconds = 0
        while seconds < 20:  # more than the call may buffer
            seconds += caller.read()["type"] == "response.output_audio.delta"
        caller.send("response.cancel")
        assert caller.answer().status == "cancelled"
        assert scripted.sent < 500


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({}, 401, "no API key was given"),
        ({"key": "wrong"}, 401, "the API key is not valid"),
        ({"key": KEY, "model": "gpt-realtime"}, 404, "the model is 'omni'"),
        ({"key": KEY, "options": {"origin": "https://other.example"}}, 403, "--allowed-origins"),
    ],
)
def test_a_call_that_may_not_be_made_is_refused_in_the_handshake(limited, options, status, words):
    got, error = refusal(limited.url, **options)
    assert got == status and words in error["message"]


def test_a_browser_gives_its_key_as_a_subprotocol_and_can_read_a_refusal(limited, script):
    def page(key):
        offered = ["realtime", f"openai-insecure-api-key.{key}"]
        return Caller(
            limited.url, options={"subprotocols": offered, "origin": "https://app.example"}
        )

    def answered():
        return limited.metrics()("omnipipe_key_requests_total", key="phone", outcome="ok")

    before = answered()
    with page(KEY) as caller:
        assert caller.socket.subprotocol == "realtime"
        caller.respond()
        eventually(lambda: answered() == before + 1)
    with pytest.raises(AssertionError, match="the API key is not valid"):
        page("wrong")


def test_a_call_ends_when_its_key_is_withdrawn(limited, keys):
    (keys / "guest").write_text("for-a-while")
    eventually(lambda: limited.metrics()("omnipipe_api_keys") == 2)
    with Caller(limited.url, key="for-a-while") as caller:
        (keys / "guest").unlink()
        assert caller.error()["code"] == "invalid_api_key"
        assert caller.closed().code == 1008


def test_calls_past_the_limit_get_429_and_open_calls_are_load(limited):
    callers = [calling(limited), *(Caller(limited.url, key=KEY) for _ in range(MAX_CALLS - 1))]
    status, error = refusal(limited.url, key=KEY)
    assert status == 429 and "--max-calls" in error["message"]
    assert limited.metrics()("omnipipe_calls_open") == MAX_CALLS
    assert limited.metrics()("omnipipe_load", tier="preprocessor") > 0
    for caller in callers:
        caller.socket.close()
    calling(limited).socket.close()


def test_a_request_without_the_upgrade_is_told_what_the_route_is(limited):
    assert "is a WebSocket" in limited.http.get("/v1/realtime").json()["error"]["message"]
