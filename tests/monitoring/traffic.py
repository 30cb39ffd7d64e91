"""Requests that touch every stage, kind of medium and cache, and a live call."""

import base64
from contextlib import contextmanager

import openai
import pytest

from testbed import samples
from testbed.caller import MANUAL, Caller

_CHATS = 2
ANSWERED = _CHATS + 1
"""With the one turn of the call."""


def _data_url(media_type, content):
    return {"url": f"data:{media_type};base64,{base64.b64encode(content).decode()}"}


def send_traffic(client):
    model = client.models.list().data[0].id
    parts = [
        {"type": "image_url", "image_url": _data_url("image/jpeg", samples.photo(size=(96, 64)))},
        {"type": "video_url", "video_url": _data_url("video/mp4", samples.clock_video(1, 4))},
        {"type": "audio_url", "audio_url": _data_url("audio/wav", samples.tone(1))},
        {"type": "text", "text": "What is here?"},
    ]
    messages = [{"role": "user", "content": parts}]
    spoken = {"modalities": ["text", "audio"], "audio": {"voice": "ethan", "max_frames": 2}}
    for _ in range(_CHATS):
        list(
            client.chat.completions.create(
                model=model, messages=messages, max_tokens=8, stream=True, **spoken
            )
        )
    broken = {"type": "image_url", "image_url": _data_url("image/png", b"no picture")}
    with pytest.raises(openai.BadRequestError):
        client.chat.completions.create(
            model=model, messages=[{"role": "user", "content": [broken]}]
        )


@contextmanager
def open_call(url, key):
    """A call that has had one spoken turn. With no voice detection, that is exactly one request."""
    audio = MANUAL | {"output": {"max_frames": 2}}
    with Caller(url, key=key, max_output_tokens=4, audio=audio) as caller:
        caller.say()
        caller.send("input_audio_buffer.commit")
        assert caller.respond().audio
        yield
