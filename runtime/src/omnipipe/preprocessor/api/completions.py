"""`POST /v1/completions`: a prompt as text or token ids, with no template."""

from functools import cached_property
from typing import Annotated, ClassVar

from pydantic import Field

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.common import parsing, schema
from omnipipe.preprocessor.api.common.reply import Json, Reply
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob
from omnipipe.preprocessor.request import Request
from omnipipe.prompt.conversation import RawPrompt
from omnipipe.protocol.prompt import MAX_TOP_LOGPROBS


class CompletionRequest(schema.Body, schema.SamplingFields):
    ignored: ClassVar = frozenset({"user"})
    refused: ClassVar = {"best_of": (1,), "echo": (False,), "n": (1,), "suffix": ("",)}

    model: str = ""
    prompt: schema.OnePrompt
    max_tokens: schema.Length | None = None
    logprobs: Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)] | None = None
    stream: bool = False
    stream_options: schema.StreamOptions = schema.StreamOptions()
    return_token_ids: bool | None = None


def parse_completion(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    request = parsing.read(body, CompletionRequest)
    parsing.check_model(request.model or served.name, served)
    question = Request(
        messages=(),
        options=served.media.options,
        sampling=parsing.sampling(request, served, request.logprobs),
        max_tokens=request.max_tokens,
        stop=tuple(filter(None, request.stop)),
        raw_prompt=RawPrompt("prompt", request.prompt, has_media=False),
    )
    parsing.check_prompt(question, served)
    ids = parsing.given(request.return_token_ids, isinstance(request.prompt, list))
    usage = request.stream_options.include_usage
    return question, ReplyOptions(request.stream, usage, request.logprobs is not None, ids)


class CompletionReply(Reply):
    _characters = 0
    _has_sent_prompt = False

    def event(self, delta: Delta) -> Json | None:
        if delta.text or delta.finish_reason or self.style.logprobs or self.style.token_ids:
            return self._body(delta)
        return None

    def last_event(self) -> Json | None:
        if not self.style.include_usage:
            return None
        return {**self._head, "choices": [], "usage": self.usage()}

    def whole(self, answer: Delta) -> Json:
        return self._body(answer) | {"usage": self.usage()}

    @cached_property
    def _head(self) -> Json:
        own = {"id": f"cmpl-{self.id}", "object": "text_completion"}
        return {**own, "created": self.created, "model": self.model}

    def _body(self, delta: Delta) -> Json:
        choice: Json = {
            "index": 0,
            "text": delta.text,
            "logprobs": self._logprobs(delta.scores) if self.style.logprobs else None,
            "finish_reason": delta.finish_reason,
        }
        if self.style.token_ids:
            choice["token_ids"] = delta.token_ids
            if not self._has_sent_prompt:
                choice["prompt_token_ids"], self._has_sent_prompt = self.prompt_ids, True
        return {**self._head, "choices": [choice]}

    def _logprobs(self, scores: list[TokenLogprob]) -> Json:
        name = self._name
        return {
            "tokens": [name(score.token_id) for score in scores],
            "token_logprobs": [score.logprob for score in scores],
            "top_logprobs": [
                {name(token): value for token, value in (*top_logprobs, (chosen, logprob))}
                for chosen, logprob, top_logprobs in scores
            ],
            "text_offset": [self._offset(score.token_id) for score in scores],
        }

    def _name(self, token_id: int) -> str:
        """Names are keys here, so parts of characters are spelt as bytes, as OpenAI spells them."""
        content = self.vocabulary.bytes_of(token_id)
        try:
            return content.decode() or f"token_id:{token_id}"
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in content)

    def _offset(self, token_id: int) -> int:
        offset = self._characters
        if token_id not in self.vocabulary.control:
            self._characters += sum(b & 0xC0 != 0x80 for b in self.vocabulary.bytes_of(token_id))
        return offset
