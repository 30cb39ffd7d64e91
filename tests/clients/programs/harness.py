"""What the client programs share. They run in an environment of their own, with no omnipipe.

Each prints one line of JSON: what every scenario returned, or how it failed.
"""

import asyncio
import base64
import inspect
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

MODEL = "omni"
SEEING, HEARING, CALLING = (os.environ[f"{name}_URL"] for name in ("SEEING", "HEARING", "CALLING"))
PHOTO, SOUND = Path("cat.jpg"), Path("speech.wav")
PHOTO_URL = "data:image/jpeg;base64," + base64.b64encode(PHOTO.read_bytes()).decode()
CAPITAL = "What is the capital of France? Answer in one word."
ANIMAL = "What animal is this? Answer in one word."
WEATHER = "What is the weather where Ada lives?"


class Sighting(BaseModel):
    animal: Literal["dog", "cat", "bird"]


def find_city(person: str) -> str:
    """The city where a person lives."""
    return {"Ada": "Oslo"}[person]


def get_weather(city: str) -> str:
    """The weather in a city."""
    return {"Oslo": "sleet"}[city]


def _tool(function):
    (argument,) = inspect.signature(function).parameters
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}}
    return {"name": function.__name__, "description": function.__doc__, "parameters": parameters}


FUNCTIONS = {function.__name__: function for function in (find_city, get_weather)}
CHAT_TOOLS = [{"type": "function", "function": _tool(each)} for each in FUNCTIONS.values()]
RESPONSES_TOOLS = [{"type": "function", **_tool(each)} for each in FUNCTIONS.values()]
ABOUT_PHOTO = [
    {"type": "image_url", "image_url": {"url": PHOTO_URL}},
    {"type": "text", "text": ANIMAL},
]
INPUT_ABOUT_PHOTO = [
    {"type": "input_image", "image_url": PHOTO_URL, "detail": "auto"},
    {"type": "input_text", "text": ANIMAL},
]


def user(content):
    return [{"role": "user", "content": content}]


def chat_tool_loop(complete):
    messages = user(WEATHER)
    while (message := complete(messages=messages, tools=CHAT_TOOLS).choices[0].message).tool_calls:
        messages.append(message)
        for call in message.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content


def run(*scenarios):
    results = {}
    with asyncio.Runner() as loop:
        for scenario in scenarios:
            try:
                value = scenario()
                results[scenario.__name__] = (
                    loop.run(value) if inspect.iscoroutine(value) else value
                )
            except Exception:
                results[scenario.__name__] = {"failed": traceback.format_exc()[-3000:]}
    print("\n" + json.dumps(results))


def _stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise PermissionError(f"a client tried to reach {arguments[0]}")


sys.addaudithook(_stay_on_loopback)
