"""An answer's deltas as a chat completion, whole or streamed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from omnipipe.preprocessor.api.chat import history, shapes
from omnipipe.preprocessor.api.common.arrays import arrays_of
from omnipipe.preprocessor.api.common.details import answer_details
from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice
from omnipipe.preprocessor.api.http.connection import Blob
from omnipipe.preprocessor.output import audio_formats
from omnipipe.preprocessor.output.delta import Delta, by_call
from omnipipe.prompt.syntax import ToolCallDelta

_NEVER = 2**31 - 1
"""An audio id holds its own transcript, so it does not expire."""
_WHOLE_BASE64_BYTES = 6
"""Samples that fill base64's groups, so that chunks may be joined before or after decoding."""


@dataclass
class _ChoiceState:
    has_calls: bool = False
    has_spoken: bool = False
    has_sent_rate: bool = False
    unsent_audio: bytes = b""


class ChatReply(Reply):
    recalled = ("text",)

    def first_events(self, choice: ReplyChoice) -> Iterator[shapes.ChatChunk]:
        chunk = self._chunk(choice, Delta(), {"role": "assistant", "content": ""})
        if not choice.index:
            self._add_prompt(chunk)
        yield chunk

    def events(self, choice: ReplyChoice, delta: Delta) -> Iterator[shapes.ChatChunk]:
        said = cast(shapes.ChatDelta, self._parts(choice, delta))
        if delta.text:
            said["content"] = delta.text
        if self._has_audio(choice, delta) and (audio := self._next_audio(choice, delta)):
            said["audio"] = audio
        chunk = self._chunk(choice, delta, said)
        has_tokens = delta.token_ids and (self.options.logprobs or self.options.token_ids)
        if said or delta.finish_reason or has_tokens or "outputs" in chunk["choices"][0]:
            yield chunk

    def last_events(self) -> Iterator[shapes.ChatChunk]:
        if self.options.include_usage:
            yield {**self._empty_chunk, "usage": self.usage()}

    def whole(self) -> shapes.ChatCompletion:
        body: shapes.ChatCompletion = {
            "id": f"chatcmpl-{self.id}",
            "created": self.created,
            "model": self.served.name,
            "object": "chat.completion",
            "choices": [self._whole_choice(choice) for choice in self.choices],
            "usage": self.usage(),
        }
        self._add_prompt(body)
        return body

    def _add_prompt(self, body: shapes.ChatChunk | shapes.ChatCompletion) -> None:
        if self.options.token_ids:
            body["prompt_token_ids"] = self.plans[0].prompt.token_ids
        if self.options.details:
            first = self.choices[0]
            body["details"] = answer_details(first.plan, first.cached_tokens, self.tracker)
        if (top := self.options.prompt_logprobs) is not None:
            body["prompt_logprobs"] = self.ranked_logprobs(self.choices[0], top)

    @cached_property
    def _states(self) -> dict[ReplyChoice, _ChoiceState]:
        return defaultdict(_ChoiceState)

    @cached_property
    def _empty_chunk(self) -> shapes.ChatChunk:
        return {
            "id": f"chatcmpl-{self.id}",
            "created": self.created,
            "model": self.served.name,
            "object": "chat.completion.chunk",
            "choices": [],
        }

    def _chunk(self, choice: ReplyChoice, delta: Delta, said: shapes.ChatDelta) -> shapes.ChatChunk:
        fields, reason = self._fields(choice, delta), self._finish_reason(choice, delta)
        return {
            **self._empty_chunk,
            "choices": [{**fields, "delta": said, "finish_reason": reason}],
        }

    def _whole_choice(self, choice: ReplyChoice) -> shapes.ChatChoice:
        answer = choice.so_far()
        message: shapes.AssistantMessage = {
            "role": "assistant",
            "content": answer.text or (None if answer.calls else ""),
            **self._parts(choice, answer),
        }
        if (form := self.options.audio_format) and self._has_audio(choice, answer):
            samples, rate = answer.outputs["audio"], answer.outputs["sample_rate"]
            content = Blob(memoryview(audio_formats.encode(samples, rate, form)))
            message["audio"] = {"data": content, "sample_rate": rate, "transcript": answer.text}
            message["audio"] |= _reference(answer.text)
        reason = self._finish_reason(choice, answer)
        assert reason
        return {**self._fields(choice, answer), "message": message, "finish_reason": reason}

    def _parts(self, choice: ReplyChoice, delta: Delta) -> shapes.MessageParts:
        parts: shapes.MessageParts = {}
        if delta.reasoning:
            parts["reasoning_content"] = delta.reasoning
        if delta.calls:
            self._states[choice].has_calls = True
            parts["tool_calls"] = [self._call(choice, part) for part in by_call(delta.calls)]
        return parts

    def _call(self, choice: ReplyChoice, part: ToolCallDelta) -> shapes.ChatToolCall:
        call: shapes.ChatToolCall = {"function": {"arguments": part.arguments}}
        if self.options.stream:
            call["index"] = part.number
        if part.name:
            call["id"] = f"call_{self.id[:22]}{choice.index:02}{part.number}"
            call["type"], call["function"]["name"] = "function", part.name
        return call

    def _has_audio(self, choice: ReplyChoice, delta: Delta) -> bool:
        """An answer that only calls tools has none."""
        state = self._states[choice]
        state.has_spoken |= bool(delta.text) or len(delta.outputs.get("audio", ())) > 0
        return bool(self.options.audio_format) and (state.has_spoken or not state.has_calls)

    def _next_audio(self, choice: ReplyChoice, delta: Delta) -> shapes.ChatAudio:
        audio: shapes.ChatAudio = {"transcript": delta.text} if delta.text else {}
        state = self._states[choice]
        content = state.unsent_audio
        if (samples := delta.outputs.get("audio")) is not None:
            content += audio_formats.pcm16(samples)
        ready = len(content) - (0 if delta.finish_reason else len(content) % _WHOLE_BASE64_BYTES)
        state.unsent_audio = content[ready:]
        if ready:
            audio["data"] = Blob(memoryview(content)[:ready])
        # Once only: the openai client's streams add up the numbers of their deltas.
        if "sample_rate" in delta.outputs and not state.has_sent_rate:
            audio["sample_rate"], state.has_sent_rate = delta.outputs["sample_rate"], True
        return audio | _reference(choice.so_far().text) if delta.finish_reason else audio

    def _fields(self, choice: ReplyChoice, delta: Delta) -> shapes.ChoiceFields:
        fields: shapes.ChoiceFields = {"index": choice.index, "logprobs": None}
        if delta.scores:
            fields["logprobs"] = {"content": [self.vocabulary.logprob(*s) for s in delta.scores]}
        if self.options.token_ids:
            fields["token_ids"] = delta.token_ids
        if delta.outputs and (arrays := arrays_of(delta)):
            fields["outputs"] = arrays
        if delta.finish_reason == "length":
            fields["length_limit"] = self._length_limit(choice)
        return fields

    def _length_limit(self, choice: ReplyChoice) -> shapes.LengthLimit:
        if choice.completion_tokens < choice.plan.max_tokens:
            return "audio.max_frames"
        if self.options.has_max_tokens:
            return "max_tokens"
        total = choice.plan.prompt.length + choice.plan.max_tokens
        is_full = total >= self.served.context_length
        return "context_length" if is_full else "default_max_tokens"

    def _finish_reason(self, choice: ReplyChoice, delta: Delta) -> shapes.ChatFinishReason | None:
        stopped = delta.finish_reason == "stop" and not delta.call_is_cut
        return "tool_calls" if stopped and self._states[choice].has_calls else delta.finish_reason


def _reference(transcript: str) -> shapes.ChatAudio:
    return {"id": history.audio_id(transcript), "expires_at": _NEVER}
