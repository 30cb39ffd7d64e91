"""From a request's body to a Question. It runs in a worker when the body is large."""

import mmap
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from blake3 import blake3

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api import schema
from omnipipe.preprocessor.api.schema import ChatRequest
from omnipipe.preprocessor.api.validation import shortened, unsupported, validate
from omnipipe.preprocessor.fetch.files import Origin
from omnipipe.preprocessor.fetch.sources import parse_source
from omnipipe.preprocessor.question import Mention, Message, Question
from omnipipe.preprocessor.queue import Stored, scratch_failure
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.prompt import Kind, Sampling
from omnipipe.protocol.settings import MediaOptions, MediaSettings

T = TypeVar("T")

_MAX_CHARACTERS_A_TOKEN = 32
"""Far above any prose or code; longer text is refused without the cost of tokenising it."""

_TOP_LEVEL: tuple[tuple[str, Kind], ...] = (
    ("images", "image"),
    ("videos", "video"),
    ("video", "video"),
    ("audios", "audio"),
    ("audio", "audio"),
)
_VLLM_SPELLINGS = {
    "min_pixels": ("image_min_pixels", "video_min_pixels"),
    "max_pixels": ("image_max_pixels", "video_max_pixels"),
    "total_pixels": ("video_total_pixels",),
    "fps": ("video_fps",),
    "max_frames": ("video_max_frames",),
    "use_audio_in_video": ("use_audio_in_video",),
    "seconds_per_chunk": ("video_seconds_per_chunk",),
    "position_id_per_seconds": ("video_position_id_per_seconds",),
    "sampling_rate": ("audio_target_sr",),
}


@dataclass(frozen=True)
class Served:
    """What a request is read against."""

    name: str
    kinds: frozenset[Kind]
    context_length: int
    vocab_size: int
    sampling: Sampling
    """The defaults."""
    media: MediaSettings


@dataclass(frozen=True)
class Style:
    """The shape that the reply takes."""

    stream: bool = False
    include_usage: bool = False
    logprobs: bool = False
    token_ids: bool = False


def parse_chat(body: Source, served: Served) -> tuple[Question, Style]:
    """Media inside a body that is a file are written beside it."""
    if isinstance(body, bytes):
        request, folder = validate(body), None
    else:
        with body.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            request, folder = validate(content), body.parent
    check_model(request.model or served.name, served)
    question = Question(
        messages=_Messages(served, folder).of(request),
        options=_options(request).over(served.media.options),
        sampling=_sampling(request, served),
        max_tokens=request.max_completion_tokens or request.max_tokens,
        stop=tuple(filter(None, request.stop)),
    )
    if question.characters > served.context_length * _MAX_CHARACTERS_A_TOKEN:
        message = (
            f"the text has {question.characters} characters, far more than fit in the model's "
            f"context of {served.context_length} tokens"
        )
        raise RequestError(message, "context_length_exceeded", param="messages")
    usage = request.stream_options.include_usage
    return question, Style(request.stream, usage, request.logprobs, request.return_token_ids)


def check_model(name: str, served: Served) -> None:
    if name != served.name:
        message = f"{shortened(name)!r} is not served here; the model is {served.name!r}"
        raise RequestError(message, "model_not_found", 404, "model")


