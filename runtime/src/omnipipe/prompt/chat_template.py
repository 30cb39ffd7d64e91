"""A checkpoint's chat template, rendered in a sandbox as transformers would render it."""

import json
import logging
from collections.abc import Sequence
from typing import Any, NoReturn

from jinja2 import TemplateError, UndefinedError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.prompt.conversation import Attachment, TemplateInputs, ToolCall, Turn
from omnipipe.prompt.replacement import MediaProcessor
from omnipipe.prompt.role_order import alternating, as_one_text, system_first, without_stray_results
from omnipipe.prompt.tokenizer import PromptTokenizer, any_of
from omnipipe.protocol.errors import RequestError, broken_model

log = logging.getLogger(__name__)

_END_OF_FINAL_MESSAGE = "\ud801"
"""A lone surrogate, which `PromptTokenizer.guard` lets no client's text hold."""
_MEDIA_MISPLACED = (
    "the model's chat template does not keep these media where they are; put them in user turns"
)


class ChatTemplate:
    def __init__(
        self, checkpoint: Checkpoint, processor: MediaProcessor, tokenizer: PromptTokenizer
    ) -> None:
        self._processor = processor
        self._tokenizer = tokenizer
        self._placeholders = any_of(processor.placeholders.values())
        if (source := _find(checkpoint)) is None:
            log.warning("%s has no chat template; using its family's own", checkpoint.name)
            source = processor.template
        self.source = source
        try:
            self._template = _environment().from_string(source, globals=dict(tokenizer.named))
        except TemplateError as error:
            message = f"the chat template in {checkpoint.folder} is not valid: {error}"
            raise broken_model(message) from None
        # Qwen's templates take lists too, but with one they lose reasoning or fail beside tools.
        question = Turn("user", ("A question.",))
        self._takes_strings = self._tried([question], True) == self._tried([question], False) != ""
        parts = ("One part.", "Another.")
        said = {
            "system": self._tried([Turn("system", parts), question], False),
            "assistant": self._tried([question, Turn("assistant", parts), question], False),
        }
        self._takes_system = parts[0] in said["system"]
        self._takes_system_alone = parts[0] in self._tried([Turn("system", parts[:1])], False)
        # Some read only the first part. Gemma 4's first template prints the list as Python would.
        self._one_text_roles = {
            role
            for role, text in said.items()
            if (parts[0] in text and parts[1] not in text) or repr(parts[0]) in text
        }
        self._alternates = not self._tried([question, question], False)
        late = self._tried([question, Turn("system", parts[:1]), question], False)
        self._takes_late_system = parts[0] in late
        self._needs_user = not self._tried([Turn("assistant", parts[:1])], False)
        self.takes_tools = self._writes_calls()
        stray = self._tried([question, Turn("tool", parts[:1])], self._takes_strings)
        self._drops_stray_results = self.takes_tools and parts[0] not in stray

    def render(
        self, turns: Sequence[Turn], attachments: Sequence[Attachment], inputs: TemplateInputs
    ) -> tuple[list[str], list[int]]:
        """The prompt's text before, between and after the attachments; and their order there.

        LLaVA's templates put a turn's images before its videos.
        """
        try:
            text = self._text(self._acceptable(turns), inputs, self._takes_strings)
        except (TypeError, UndefinedError, RecursionError):  # their words would tell nothing
            raise _unrenderable(turns) from None
        except TemplateError as error:
            message = f"the model's chat template refuses this conversation: {error}"
            raise RequestError(message) from None
        if not text:
            raise RequestError("the prompt is empty")
        cut = self._placeholders.split(self._processor.capabilities.preamble + text)
        spellings = [self._processor.placeholders[each.kind] for each in attachments]
        if sorted(cut[1::2]) != sorted(spellings):
            raise RequestError(_MEDIA_MISPLACED)
        waiting = {w: iter([i for i, s in enumerate(spellings) if s == w]) for w in set(spellings)}
        return cut[::2], [next(waiting[word]) for word in cut[1::2]]

    def _acceptable(self, turns: Sequence[Turn]) -> Sequence[Turn]:
        """Clients send roles in any order, which Gemma's and Mistral's templates refuse."""
        if self._drops_stray_results:
            turns = without_stray_results(turns)
        alone = all(turn.role == "system" for turn in turns)
        system = self._takes_system_alone if alone else self._takes_system
        if self._alternates or (not system and any(turn.role == "system" for turn in turns)):
            turns = alternating(turns, system=system)
        elif not self._takes_late_system:
            turns = system_first(turns)
        if self._needs_user and all(turn.role != "user" for turn in turns):
            at = sum(turn.role == "system" for turn in turns[:1])
            turns = [*turns[:at], Turn("user", ()), *turns[at:]]
        return [as_one_text(turn) if turn.role in self._one_text_roles else turn for turn in turns]

    def _text(self, turns: Sequence[Turn], inputs: TemplateInputs, strings: bool) -> str:
        given: dict[str, object] = {}
        if inputs.tools:
            given["tools"] = [self._guarded(json.loads(tool)) for tool in inputs.tools]
        if inputs.thinking is not None:
            given["enable_thinking"] = inputs.thinking
        messages = [
            self._message(turn, strings and (len(turn.parts) < 2 or bool(inputs.tools)))
            for turn in turns
        ]
        _link_results(messages)
        given["add_generation_prompt"] = inputs.begins not in ("continuing", "closed")
        if inputs.begins != "continuing":
            return self._template.render(messages=messages, **given)
        # The space shows whether the template trims a message, in which case the prompt is too.
        content, end = messages[-1]["content"], _END_OF_FINAL_MESSAGE + " "
        if isinstance(content, list):
            content[-1]["text"] += end
        else:
            messages[-1]["content"] = f"{content}{end}"
        rendered = self._template.render(messages=messages, **given)
        text, found, rest = rendered.partition(_END_OF_FINAL_MESSAGE)
        if not found:
            _refuse("it leaves out the final message, which therefore cannot be continued")
        # After an empty message, the last white space is the template's own.
        has_words = any(part.strip() for part in turns[-1].parts[-1:] if isinstance(part, str))
        return text.rstrip() if has_words and not rest.startswith(" ") else text

    def _message(self, turn: Turn, as_string: bool) -> dict[str, object]:
        parts = [self._content(part) for part in turn.parts or ("",)]
        message: dict[str, object] = {"role": turn.role, "content": parts}
        if as_string and all(isinstance(part, str) for part in turn.parts):
            message["content"] = "".join(part["text"] for part in parts)
        if turn.reasoning:
            message["reasoning_content"] = self._tokenizer.guard(turn.reasoning)
        if turn.calls:
            message["tool_calls"] = self._guarded([self._call(call) for call in turn.calls])
        return message

    def _call(self, call: ToolCall) -> dict[str, object]:
        syntax = self._processor.capabilities.syntax
        arguments = syntax.template_arguments(call) if syntax else call.arguments
        return {"type": "function", "function": {"name": call.name, "arguments": arguments}}

    def _guarded(self, value: object) -> object:
        if isinstance(value, dict):
            return {self._guarded(key): self._guarded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._guarded(item) for item in value]
        return self._tokenizer.guard(value) if isinstance(value, str) else value

    def _writes_calls(self) -> bool:
        """Whether the template shows tools, calls and results, in the family's syntax."""
        if (syntax := self._processor.capabilities.syntax) is None:
            return False
        call = ToolCall("f", '{"a": 1}')
        tool = json.dumps({"type": "function", "function": {"name": "on_offer"}})
        turns = [
            Turn("user", ("A question.",)),
            Turn("assistant", (), calls=(call,)),
            Turn("tool", ("A result.",)),
        ]
        text = self._tried(turns, self._takes_strings, (tool,))
        return all(shown in text for shown in ("on_offer", syntax.spelling(call), "A result."))

    def _tried(self, turns: Sequence[Turn], strings: bool, tools: tuple[str, ...] = ()) -> str:
        try:
            return self._text(turns, TemplateInputs(tools), strings)
        except (TemplateError, TypeError):
            return ""

    def _content(self, part: str | Attachment) -> dict[str, str]:
        if isinstance(part, str):
            return {"type": "text", "text": self._tokenizer.guard(part)}
        if part.kind in self._processor.capabilities.untemplated:
            return {"type": "text", "text": self._processor.placeholders[part.kind]}
        # A video that has an image's placeholder stands where the template would put an image.
        spellings = self._processor.placeholders
        return {"type": "image" if spellings[part.kind] == spellings.get("image") else part.kind}


