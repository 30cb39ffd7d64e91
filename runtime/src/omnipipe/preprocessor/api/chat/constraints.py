"""What a request asks of an answer's form: tools, a JSON schema, speech and other outputs."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from omnipipe.preprocessor.api.chat import schema
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.common import parsing, structured
from omnipipe.preprocessor.api.common.schema import OutputKey, SamplingFields, Voice
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.common.validation import shortened, unsupported
from omnipipe.preprocessor.output.audio_formats import Format
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
from omnipipe.prompt.conversation import TemplateInputs
from omnipipe.prompt.syntax import Calls, ToolSchemas
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Grammar, Outputs, Speech

WOULD_BE_SPOKEN = "the talker would speak on past a stop string; use stop_token_ids"
NOT_WITH_SPEECH = "a spoken answer cannot come with the prompt's log-probabilities"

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
    if wanted.speech and request.prompt_logprobs is not None:
        raise unsupported("prompt_logprobs", NOT_WITH_SPEECH)
    offered = tuple(json.dumps(_as_written(tool), ensure_ascii=False) for tool in tools)
    inputs = TemplateInputs(offered, _thinking(request, served))
    calls: Calls = ("many" if request.parallel_tool_calls else "one") if tools else "none"
    shown = replace(parsing.detokenizer_options(request), calls=calls)
    asked, syntax = structured.constraint_of(request), served.capabilities.syntax
    if asked and tools and not isinstance(asked.rule, str):
        why = 'it leaves the model no way to call a tool; set tool_choice to "none"'
        raise unsupported(asked.place, why)

    rule, strict = asked.rule if asked else None, {}
    if syntax and request.tool_choice.type in ("required", "function"):
        if any(request.stop):
            raise unsupported("stop", "a stop string could cut the call that tool_choice asks for")
        structured.check_size(rule := syntax.forced_call(_callable(request)), "tools")
        inputs, shown = replace(inputs, begins="with_call"), replace(shown, calls="one")
    elif rule:
        if syntax and tools and isinstance(rule, str):
            rule = syntax.calls_or_json(_callable(request), rule, calls)
            structured.check_size(rule, "tools")
        inputs = replace(inputs, begins="with_json")
    else:
        functions = (tool.function for tool in tools if tool.function.strict)
        strict = {f.name: structured.schema_text(_arguments(f), "tools") for f in functions}
        shown = replace(shown, reasoning=served.capabilities.reasons)

    if request.continue_final_message:
        _check_continuing(request, is_json=isinstance(rule, str) or bool(rule and tools))
        inputs = replace(inputs, begins="continuing")
    elif not request.add_generation_prompt:
        if inputs.begins == "with_call":
            raise unsupported("add_generation_prompt", "a call that is required needs it")
        inputs = replace(inputs, begins="closed")
    return OutputConstraints(inputs, shown, rule, wanted, audio_format, strict)


def _thinking(request: ChatRequest, served: ServedModel) -> bool | None:
    """The template's `enable_thinking`. No family tells one level of effort from another."""
    thinking = request.chat_template_kwargs.enable_thinking
    if request.reasoning_effort == "none":
        thinking = False
    elif request.reasoning_effort and thinking is None and served.capabilities.reasons:
        thinking = True
    return thinking


def _check_continuing(request: ChatRequest, is_json: bool) -> None:
    last = request.messages[-1]
    ends_in_text = not last.content or last.content[-1].type == "text"
    if last.role != "assistant" or last.tool_calls or not ends_in_text:
        why = "the last message must be an assistant's, end in text and have no tool_calls"
        raise RequestError(why, "invalid_value", param="continue_final_message")
    if is_json:
        why = "a JSON schema or a required call governs a whole answer, so it cannot continue one"
        raise unsupported("continue_final_message", why)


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
    speech = Speech(served.capabilities.voice_named(voice.voice), **given)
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
    return structured.ANY_OBJECT | function.parameters if function.parameters else _NO_ARGUMENTS


def _callable(request: ChatRequest) -> ToolSchemas:
    schemas = {tool.function.name: _arguments(tool.function) for tool in request.tools}
    if request.tool_choice.type != "function":
        return schemas
    if (name := request.tool_choice.function.name) not in schemas:
        why = f"no tool is named {shortened(name)!r}"
        raise RequestError(why, "invalid_value", param="tool_choice")
    return {name: schemas[name]}
