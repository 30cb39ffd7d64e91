"""Input items as chat's messages, with a record of where in `input` each came from."""

import re
from collections.abc import Sequence
from typing import Any, get_args

from omnipipe.preprocessor.api.chat.parts import Part
from omnipipe.preprocessor.api.responses import stateless
from omnipipe.preprocessor.api.responses.schema import InputItem, InputPart
from omnipipe.protocol.errors import RequestError

Json = dict[str, Any]

_CHAT_PLACE = re.compile(r"messages\[\d+\](\.content\[\d+\])?")
_CHAT_TYPES = {get_args(each.model_fields["type"].annotation)[0] for each in get_args(Part)}
_SENT_BACK = ("annotations", "logprobs", "parsed", "id")
"""Fields of a part that cannot change an answer."""
_REQUIRED = {
    "message": ("role", "content"),
    "function_call": ("name",),
    "function_call_output": ("output",),
    "item_reference": ("id",),
    "reasoning": (),
}


class ChatMessages:
    def __init__(self, instructions: str, items: Sequence[InputItem]) -> None:
        self.messages: list[Json] = []
        self._places: dict[str, str] = {}
        if instructions:
            self._begin("system", "instructions")
            self._add_part({"type": "text", "text": instructions}, "instructions")
        for index, item in enumerate(items):
            self._add(item, f"input[{index}]")

    def in_input(self, text: str) -> str:
        """`text`, with each place in the messages replaced by its place in the request."""
        return _CHAT_PLACE.sub(lambda found: self._places.get(found[0], "input"), text)

    def _add(self, item: InputItem, place: str) -> None:
        kind = item.type or ("item_reference" if item.model_fields_set == {"id"} else "message")
        for name in _REQUIRED[kind]:
            if name not in item.model_fields_set:
                raise _missing(f"{place}.{name}")
        match kind:
            case "message" if item.role == "assistant":
                self._continue_answer(place, unless_it_has="content")
                self._add_parts(item.content, f"{place}.content")
            case "message":
                self._begin(str(item.role), place)
                self._add_parts(item.content, f"{place}.content")
            case "reasoning":
                parts = enumerate(item.content or item.summary)
                name = "content" if item.content else "summary"
                texts = [_text(part, f"{place}.{name}[{index}]") for index, part in parts]
                if text := "\n\n".join(texts):
                    answer = self._continue_answer(place, unless_it_has="content")
                    answer["reasoning_content"] = answer.get("reasoning_content", "") + text
            case "function_call":
                function = {"name": item.name, "arguments": item.arguments}
                calls = self._continue_answer(place).setdefault("tool_calls", [])
                calls.append({"id": item.call_id, "function": function})
            case "function_call_output":
                self._begin("tool", place)["tool_call_id"] = item.call_id
                self._add_parts(item.output, f"{place}.output")
            # Earlier reasoning is optional in a prompt, and most chat clients leave it out too.
            case "item_reference" if not item.id.startswith(stateless.REASONING_ID):
                self._continue_answer(place, unless_it_has="content")
                self._add_part({"type": "text", "text": stateless.text_of(item.id, place)}, place)

    def _begin(self, role: str, place: str) -> Json:
        self._places[f"messages[{len(self.messages)}]"] = place
        self.messages.append({"role": role, "content": []})
        return self.messages[-1]

    def _continue_answer(self, place: str, unless_it_has: str = "") -> Json:
        """One answer's reasoning, text and calls are several items, but one message of chat."""
        last = self.messages[-1] if self.messages else {}
        if last.get("role") == "assistant" and (
            "tool_calls" in last or not last.get(unless_it_has)
        ):
            return last
        return self._begin("assistant", place)

    def _add_parts(self, parts: Sequence[InputPart], place: str) -> None:
        for index, part in enumerate(parts):
            self._add_part(_chat_part(part, f"{place}[{index}]"), f"{place}[{index}]")

    def _add_part(self, part: Json, place: str) -> None:
        content = self.messages[-1]["content"]
        self._places[f"messages[{len(self.messages) - 1}].content[{len(content)}]"] = place
        content.append(part)


def _chat_part(part: InputPart, place: str) -> Json:
    """Fields that are not read here stay on the part, for chat's schema to take or refuse."""
    fields = (part.model_extra or {}).items()
    given = {name: value for name, value in fields if value is not None and name not in _SENT_BACK}
    if given.pop("file_id", None):
        raise stateless.file_id_refusal(place)

    def take(*names: str) -> Any:
        if not (present := [name for name in names if name in given]):
            raise _missing(f"{place}.{names[0]}")
        return given.pop(present[0])

    def location(name: str) -> Json:
        return url if isinstance(url := take(name), dict) else {"url": url}

    def optional(name: str) -> Json:
        return {name: given.pop(name)} if name in given else {}

    match part.type:
        case "input_text" | "output_text" | "refusal":
            own = {"type": "text", "text": take("text", "refusal")}
        case "input_image":
            own = {"type": "image_url", "image_url": location("image_url") | optional("detail")}
        case "input_video":
            own = {"type": "video_url", "video_url": location("video_url")}
        case "input_audio" if "audio_url" in given:
            own = {"type": "audio_url", "audio_url": location("audio_url")}
        case "input_audio" if "data" in given:
            own = {"type": "input_audio", "input_audio": optional("data") | optional("format")}
        case "input_file":
            file = {"file_data": take("file_data", "file_url")} | optional("detail")
            own = {"type": "file", "file": file | optional("filename")}
        case other if other in _CHAT_TYPES:
            own = {"type": other}
        case _:
            types = "input_text, input_image, input_audio, input_video, input_file or output_text"
            raise RequestError(f"a part's type must be {types}", "invalid_value", param=place)
    return given | own


def _text(part: InputPart, place: str) -> str:
    if not isinstance(text := (part.model_extra or {}).get("text"), str):
        raise _missing(f"{place}.text")
    return text


def _missing(param: str) -> RequestError:
    return RequestError("field required", "invalid_value", param=param)