class _Messages:
    def __init__(self, served: Served, folder: Path | None) -> None:
        self._served = served
        self._folder = folder
        self._sources = 0

    def of(self, request: ChatRequest) -> tuple[Message, ...]:
        messages = [self._message(m, f"messages[{i}]") for i, m in enumerate(request.messages)]
        if extra := tuple(self._top_level(request)):
            users = [index for index, message in enumerate(messages) if message.role == "user"]
            if not users:
                raise RequestError("there is no user message to go with this", param=extra[0].place)
            parts = messages[users[-1]].parts
            at = next((i for i, part in enumerate(parts) if isinstance(part, str)), len(parts))
            messages[users[-1]] = Message("user", parts[:at] + extra + parts[at:])
        return tuple(messages)

    def _message(self, message: schema.ChatMessage, place: str) -> Message:
        if message.tool_calls:
            raise unsupported(f"{place}.tool_calls", "tool calls are not supported")
        parts = (self._part(p, f"{place}.content[{i}]") for i, p in enumerate(message.content))
        return Message("system" if message.role == "developer" else message.role, tuple(parts))

    def _part(self, part: schema.Part, place: str) -> str | Mention:
        match part:
            case schema.TextPart():
                return part.text
            case schema.ImagePart():
                return self._mention(place, "image", part.image_url.url, part.image_url.detail)
            case schema.VideoPart():
                return self._mention(place, "video", part.video_url.url)
            case schema.AudioPart():
                return self._mention(place, "audio", part.audio_url.url)
            case schema.InlineAudioPart():
                return self._mention(place, "audio", part.input_audio.data)
            case schema.FramesPart():
                frames = enumerate(part.video)
                origins = (self._origin(f"{place}.video[{i}]", "video", f) for i, f in frames)
                return Mention(place, "video", tuple(origins), as_frames=True)

    def _top_level(self, request: ChatRequest) -> Iterator[Mention]:
        for name, kind in _TOP_LEVEL:
            for index, source in enumerate(getattr(request, name)):
                yield self._mention(f"{name}[{index}]", kind, source)

    def _mention(
        self, place: str, kind: Kind, source: str, detail: Literal["auto", "low", "high"] = "auto"
    ) -> Mention:
        return Mention(place, kind, (self._origin(place, kind, source),), detail=detail)

    def _origin(self, place: str, kind: Kind, source: str) -> Origin:
        served, limit = self._served, self._served.media.limits.max_media
        self._sources += 1
        try:
            if kind not in served.kinds:
                takes = ", ".join(["text", *sorted(served.kinds)])
                message = f"{served.name} does not take {kind}; it takes {takes}"
                raise RequestError(message, "unsupported_modality")
            if self._sources > limit:
                raise over_limit(f"this is medium {self._sources}", str(limit), "max_media")
            origin = parse_source(source)
            return self._store(origin) if isinstance(origin, bytes) else origin
        except RequestError as error:
            raise error.at(place) from None

    def _store(self, content: bytes) -> Stored:
        digest = blake3(content).digest()
        if self._folder is None:
            return Stored(content, digest, len(content))
        file = self._folder / uuid.uuid4().hex
        try:
            file.write_bytes(content)
        except OSError as error:
            raise scratch_failure(error) from error
        return Stored(file, digest, len(content))


def _options(request: ChatRequest) -> MediaOptions:
    """An option's own name wins over vLLM's spelling, which may stand for two."""
    spelt = request.mm_processor_kwargs.model_dump(exclude_none=True)
    options = {name: value for key, value in spelt.items() for name in _VLLM_SPELLINGS[key]}
    own = request.model_dump(include=set(MediaOptions.model_fields), exclude_none=True)
    return MediaOptions.model_validate(options | own)


def _sampling(request: ChatRequest, served: Served) -> Sampling:
    for name in ("logit_bias", "stop_token_ids"):
        if (token := max(getattr(request, name), default=0)) >= served.vocab_size:
            message = f"token {token} is outside the vocabulary of {served.vocab_size}"
            raise RequestError(message, "invalid_value", param=name)
    if request.top_logprobs and not request.logprobs:
        raise RequestError("it needs logprobs to be true", "invalid_value", param="top_logprobs")
    default = served.sampling
    model_stops = () if request.ignore_eos else default.stop_token_ids
    only_the_likeliest = request.top_p == 0
    return Sampling(
        max_tokens=default.max_tokens,
        temperature=0 if only_the_likeliest else _given(request.temperature, default.temperature),
        top_p=request.top_p or default.top_p,
        top_k=max(0, _given(request.top_k, default.top_k)),
        min_p=_given(request.min_p, default.min_p),
        repetition_penalty=request.repetition_penalty or default.repetition_penalty,
        frequency_penalty=request.frequency_penalty,
        presence_penalty=request.presence_penalty,
        logit_bias=request.logit_bias,
        seed=None if request.seed is None else request.seed % 2**63,
        stop_token_ids=(*model_stops, *request.stop_token_ids),
        top_logprobs=request.top_logprobs if request.logprobs else None,
    )


def _given(value: T | None, default: T) -> T:
    return default if value is None else value
