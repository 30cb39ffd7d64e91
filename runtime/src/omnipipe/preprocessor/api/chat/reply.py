"""An answer's pieces as a chat completion, whole or streamed."""

from functools import cached_property

from omnipipe.preprocessor.api.chat import history
from omnipipe.preprocessor.api.common.reply import Json, Reply, outputs_of
from omnipipe.preprocessor.api.http.connection import Blob
from omnipipe.preprocessor.output import audio_formats
from omnipipe.preprocessor.output.delta import Delta, ToolCallDelta, by_call

_NEVER = 2**31 - 1
"""An audio id holds its own transcript, so it does not expire."""
_WHOLE_BASE64_BYTES = 6
"""Samples that fill base64's groups, so that chunks may be joined before or after decoding."""


class ChatReply(Reply):
    recalled = ("text",)

    _has_calls = False
    _has_sent_rate = False
    _unsent_sound = b""

    def first_event(self) -> Json:
        choice = self._choice(Delta(), "delta", {"role": "assistant", "content": ""})
        return {**self._head, "choices": [choice], **self._prompt()}

    def event(self, delta: Delta) -> Json | None:
        said = self._said(delta)
        if self.style.sound and (audio := self._next_sound(delta)):
            said["audio"] = audio
        choice = self._choice(delta, "delta", said)
        has_tokens = delta.token_ids and (self.style.logprobs or self.style.token_ids)
        if said or delta.finish_reason or has_tokens or "outputs" in choice:
            return {**self._head, "choices": [choice]}
        return None

    def last_event(self) -> Json | None:
        if not self.style.include_usage:
            return None
        return {**self._head, "choices": [], "usage": self.usage()}

    def whole(self, answer: Delta) -> Json:
        message: Json = {"role": "assistant", "content": None if answer.calls else ""}
        message |= self._said(answer)
        if self.style.sound:
            samples, rate = answer.outputs["audio"], answer.outputs["sample_rate"]
            content = Blob(memoryview(audio_formats.encode(samples, rate, self.style.sound)))
            spoken = {"data": content, "sample_rate": rate, "transcript": answer.text}
            message["audio"] = spoken | _reference(answer.text)
        choice = self._choice(answer, "message", message)
        return {**self._head, "choices": [choice], "usage": self.usage(), **self._prompt()}

    @cached_property
    def _head(self) -> Json:
        return {
            "id": f"chatcmpl-{self.id}",
            "object": "chat.completion.chunk" if self.style.stream else "chat.completion",
            "created": self.created,
            "model": self.model,
        }

    def _said(self, delta: Delta) -> Json:
        said: Json = {"content": delta.text} if delta.text else {}
        if delta.reasoning:
            said["reasoning_content"] = delta.reasoning
        if delta.calls:
            self._has_calls = True
            said["tool_calls"] = [self._call(part) for part in by_call(delta.calls)]
        return said

    def _call(self, part: ToolCallDelta) -> Json:
        call: Json = {"index": part.number} if self.style.stream else {}
        if not part.name:
            return call | {"function": {"arguments": part.arguments}}
        function = {"name": part.name, "arguments": part.arguments}
        own = f"call_{self.id[:24]}{part.number}"
        return call | {"id": own, "type": "function", "function": function}

    def _next_sound(self, delta: Delta) -> Json:
        audio: Json = {"transcript": delta.text} if delta.text else {}
        content = self._unsent_sound
        if (samples := delta.outputs.get("audio")) is not None:
            content += audio_formats.pcm16(samples)
        ready = len(content) - (0 if delta.finish_reason else len(content) % _WHOLE_BASE64_BYTES)
        self._unsent_sound = content[ready:]
        if ready:
            audio["data"] = content[:ready]
        # Once only: the openai client's streams add up the numbers of their deltas.
        if "sample_rate" in delta.outputs and not self._has_sent_rate:
            audio["sample_rate"], self._has_sent_rate = delta.outputs["sample_rate"], True
        return audio | _reference(self.so_far().text) if delta.finish_reason else audio

    def _choice(self, delta: Delta, field: str, message: Json) -> Json:
        logprobs = [self.vocabulary.logprob(*score) for score in delta.scores]
        called = self._has_calls and delta.finish_reason == "stop" and not delta.call_is_cut
        choice: Json = {
            "index": 0,
            field: message,
            "logprobs": {"content": logprobs} if logprobs else None,
            "finish_reason": "tool_calls" if called else delta.finish_reason,
        }
        if self.style.token_ids:
            choice["token_ids"] = delta.token_ids
        return choice | outputs_of(delta) if delta.outputs else choice

    def _prompt(self) -> Json:
        return {"prompt_token_ids": self.prompt_ids} if self.style.token_ids else {}


def _reference(transcript: str) -> Json:
    return {"id": history.audio_id(transcript), "expires_at": _NEVER}
