import json
from functools import partial

import harness as h
from openai import OpenAI
from openai.types.audio import TranscriptionVerbose
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

seeing, hearing, calling = (OpenAI(base_url=url) for url in (h.SEEING, h.HEARING, h.CALLING))


def text():
    return seeing.responses.create(model=h.MODEL, input=h.CAPITAL).output_text


def image():
    return seeing.responses.create(model=h.MODEL, input=h.user(h.INPUT_ABOUT_PHOTO)).output_text


def structured():
    asked = h.user(h.INPUT_ABOUT_PHOTO)
    response = seeing.responses.parse(model=h.MODEL, input=asked, text_format=h.Sighting)
    return response.output_parsed.model_dump()


def _tool_loop(respond):
    items = h.user(h.WEATHER)
    while True:
        response = respond(model=h.MODEL, input=items, tools=h.RESPONSES_TOOLS)
        items += response.output
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        for call in calls:
            result = h.FUNCTIONS[call.name](**json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )


def tools():
    def respond(**request):
        response = calling.responses.create(**request)
        Response.model_validate(response.to_dict())
        return response

    return _tool_loop(respond)


def streamed_tools():
    def respond(**request):
        for event in calling.responses.create(**request, stream=True):
            TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
        with calling.responses.stream(**request) as stream:
            return stream.get_final_response()

    return _tool_loop(respond)


def chat_tools():
    return h.chat_tool_loop(partial(calling.chat.completions.create, model=h.MODEL))


def transcription():
    create = partial(hearing.audio.transcriptions.create, model=h.MODEL, file=h.SOUND)
    TranscriptionVerbose.model_validate(create(response_format="verbose_json").to_dict())
    return create().text


h.run(text, image, structured, tools, streamed_tools, chat_tools, transcription)
