"""`POST /v1/completions`: prompts as text or token ids, with no template."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NotRequired, TypedDict

from msgspec.structs import replace

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.common import parsing, schema, shapes, structured
from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob
from omnipipe.preprocessor.request import Request


class CompletionRequest(
    schema.Body, schema.PeerFields, schema.SamplingFields, structured.ConstraintFields
):
    refused: ClassVar = {"add_special_tokens": (True,), "prompt_embeds": (), "suffix": ("",)}

    model: str = ""
    prompt: schema.Prompts
    max_tokens: schema.MaxTokens | None = None
    echo: bool = False
    logprobs: schema.TopLogprobs | None = None
    prompt_logprobs: schema.TopLogprobs | None = None
    stream: bool = False
    stream_options: schema.StreamOptions = schema.StreamOptions()
    return_token_ids: bool | None = None


@dataclass(frozen=True)
class CompletionOptions(ReplyOptions):
    echo: tuple[schema.PromptContent, ...] = ()
    """The prompts, if the reply is to repeat them."""
    echoed_top: int = 0
    ranked_top: int | None = None
    """The alternatives that `logprobs` and `prompt_logprobs` ask for at each prompt token."""
    control_tokens: bool = False


def parse_completion(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    fields = parsing.read(body, CompletionRequest)
    served = served.named(fields.model)
    tops = (fields.prompt_logprobs, fields.logprobs if fields.echo else None)
    prompt_top = max((top for top in tops if top is not None), default=None)
    sampling = replace(
        parsing.sampling(fields, served, fields.logprobs), prompt_logprobs=prompt_top
    )
    asked = structured.constraint_of(fields)
    request = Request(
        adapter=served.adapter,
        messages=(),
        options=served.media.options,
        sampling=parsing.constrained(sampling, asked.rule if asked else None),
        max_tokens=fields.max_tokens,
        stop=tuple(filter(None, fields.stop)),
        raw_prompts=parsing.raw_prompts("prompt", fields.prompt, has_media=False),
        n=fields.n,
        detokenizer=parsing.detokenizer_options(fields),
    )
    parsing.check_prompt(request, served, "prompt")
    parsing.check_lengths(
        request, "max_tokens", "min_tokens", fields.echo or prompt_top is not None
    )
    return request, CompletionOptions(
        stream=fields.stream,
        include_usage=fields.stream_options.include_usage,
        logprobs=fields.logprobs is not None,
        token_ids=parsing.given(fields.return_token_ids, isinstance(fields.prompt[0], list)),
        prompt_logprobs=prompt_top,
        echo=tuple(fields.prompt) if fields.echo else (),
        echoed_top=fields.logprobs or 0,
        ranked_top=fields.prompt_logprobs,
        control_tokens=not fields.skip_special_tokens,
    )


class CompletionLogprobs(TypedDict):
    """With `echo`, they begin with the prompt's. Its first token has null."""

    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class CompletionChoice(TypedDict):
    index: int
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: shapes.FinishReason | None
    token_ids: NotRequired[list[int]]
    prompt_token_ids: NotRequired[list[int]]
    prompt_logprobs: NotRequired[shapes.RankedLogprobs]


class Completion(shapes.Head):
    object: Literal["text_completion"]
    choices: list[CompletionChoice]
    usage: NotRequired[shapes.Usage]


class CompletionReply(Reply):
    options: CompletionOptions

    def first_events(self, choice: ReplyChoice) -> Iterator[Completion]:
        if self.options.echo or self.options.ranked_top is not None:
            yield self._body([self._choice(choice, Delta())])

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
        return {
            "id": f"cmpl-{self.id}",
            "created": self.created,
            "model": self.served.name,
            "object": "text_completion",
            "choices": choices,
        }

    @cached_property
    def _characters(self) -> dict[ReplyChoice, int]:
        """How much of each choice's text has been shaped. A choice is absent until it has any."""
        return {}

    def _choice(self, choice: ReplyChoice, delta: Delta) -> CompletionChoice:
        logprobs = CompletionLogprobs(tokens=[], token_logprobs=[], top_logprobs=[], text_offset=[])
        shaped: CompletionChoice = {
            "index": choice.index,
            "text": delta.text,
            "logprobs": logprobs if self.options.logprobs else None,
            "finish_reason": delta.finish_reason,
        }
        if self.options.token_ids:
            shaped["token_ids"] = delta.token_ids
        if choice not in self._characters:
            self._add_prompt(choice, shaped)
        for score in delta.scores:
            self._add_token(logprobs, score.token_id, score, self._characters[choice])
            if self.options.control_tokens or score.token_id not in self.vocabulary.control:
                self._characters[choice] += _length(self.vocabulary.bytes_of(score.token_id))
        return shaped

    def _add_prompt(self, choice: ReplyChoice, shaped: CompletionChoice) -> None:
        ids, text = choice.plan.prompt.token_ids, ""
        if self.options.token_ids:
            shaped["prompt_token_ids"] = ids
        if (top := self.options.ranked_top) is not None:
            shaped["prompt_logprobs"] = self.ranked_logprobs(choice, top)
        if self.options.echo:
            given = self.options.echo[choice.index // self.n]
            text = given if isinstance(given, str) else self.vocabulary.text_of(given)
            shaped["text"] = text + shaped["text"]
            if (logprobs := shaped["logprobs"]) is not None:
                offsets = self._offsets(ids, text)
                for token, score, offset in zip(ids, choice.prompt_logprobs, offsets, strict=True):
                    self._add_token(logprobs, token, score, offset, self.options.echoed_top)
        self._characters[choice] = len(text)

    def _add_token(
        self,
        logprobs: CompletionLogprobs,
        token: int,
        score: TokenLogprob | None,
        offset: int,
        top: int | None = None,
    ) -> None:
        pairs = (*score.top_logprobs[:top], (token, score.logprob)) if score else ()
        logprobs["tokens"].append(self._name(token))
        logprobs["token_logprobs"].append(score.logprob if score else None)
        logprobs["top_logprobs"].append({self._name(t): value for t, value in pairs} or None)
        logprobs["text_offset"].append(offset)

    def _offsets(self, token_ids: Iterable[int], text: str) -> Iterator[int]:
        """A tokenizer may put BOS or a space before a text, and those take no room in it."""
        content, at, characters = text.encode(), 0, 0
        for token in token_ids:
            yield min(characters, len(text))
            own = self.vocabulary.bytes_of(token)
            if not content.startswith(own, at):
                own = b"" if token in self.vocabulary.control else own.removeprefix(b" ")
            at, characters = at + len(own), characters + _length(own)

    def _name(self, token_id: int) -> str:
        """Names are keys here, so parts of characters are spelt as bytes, as OpenAI spells them."""
        content = self.vocabulary.bytes_of(token_id)
        try:
            return content.decode() or f"token_id:{token_id}"
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in content)


def _length(utf8: bytes) -> int:
    """The characters that begin in these bytes."""
    return sum(byte & 0xC0 != 0x80 for byte in utf8)
