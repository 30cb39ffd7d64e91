"""What a request asks of an answer's form: tools, a JSON schema, speech and other outputs."""

import json
from dataclasses import dataclass, field
from typing import Any

from omnipipe.preprocessor.api.chat import schema
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.common.schema import OutputKey, SamplingFields, Voice
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.common.validation import shortened, unsupported
from omnipipe.preprocessor.output.audio_formats import Format
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
from omnipipe.prompt.capabilities import ToolSchemas
from omnipipe.prompt.conversation import TemplateInputs
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Grammar, Outputs, Speech
from omnipipe.protocol.units import MiB

MAX_SCHEMA_CHARACTERS = 1 * MiB
WOULD_BE_SPOKEN = "the talker would speak on past a stop string; use stop_token_ids"

_ANY_OBJECT = {"type": "object"}
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}


@dataclass(frozen=True)
class OutputConstraints:
    template_inputs: TemplateInputs
    detokenizer: DetokenizerOptions
    constraint: str | Grammar | None
    """A string is a JSON Schema."""
    outputs: Outputs
    audio_format: Format | None
    strict_tools: dict[str, str] = field(default_factory=dict)


def constraints_of(request: ChatRequest, served: ServedModel) -> OutputConstraints:
    tools = _tools(request, served)
    audio_format = _audio_format(request)
    voice = request.audio if isinstance(request.audio, Voice) else None
    wanted = outputs(request.return_outputs, voice, request, served, spoken=bool(audio_format))
    if wanted.speech and any(request.stop):
        raise unsupported("stop", WOULD_BE_SPOKEN)
    if wanted.speech and tools:
        why = 'the talker would read a call aloud; leave them out, or set tool_choice to "none"'
        raise unsupported("tools", why)
    offered = tuple(json.dumps(_as_written(tool), ensure_ascii=False) for tool in tools)
    thinking = request.chat_template_kwargs.enable_thinking
    if request.reasoning_effort == "none":
        thinking = False
    if wanted.speech and not thinking:
        thinking = None  # a template would write an empty <think> block, and the talker read it

    if request.tool_choice.type in ("required", "function"):
        if any(request.stop):
            raise unsupported("stop", "a stop string could cut the call that tool_choice asks for")
        assert served.capabilities.syntax
        call = served.capabilities.syntax.forced_call(_callable(request))
        call = checked_schema(call, "tools") if isinstance(call, str) else call
        inputs = TemplateInputs(offered, thinking, "with_call")
        return OutputConstraints(
            inputs, DetokenizerOptions(calls="one"), call, wanted, audio_format
        )
    if (form := request.response_format).type != "text":
        if tools:
            why = 'a schema leaves the model no way to call a tool; set tool_choice to "none"'
            raise unsupported("response_format", why)
        template_inputs = TemplateInputs((), thinking, "with_json")
        return OutputConstraints(
            template_inputs,
            DetokenizerOptions(),
            _json(_schema(form), "response_format"),
            wanted,
            audio_format,
        )
    functions = (tool.function for tool in tools if tool.function.strict)
    strict = {function.name: _json(_arguments(function), "tools") for function in functions}
    detokenizer = DetokenizerOptions(
        reasoning=served.capabilities.reasons and not audio_format,
        calls=("many" if request.parallel_tool_calls else "one") if tools else "none",
    )
    return OutputConstraints(
        TemplateInputs(offered, thinking), detokenizer, None, wanted, audio_format, strict
    )


def outputs(
    asked: list[OutputKey],
    voice: Voice | None,
    sampling: SamplingFields,
    served: ServedModel,
    spoken: bool = False,
) -> Outputs:
    frames, hidden = "codec_frames" in asked, "hidden_states" in asked
    if not spoken and not frames:
        if voice:
            why = 'it needs "audio" in modalities, or "codec_frames" in return_outputs'
            raise RequestError(why, "invalid_value", param="audio")
        return Outputs(hidden_states=hidden)
    if served.capabilities.voice is None:
        place = "modalities" if spoken else "return_outputs"
        raise RequestError(f"{served.name} does not speak", "unsupported_modality", param=place)
    voice = voice or Voice()
    given: dict[str, Any] = {"temperature": 0} if sampling.temperature == 0 else {}
    given |= voice.model_dump(include={"max_frames", "temperature"}, exclude_none=True)
    speech = Speech((voice.voice or served.capabilities.voice).lower(), **given)
    return Outputs(spoken, frames, hidden, speech)


def _audio_format(request: ChatRequest) -> Format | None:
    if "audio" not in request.modalities:
        return None
    form = request.audio.format if isinstance(request.audio, Voice) else None
    if request.stream and form not in (None, "pcm16"):
        raise unsupported("audio.format", "a stream's audio can only be pcm16")
    return form or ("pcm16" if request.stream else "wav")


def _tools(request: ChatRequest, served: ServedModel) -> list[schema.Tool]:
    """The tools that the model is shown."""
    choice = request.tool_choice.type
    if not request.tools and choice not in ("none", "auto"):
        raise RequestError("it needs tools", "invalid_value", param="tool_choice")
    tools = [] if choice == "none" else request.tools
    if not served.takes_tools:
        uses = (i for i, m in enumerate(request.messages) if m.tool_calls or m.role == "tool")
        if place := "tools" if tools else next((f"messages[{index}]" for index in uses), ""):
            raise unsupported(place, f"the chat template of {served.name} has no tool calls")
    return tools


def _as_written(tool: schema.Tool) -> object:
    function = tool.function.model_dump(exclude_unset=True, exclude={"strict"})
    return {"type": "function", "function": function}


def _arguments(function: schema.Function) -> dict[str, Any]:
    return _ANY_OBJECT | function.parameters if function.parameters else _NO_ARGUMENTS


def _callable(request: ChatRequest) -> ToolSchemas:
    schemas = {tool.function.name: _arguments(tool.function) for tool in request.tools}
    if request.tool_choice.type != "function":
        return schemas
    if (name := request.tool_choice.function.name) not in schemas:
        why = f"no tool is named {shortened(name)!r}"
        raise RequestError(why, "invalid_value", param="tool_choice")
    return {name: schemas[name]}


def _schema(form: schema.ResponseFormat) -> object:
    if form.type == "json_object":
        return _ANY_OBJECT
    if form.json_schema is None:
        raise RequestError("field required", "invalid_value", param="response_format.json_schema")
    return form.json_schema.content


def _json(value: object, place: str) -> str:
    return checked_schema(json.dumps(value, ensure_ascii=False), place)


def checked_schema(text: str, place: str) -> str:
    if len(text) > MAX_SCHEMA_CHARACTERS:
        why = f"the schema has {len(text)} characters, over the limit of {MAX_SCHEMA_CHARACTERS}"
        raise RequestError(why, "limit_exceeded", param=place)
    return text
