"""Short ways to write requests."""

import base64
import itertools

import numpy as np
import psutil

from testbed import samples

ROUTE = "/v1/chat/completions"
_shades = itertools.count()


def part(kind, source):
    if isinstance(source, bytes):
        source = "data:;base64," + base64.b64encode(source).decode()
    return {"type": f"{kind}_url", f"{kind}_url": {"url": source}}


def body(*parts, **fields):
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "What is it?"}]}]
    return {"model": "omni", "messages": messages, "max_tokens": 2, "temperature": 0} | fields


def post(tier, *parts, **fields):
    return tier.http.post(ROUTE, json=body(*parts, **fields))


def answered(response):
    assert response.status_code == 200, response.text
    return response.json()


def refused(response, status, code):
    """The error's message."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error["code"] == code, error
    assert set(error) == {"message", "type", "param", "code"}
    return error["message"]


def unpacked(output):
    return np.frombuffer(base64.b64decode(output["data"]), output["dtype"]).reshape(output["shape"])


def first_logprob(tier, *parts, **fields):
    """It tells apart what the model was shown, where a random model's text may not."""
    reply = answered(post(tier, *parts, logprobs=True, **fields))
    return reply["choices"][0]["logprobs"]["content"][0]["logprob"]


def new_picture(size=(64, 64)):
    """One that no cache has seen."""
    picture = samples.quartered(*size)
    picture.putpixel((0, 0), tuple(next(_shades).to_bytes(3)))
    return samples.encoded(picture, "PNG")


def workers(tier):
    """They are the children of the fork server."""
    children = psutil.Process(tier.process.pid).children()
    return [worker for child in children for worker in child.children()]
