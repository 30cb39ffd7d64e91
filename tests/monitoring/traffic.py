"""Requests that touch every stage, kind of medium and cache."""

import base64

import openai
import pytest

from testbed import samples

ANSWERED = 2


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
    for _ in range(ANSWERED):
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