def _link_results(messages: Sequence[dict[str, Any]]) -> None:
    """Results are in the order of their calls. Gemma 4's template finds a result's call by id."""
    unanswered: list[dict[str, object]] = []
    for index, message in enumerate(messages):
        if message["role"] != "tool":
            unanswered = message.get("tool_calls", [])[::-1]
            for number, call in enumerate(unanswered):
                call["id"] = f"call_{index}_{number}"
        elif unanswered:
            message["tool_call_id"] = unanswered.pop()["id"]


def _unrenderable(turns: Sequence[Turn]) -> RequestError:
    parts = (part for turn in turns if turn.role != "user" for part in turn.parts)
    if any(isinstance(part, Attachment) for part in parts):
        return RequestError(_MEDIA_MISPLACED)
    return RequestError("the model's chat template cannot render this conversation")


class _Named(Struct, frozen=True):
    name: str
    template: str


class _Holder(Struct, frozen=True):
    chat_template: str | list[_Named] | None = None


def _find(checkpoint: Checkpoint) -> str | None:
    if (path := checkpoint.folder / "chat_template.jinja").exists():
        return path.read_text(encoding="utf-8")
    for filename in ("chat_template.json", "tokenizer_config.json"):
        held = checkpoint.read_optional(filename, _Holder).chat_template
        if isinstance(held, list):
            held = next((named.template for named in held if named.name == "default"), None)
        if held:
            return held
    return None


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for trainers, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
    )
    environment.globals["raise_exception"] = _refuse
    # Jinja's own sorts keys and escapes for HTML.
    environment.filters["tojson"] = json.JSONEncoder(ensure_ascii=False).encode
    return environment


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
