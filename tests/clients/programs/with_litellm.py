import json
from functools import partial

import harness as h
import litellm

MODEL = f"openai/{h.MODEL}"


def _answer(content, **fields):
    reply = litellm.completion(MODEL, h.user(content), api_base=h.SEEING, **fields)
    return reply.choices[0].message.content


def text():
    return _answer(h.CAPITAL)


def image():
    return _answer(h.ABOUT_PHOTO)


def structured():
    return json.loads(_answer(h.ABOUT_PHOTO, response_format=h.Sighting))


def tools():
    return h.chat_tool_loop(partial(litellm.completion, MODEL, api_base=h.CALLING))


def transcription():
    with h.SOUND.open("rb") as file:
        return litellm.transcription(MODEL, file, api_base=h.HEARING).text


h.run(text, image, structured, tools, transcription)
