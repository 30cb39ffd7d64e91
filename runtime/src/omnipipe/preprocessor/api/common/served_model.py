"""The model that requests are checked against, and a request's options for its reply."""

from dataclasses import dataclass, field, replace

from omnipipe.preprocessor.api.common.validation import shortened
from omnipipe.preprocessor.output.audio_formats import Format
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind, Sampling
from omnipipe.protocol.settings import MediaSettings


@dataclass(frozen=True)
class ServedModel:
    name: str
    kinds: frozenset[Kind]
    context_length: int
    vocab_size: int
    sampling: Sampling
    """The defaults."""
    media: MediaSettings
    capabilities: Capabilities = field(default_factory=Capabilities)
    takes_tools: bool = False
    adapters: tuple[str, ...] = ()
    adapter: str = ""
    """Equal to `name` if this is an adapter; empty for the base model."""

    def named(self, name: str, param: str = "model") -> "ServedModel":
        """This model, or the adapter of it that a request names. No name means this model."""
        if name in ("", self.name):
            return self
        if name in self.adapters:
            return replace(self, name=name, adapter=name)
        message = f"{shortened(name)!r} is not served here; the model is {self.name!r}"
        if self.adapters:
            message += ", and /v1/models lists its adapters"
        raise RequestError(message, "model_not_found", 404, param)


@dataclass(frozen=True)
class ReplyOptions:
    stream: bool = False
    include_usage: bool = False
    logprobs: bool = False
    token_ids: bool = False
    details: bool = False
    audio_format: Format | None = None
    id: str = ""
    """The client's own name for the reply."""
    token_texts: bool = False
    """Whether log-probabilities that come with ids have their tokens' text too."""
    prompt_logprobs: int | None = None
    """The number of alternatives for each of the prompt's tokens, if the thinker scores them."""
    prompt_logprobs_from: int = 0
    """The first of the prompt's tokens that the reply lists."""
    has_max_tokens: bool = False
    """Whether the client set the answer's maximum length."""
