"""A caller on `/v1/realtime`. It checks every event that it reads against the `openai` types."""

import base64
import json
import time
from dataclasses import dataclass
from functools import cache
from typing import get_args

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from testbed.samples.speech import silence, spoken

MANUAL = {"input": {"turn_detection": None}}
"""A session's `audio` for a caller who commits its own turns."""
_DELTAS = ("response.output_text.delta", "response.output_audio_transcript.delta")


@cache
def _types():
    from openai.types.realtime import RealtimeServerEvent  # which takes a second

    events = get_args(get_args(RealtimeServerEvent)[0])
    return {get_args(event.model_fields["type"].annotation)[0]: event for event in events}


def checked(event):
    """The `openai` client itself builds events without validating them."""
    _types()[event["type"]].model_validate(event, strict=True)
    assert event["event_id"]
    return event


def b64(content):
    return base64.b64encode(content).decode()


@dataclass
class Answer:
    """The events that were read up to a `response.done`."""

    events: list

    @property
    def response(self):
        return self.events[-1]["response"]

    @property
    def status(self):
        return self.response["status"]

    @property
    def usage(self):
        return self.response["usage"]

    @property
    def text(self):
        return "".join(event["delta"] for event in self._own(*_DELTAS))

    @property
    def audio(self):
        return b"".join(
            base64.b64decode(e["delta"]) for e in self._own("response.output_audio.delta")
        )

    def _own(self, *kinds):
        own = (each for each in self.events if each.get("response_id") == self.response["id"])
        return [event for event in own if event["type"] in kinds]


class Caller:
    """`url` is the server's, with no path. Other keywords are the session's settings."""

    def __init__(self, url, model=None, key=None, options=None, timeout=120, **session):
        address = (
            url.replace("http", "ws", 1) + "/v1/realtime" + (f"?model={model}" if model else "")
        )
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        defaults = {"additional_headers": headers, "max_size": None, "max_queue": None}
        defaults |= {"proxy": None, "ping_interval": None, "open_timeout": timeout}
        _types()
        self.socket = connect(address, **defaults | (options or {}))
        self.timeout = timeout
        self.events = []
        """All that have been read. A long call may clear it."""
        self.session = self.until("session.created")[-1]["session"]
        if session:
            self.update(**session)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def read(self, timeout=None):
        text = self.socket.recv(self.timeout if timeout is None else timeout)
        self.events.append(event := checked(json.loads(text)))
        return event

    def until(self, *kinds):
        """The events up to one of these types. An `error` that is not awaited fails."""
        events = [self.read()]
        while events[-1]["type"] not in kinds:
            assert events[-1]["type"] != "error", events[-1]["error"]
            events.append(self.read())
        return events

    def error(self):
        return self.until("error")[-1]["error"]

    def closed(self):
        """Reads to the end, and gives the server's close frame."""
        try:
            while True:
                self.read()
        except ConnectionClosed as end:
            return end.rcvd

    def update(self, **session):
        self.send("session.update", session={"type": "realtime", **session})
        self.session = self.until("session.updated")[-1]["session"]
        return self.session

    def stream(self, content, real_time=False, chunk_bytes=960):
        """Appends audio as a microphone would, 20 ms of PCM16 at a time."""
        began = time.monotonic()
        for count, at in enumerate(range(0, len(content), chunk_bytes), 1):
            if real_time:
                time.sleep(max(0, began + count * 0.02 - time.monotonic()))
            self.send("input_audio_buffer.append", audio=b64(content[at : at + chunk_bytes]))

    def say(self, name="hello", take=0, real_time=False):
        """One of `samples.speech.SENTENCES`, and enough silence to end the turn."""
        self.stream(spoken(name, take=take) + silence(0.8), real_time)

    def add(self, item, **fields):
        """Creates an item, and gives it as the server shows it."""
        self.send("conversation.item.create", item=item, **fields)
        while True:
            added = self.until("conversation.item.done")[-1]["item"]
            if (added["type"], added.get("role")) == (item["type"], item.get("role")):
                return added

    def write(self, text, **item):
        return self.add(message({"type": "input_text", "text": text}, **item))

    def show(self, picture, **item):
        return self.add(frame(picture, **item))

    def retrieve(self, item_id):
        self.send("conversation.item.retrieve", item_id=item_id)
        return self.until("conversation.item.retrieved")[-1]["item"]

    def answer(self):
        return Answer(self.until("response.done"))

    def respond(self, **response):
        self.send("response.create", response=response)
        return self.answer()


def message(*parts, role="user", **item):
    return {"type": "message", "role": role, "content": list(parts), **item}


def frame(picture, **item):
    url = f"data:image/jpeg;base64,{b64(picture)}"
    return message({"type": "input_image", "image_url": url}, **item)
