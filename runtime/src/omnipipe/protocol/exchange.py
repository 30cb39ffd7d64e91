"""The messages of one request's connection from a preprocessor to a thinker.

    preprocessor                          thinker
    Offer                        ──▶
                                 ◀──      Busy | Failed | NotCached | Accepted(missing keys)
    Data … (for missing keys)    ──▶
                                 ◀──      Need …
                                 ◀──      Started, Tokens and Arrays …, End | Failed

Once it has accepted, the thinker also sends Alive, if the offer asks for that.
Closing the connection cancels the request and frees all that it holds.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from omnipipe.protocol.prompt import Index, Key, Outputs, Prompt, Sampling

MOST_GAPS = 17
"""Each worker that decodes a part of a video leaves a gap, and the parts not begun leave one."""


class WireMessage(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Offer(WireMessage, frozen=True):
    request_id: str
    fingerprint: str
    token: str
    prompt: Prompt
    sampling: Sampling
    traceparent: str = ""
    outputs: Outputs = Outputs()
    sendable: tuple[Key, ...] | None = None
    """The media that a worker is ready to decode and send at once. None stands for all."""
    ticket: bytes = b""
    """The same in each offer of one request, and in no other request's."""
    waited_seconds: float = 0.0
    """How long ago a thinker first told this request that it is busy."""
    alive_seconds: float = 0.0
    """How often the thinker is to send Alive; 0 for never."""
    adapter: str = ""
    """The name of the adapter that is to answer; empty for the base model."""


class Hello(WireMessage, frozen=True):
    """In place of an offer. A thinker replies Alive if it would take this preprocessor's work."""

    fingerprint: str
    token: str


class Data(WireMessage, frozen=True):
    """Bytes of a medium. Each comes once, in any order that leaves at most MOST_GAPS gaps."""

    key: Key
    offset: Annotated[int, Meta(ge=0)]
    chunk: memoryview


class Busy(WireMessage, frozen=True):
    """Not now: the thinker is full, starting or draining. Try another, or later."""

    reason: str
    weight: float = 0.0
    """What this request would add to a thinker's load; 0 when the thinker cannot tell."""
    others_fit: bool = False
    """It is this request's own needs that cannot be met, so those behind it should be offered."""
    keeps_room: bool = False
    """The thinker keeps the room that comes free for this request, if it is offered again soon."""


class NotCached(WireMessage, frozen=True):
    """The thinker lacks these media, and not all are sendable. It holds nothing for the request."""

    keys: Annotated[tuple[Key, ...], Meta(min_length=1)]


class Alive(WireMessage, frozen=True):
    """The thinker still runs. It tells a slow answer from a thinker that has frozen."""

    refused_adapters: tuple[str, ...] = ()
    """This and `voices` come only in the reply to a Hello."""
    voices: tuple[str, ...] | None = None
    """Empty if it has no talker."""


class Accepted(WireMessage, frozen=True):
    missing: tuple[Key, ...] = ()
    """The media to send. The rest are held already, or on their way from another request."""


class Need(WireMessage, frozen=True):
    """The request that was sending this medium has gone: send it after all, from its start."""

    key: Key


class Started(WireMessage, frozen=True):
    """Comes just before the first tokens."""

    cached_tokens: Index = 0
    transfer_seconds: float = 0.0
    """From acceptance until the last byte of data arrived."""
    encoder_seconds: float = 0.0
    """From then until all embeddings were ready."""
    prefill_seconds: float = 0.0
    """From then until the first token."""


class Tokens(WireMessage, frozen=True):
    """Generated tokens, the stop token included.

    Log-probabilities are the model's own, before temperature, penalties and bias.
    """

    ids: list[Index]
    logprobs: list[float] | None = None
    top: list[list[tuple[Index, float]]] | None = None


class PromptLogprobs(WireMessage, frozen=True):
    """Log-probabilities of the next prompt tokens, from `prompt_logprobs_start` on.

    They come after Started and before any Tokens. A medium's placeholder has None, and no top.
    """

    logprobs: list[float | None]
    top: list[list[tuple[Index, float]]]


class Array(Struct, frozen=True):
    """C-ordered and little-endian."""

    dtype: Literal["float32", "int32"]
    shape: Annotated[tuple[Index, ...], Meta(max_length=4)]
    data: bytes


class Arrays(WireMessage, frozen=True):
    """The next chunk of an answer's other outputs, by key. None comes before the first tokens.

    `audio` is float32 of (samples,) and its first chunk brings the number `sample_rate`;
    `codec_frames` is int32 of (frames, codebooks); `hidden_states` is float32 of (tokens, width).
    """

    values: dict[str, Array | int]


class End(WireMessage, frozen=True):
    """Comes after all outputs, so with speech it can be long after the last token."""

    reason: Literal["stop", "length"]


class Failed(WireMessage, frozen=True):
    code: Literal[
        "unauthorized", "fingerprint_mismatch", "adapter_refused", "invalid_prompt", "engine_error"
    ]
    message: str


ToThinker = Offer | Hello | Data
Event = Started | PromptLogprobs | Tokens | Arrays | End | Failed
ToPreprocessor = Busy | NotCached | Accepted | Alive | Need | Event
