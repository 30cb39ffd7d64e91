"""The prepared prompt: the one type that passes between the tiers."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

Kind = Literal["image", "video", "audio"]
KINDS: tuple[Kind, ...] = ("image", "video", "audio")

MAX_TOP_LOGPROBS = 20

Index = Annotated[int, Meta(ge=0, lt=2**31)]
Size = Annotated[int, Meta(ge=1, lt=2**31)]
Key = Annotated[bytes, Meta(min_length=32, max_length=32)]


class Span(Struct, frozen=True, array_like=True):
    """Prompt tokens `start` to `start + length` take a medium's embeddings from index `row` on.

    With cross-attention, a span is one frame, and `start` is its single placeholder.
    """

    start: Index
    length: Size
    row: Index


class Medium(Struct, frozen=True):
    """What one encoder encodes. A video with sound is two media whose spans interleave.

    Its data is C-ordered: uint8 RGB of (tiles or frames, height, width, 3), or for audio,
    little-endian float32 log-mel of (frames, bins).
    """

    key: Key
    kind: Kind
    shape: Annotated[tuple[Size, ...], Meta(min_length=2, max_length=4)]
    spans: Annotated[tuple[Span, ...], Meta(min_length=1)]
    arrangement: Annotated[tuple[Index, ...], Meta(max_length=16)] = ()
    """The layout of its tiles. The family's processor and encoders agree on the meaning."""

    @property
    def num_embeddings(self) -> int:
        return sum(span.length for span in self.spans)

    @property
    def dtype(self) -> str:
        return "<f4" if self.kind == "audio" else "u1"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * (4 if self.kind == "audio" else 1)


class Prompt(Struct, frozen=True):
    token_ids: Annotated[list[Index], Meta(min_length=1)]
    media: tuple[Medium, ...] = ()
    """In prompt order. A medium that is shown twice is listed twice, with one key."""
    positions: bytes | None = None
    """Little-endian float32 of (3, tokens) for M-RoPE; None when they are 0, 1, 2, …

    The first generated token is at the greatest position plus one.
    """
    cross_attention_positions: bytes | None = None
    """For a model that reads media by cross-attention: the positions of the media's embeddings,
    as little-endian float32 of (3, embeddings), in prompt order."""

    @property
    def num_embeddings(self) -> int:
        return sum(medium.num_embeddings for medium in self.media)

    @property
    def length(self) -> int:
        """The tokens that it takes of the context and of the KV cache."""
        return len(self.token_ids) + (
            0 if self.cross_attention_positions is None else self.num_embeddings
        )


class Regex(Struct, frozen=True, tag=True):
    """The whole answer matches the pattern."""

    pattern: str


class Choice(Struct, frozen=True, tag=True):
    """The answer is one of the options."""

    options: Annotated[tuple[str, ...], Meta(min_length=1)]


class Ebnf(Struct, frozen=True, tag=True):
    """The answer follows a grammar in GBNF (`root ::= …`) or in Lark (`start: …`)."""

    text: str


class CallBody(Struct, frozen=True, tag=True):
    """A tool call in a model's own syntax, where that is not JSON."""

    rules: str
    """Lark that has a rule named `body`."""
    schemas: tuple[str, ...] = ()
    """JSON Schemas, as JSON, which the rules name `json_0`, `json_1` and so on."""


class CallsOrJson(Struct, frozen=True, tag=True):
    """The answer is JSON that fits `schema`, or else tool calls. Schemas are JSON text."""

    schema: str
    call_schema: str | CallBody
    """What stands between `opening` and `closing` in each call."""
    opening: str
    closing: str
    separator: str | None = None
    """The text between two calls. None allows only one call."""


Grammar = Regex | Choice | Ebnf | CallBody | CallsOrJson


class Sampling(Struct, frozen=True):
    max_tokens: Index
    """0 is for a request that wants only `prompt_logprobs`."""
    temperature: Annotated[float, Meta(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    top_k: Index = 0
    """0 keeps every token."""
    min_p: Annotated[float, Meta(ge=0, le=1)] = 0.0
    frequency_penalty: Annotated[float, Meta(ge=-2, le=2)] = 0.0
    presence_penalty: Annotated[float, Meta(ge=-2, le=2)] = 0.0
    repetition_penalty: Annotated[float, Meta(gt=0, le=2)] = 1.0
    logit_bias: dict[Index, Annotated[float, Meta(ge=-100, le=100)]] = {}
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    stop_token_ids: tuple[Index, ...] = ()
    """The only tokens that end the answer; an engine adds none of its own."""
    top_logprobs: Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)] | None = None
    """None asks for no log-probabilities, and 0 for those of the chosen tokens alone."""
    json_schema: str | None = None
    """A JSON Schema, as JSON, that the answer must satisfy."""
    grammar: Grammar | None = None
    """Another constraint on the answer, in place of `json_schema`."""
    min_tokens: Index = 0
    """No stop token is chosen before this many tokens, unless a constraint allows nothing else."""
    prompt_logprobs: Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)] | None = None
    """As `top_logprobs`, for the prompt's own tokens."""
    prompt_logprobs_start: Size = 1
    """The first token that is scored. Only the tokens before it can come from the prefix cache."""


Mark = Annotated[str, Meta(min_length=1, max_length=64)]


class Unspoken(Struct, frozen=True):
    """A kind of part of an answer that is not read aloud, such as a tool call, and its marks."""

    opening: Mark
    closing: Mark
    ends_answer: bool = False
    """Whether the thinker stops writing after the first such part."""


class Speech(Struct, frozen=True):
    """How the talker speaks an answer. It shares the text's seed."""

    voice: str
    """In lower case."""
    max_frames: Size = 4096
    temperature: Annotated[float, Meta(ge=0, le=2)] = 0.9
    """0 is greedy, in every codebook."""
    unspoken: Annotated[tuple[Unspoken, ...], Meta(max_length=8)] = ()


class Outputs(Struct, frozen=True):
    """What a request wants besides tokens. Each flag is a key of the reply's `Arrays`."""

    audio: bool = False
    codec_frames: bool = False
    hidden_states: bool = False
    speech: Speech | None = None
    """Needed for audio and for codec frames."""
