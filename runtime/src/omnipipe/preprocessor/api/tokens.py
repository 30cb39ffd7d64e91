"""`POST /tokenize` and `POST /detokenize`. They end with the plan, so they need no thinker."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, NotRequired, TypedDict

from msgspec import Meta
from pydantic import Field

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat.parsing import from_chat
from omnipipe.preprocessor.api.chat.schema import ChatMessage, ChatRequest
from omnipipe.preprocessor.api.common import parsing, schema
from omnipipe.preprocessor.api.common.reply import Reply
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.validation import unsupported
from omnipipe.preprocessor.request import Request
from omnipipe.prompt.conversation import RawPrompt
from omnipipe.protocol.errors import RequestError

_CHAT_MEDIA = ("images", "videos", "video", "audios", "audio", "tools")


class TokenizeRequest(ChatRequest):
    """A prompt, or a chat completion's body. Its maximum length bears on the size of its media."""

    prompt: str | None = None
    messages: schema.Items[ChatMessage] = Field([])
    add_special_tokens: bool = Field(True, description="Whether a `prompt` gets BOS before it.")
    return_token_strs: bool = False


class DetokenizeRequest(schema.Body, schema.PeerFields):
    ignored: ClassVar = frozenset({"spaces_between_special_tokens"})

    model: str = ""
    tokens: schema.Items[schema.TokenId]
    skip_special_tokens: bool = False


class Tokenized(TypedDict):
    count: Annotated[int, Meta(description="What the prompt takes of the context.")]
    max_model_len: int
    tokens: list[int]
    token_strs: NotRequired[list[str]]


class Detokenized(TypedDict):
    prompt: Annotated[str, Meta(description="vLLM's name for the text.")]
    text: Annotated[str, Meta(description="SGLang's name for it.")]


@dataclass(frozen=True)
class TokenOptions(ReplyOptions):
    without_bos: str | None = None
    """The prompt, if the BOS that a tokenizer adds to it is to be left out."""
    control_tokens: bool = True


def parse_tokenize(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    fields = parsing.read(body, TokenizeRequest)
    if (fields.prompt is None) != bool(fields.messages):
        raise RequestError("give either prompt or messages", "invalid_value")
    options = TokenOptions(token_texts=fields.return_token_strs)
    if fields.prompt is None:
        return replace(from_chat(fields, served, body)[0], n=0), options
    if name := next((name for name in _CHAT_MEDIA if getattr(fields, name)), None):
        raise unsupported(name, "it needs messages in place of prompt")
    request = _only_planned(RawPrompt("prompt", fields.prompt, False), fields.model, served)
    return request, replace(
        options, without_bos=None if fields.add_special_tokens else fields.prompt
    )


def parse_detokenize(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    fields = parsing.read(body, DetokenizeRequest)
    request = _only_planned(RawPrompt("tokens", fields.tokens, False), fields.model, served)
    return request, TokenOptions(control_tokens=not fields.skip_special_tokens)


def _only_planned(prompt: RawPrompt, model: str, served: ServedModel) -> Request:
    request = Request((), served.media.options, served.sampling, 0, (), raw_prompts=(prompt,), n=0)
    request = replace(request, adapter=served.named(model).adapter)
    parsing.check_prompt(request, served)
    return request


class TokenizeReply(Reply):
    options: TokenOptions

    def whole(self) -> Tokenized:
        prompt, added = self.plans[0].prompt, 0
        if (text := self.options.without_bos) is not None:
            bos = self.vocabulary.bos
            added = 0 if text.startswith(self.vocabulary.text_of(bos)) else len(bos)
        ids, limit = prompt.token_ids[added:], self.served.context_length
        body = Tokenized(count=prompt.length - added, max_model_len=limit, tokens=ids)
        if self.options.token_texts:
            body["token_strs"] = [self.vocabulary.spelling_of(token) for token in ids]
        return body


class DetokenizeReply(Reply):
    options: TokenOptions

    def whole(self) -> Detokenized:
        text = self.vocabulary.text_of(self.plans[0].prompt.token_ids, self.options.control_tokens)
        return {"prompt": text, "text": text}
