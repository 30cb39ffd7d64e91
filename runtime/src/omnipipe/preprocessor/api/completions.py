"""`POST /v1/completions`: a prompt as text or token ids, with no template."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, NotRequired, TypedDict

from pydantic import Field

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.common import parsing, schema, shapes
from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice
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
    fields = parsing.read(body, CompletionRequest)
    parsing.check_model(fields.model or served.name, served)
    request = Request(
        messages=(),
        options=served.media.options,
        sampling=parsing.sampling(fields, served, fields.logprobs),
        max_tokens=fields.max_tokens,
        stop=tuple(filter(None, fields.stop)),
        raw_prompt=RawPrompt("prompt", fields.prompt, has_media=False),
    )
    parsing.check_prompt(request, served)
    ids = parsing.given(fields.return_token_ids, isinstance(fields.prompt, list))
    usage = fields.stream_options.include_usage
    return request, ReplyOptions(fields.stream, usage, fields.logprobs is not None, ids)


class CompletionLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class CompletionChoice(TypedDict):
    index: int
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: shapes.FinishReason | None
    token_ids: NotRequired[list[int]]
    prompt_token_ids: NotRequired[list[int]]


class Completion(shapes.Head):
    object: Literal["text_completion"]
    choices: list[CompletionChoice]
    usage: NotRequired[shapes.Usage]


class CompletionReply(Reply):
    _characters = 0
    _has_sent_prompt = False

    def events(self, choice: ReplyChoice, delta: Delta) -> Iterator[Completion]:
        if delta.text or delta.finish_reason or self.options.logprobs or self.options.token_ids:
            yield self._body([self._choice(choice, delta)])

    def last_events(self) -> Iterator[Completion]:
        if self.options.include_usage:
            yield {**self._body([]), "usage": self.usage()}

    def whole(self) -> Completion:
        choices = [self._choice(choice, choice.so_far()) for choice in self.choices]
        return {**self._body(choices), "usage": self.usage()}

    def _body(self, choices: list[CompletionChoice]) -> Completion:
        return {**self.head("cmpl-"), "object": "text_completion", "choices": choices}

    def _choice(self, choice: ReplyChoice, delta: Delta) -> CompletionChoice:
        shaped: CompletionChoice = {
            "index": choice.index,
            "text": delta.text,
            "logprobs": self._logprobs(delta.scores) if self.options.logprobs else None,
            "finish_reason": delta.finish_reason,
        }
        if self.options.token_ids:
            shaped["token_ids"] = delta.token_ids
            if not self._has_sent_prompt:
                shaped["prompt_token_ids"] = choice.plan.prompt.token_ids
                self._has_sent_prompt = True
        return shaped

    def _logprobs(self, scores: list[TokenLogprob]) -> CompletionLogprobs:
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
