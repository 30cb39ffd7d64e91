"""From the body of `/v1/responses` to a Request, by way of the chat request that means the same."""

import re
from dataclasses import dataclass, replace

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat.parsing import from_chat
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.common import parsing
from omnipipe.preprocessor.api.common.schema import MediaFields, SamplingFields
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.validation import shortened, validated
from omnipipe.preprocessor.api.responses.messages import ChatMessages, Json
from omnipipe.preprocessor.api.responses.schema import FunctionTool, ResponsesRequest, TextFormat
from omnipipe.preprocessor.api.responses.shapes import EchoedFields
from omnipipe.preprocessor.request import Request, RequestMessage
from omnipipe.protocol.errors import RequestError

_LIKE_CHAT = {
    *SamplingFields.model_fields,
    *MediaFields.model_fields,
    *("model", "parallel_tool_calls", "chat_template_kwargs", "stream", "top_logprobs"),
}
_OWN_NAMES = {
    r"^messages\b": "input",
    r"\bresponse_format(\.json_schema)?\b": "text.format",
    r"\breasoning_effort\b": "reasoning.effort",
    r"\bmax_completion_tokens\b": "max_output_tokens",
    r"(?<=\])\.function\b": "",
}
"""For errors: chat's names of fields, as patterns, and this route's."""


@dataclass(frozen=True, kw_only=True)
class ResponseOptions(ReplyOptions):
    echoed: EchoedFields
    reasoning_as_summary: bool
    text_in_ids: bool


def parse_response(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    given = parsing.read(body, ResponsesRequest)
    chat = ChatMessages(given.instructions, given.input)
    if not chat.messages:
        raise RequestError("send text, or at least one message", "invalid_value", param="input")
    try:
        request, options = from_chat(validated(_chat(given, chat), ChatRequest), served, body)
    except RequestError as error:
        message, param = (_renamed(text, chat) for text in (error.message, error.param))
        raise RequestError(message, error.code, error.status, param) from None
    messages = tuple(_placed(message, chat) for message in request.messages)
    return replace(request, messages=messages, prompt_param="input"), ResponseOptions(
        given.stream,
        logprobs=options.logprobs,
        echoed=_echoed(given, request),
        reasoning_as_summary=bool(given.reasoning.summary or given.reasoning.generate_summary),
        text_in_ids=given.store and not given.stream,
    )


def _chat(given: ResponsesRequest, chat: ChatMessages) -> Json:
    choice = given.tool_choice
    functions = (tool.model_dump(exclude={"type"}, exclude_unset=True) for tool in _offered(given))
    return given.model_dump(include=_LIKE_CHAT, exclude_unset=True) | {
        "messages": chat.messages,
        "max_completion_tokens": given.max_output_tokens,
        "tools": [{"type": "function", "function": function} for function in functions],
        "tool_choice": {
            "type": choice.mode if choice.type == "allowed_tools" else choice.type,
            "function": {"name": choice.name},
        },
        "response_format": _response_format(given.text.format),
        "reasoning_effort": given.reasoning.effort,
        "logprobs": given.top_logprobs > 0 or "message.output_text.logprobs" in given.include,
    }


def _offered(given: ResponsesRequest) -> list[FunctionTool]:
    if given.tool_choice.type != "allowed_tools":
        return given.tools
    allowed = {tool.name for tool in given.tool_choice.tools}
    if unknown := allowed - {tool.name for tool in given.tools}:
        why = f"no tool is named {shortened(min(unknown))!r}"
        raise RequestError(why, "invalid_value", param="tool_choice.tools")
    return [tool for tool in given.tools if tool.name in allowed]


def _response_format(form: TextFormat) -> Json:
    if form.type != "json_schema":
        return {"type": form.type}
    return {"type": form.type, "json_schema": {"name": form.name, "schema": form.content}}


def _renamed(text: str, chat: ChatMessages) -> str:
    text = chat.in_input(text)
    for pattern, own in _OWN_NAMES.items():
        text = re.sub(pattern, own, text)
    return text


def _placed(message: RequestMessage, chat: ChatMessages) -> RequestMessage:
    """So that the errors of later stages name a medium by its place in `input`."""
    parts = (
        part if isinstance(part, str) else replace(part, place=chat.in_input(part.place))
        for part in message.parts
    )
    return replace(message, parts=tuple(parts))


def _echoed(given: ResponsesRequest, request: Request) -> EchoedFields:
    choice, form = given.tool_choice, given.text.format
    chosen = {"function": {"type", "name"}, "allowed_tools": {"type", "mode", "tools"}}
    shown = None if form.type == "json_schema" else {"type"}
    return {
        "instructions": given.instructions or None,
        "max_output_tokens": given.max_output_tokens,
        "metadata": given.metadata,
        "parallel_tool_calls": given.parallel_tool_calls,
        "reasoning": given.reasoning.model_dump(include={"effort", "summary"}),
        "temperature": request.sampling.temperature,
        "text": {"format": form.model_dump(include=shown, by_alias=True)},
        "tool_choice": (
            choice.model_dump(include=chosen[choice.type]) if choice.type in chosen else choice.type
        ),
        "tools": [tool.model_dump() for tool in given.tools],
        "top_p": request.sampling.top_p,
    }
