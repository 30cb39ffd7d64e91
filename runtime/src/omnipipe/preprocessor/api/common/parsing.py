"""From a request's body to a Question. It runs in a worker when the body is large."""

import mmap
import uuid
from collections.abc import Iterable, Iterator
from typing import Literal, TypeVar

from blake3 import blake3
from msgspec import structs

from omnipipe.media.probes import Source
from omnipipe.preprocessor.admission.queue import Stored, scratch_failure
from omnipipe.preprocessor.api.chat import history
from omnipipe.preprocessor.api.chat.constraints import constraints_of
from omnipipe.preprocessor.api.common import schema
from omnipipe.preprocessor.api.common.schema import ChatRequest
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.validation import B, shortened, validate
from omnipipe.preprocessor.fetch.files import Origin
from omnipipe.preprocessor.fetch.sources import parse_source
from omnipipe.preprocessor.request import MediaRef, Request, RequestMessage
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.prompt import Kind, Sampling
from omnipipe.protocol.settings import MediaOptions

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


def parse_chat(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    request = read(body, ChatRequest)
    check_model(request.model or served.name, served)
    if request.top_logprobs and not request.logprobs:
        raise RequestError("it needs logprobs to be true", "invalid_value", param="top_logprobs")
    steered = constraints_of(request, served)
    free = sampling(request, served, request.top_logprobs if request.logprobs else None)
    question = Request(
        messages=_Messages(served, body).of(request),
        options=options(request, served),
        sampling=structs.replace(free, json_schema=steered.json_schema),
        max_tokens=request.max_completion_tokens or request.max_tokens,
        stop=tuple(filter(None, request.stop)),
        framing=steered.framing,
        wording=steered.wording,
        outputs=steered.outputs,
        strict_tools=steered.strict_tools,
    )
    check_prompt(question, served)
    usage, ids = request.stream_options.include_usage, request.return_token_ids
    return question, ReplyOptions(request.stream, usage, request.logprobs, ids, steered.sound)


def read(body: Source, model: type[B]) -> B:
    if isinstance(body, bytes):
        return validate(body, model)
    with body.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return validate(content, model)


def check_prompt(question: Request, served: ServedModel, place: str = "messages") -> None:
    raw_prompt = question.raw_prompt
    if raw_prompt and isinstance(raw_prompt.content, list):
        _check_ids(raw_prompt.content, served, raw_prompt.place)
    elif question.characters > served.context_length * _MAX_CHARACTERS_A_TOKEN:
        message = (
            f"the text has {question.characters} characters, far more than fit in the model's "
            f"context of {served.context_length} tokens"
        )
        place = raw_prompt.place if raw_prompt else place
        raise RequestError(message, "context_length_exceeded", param=place)
    elif question.parts > served.context_length:
        message = (
            f"the messages have {question.parts} parts, more than fit in the model's "
            f"context of {served.context_length} tokens"
        )
        raise RequestError(message, "context_length_exceeded", param=place)


def check_model(name: str, served: ServedModel) -> None:
    if name != served.name:
        message = f"{shortened(name)!r} is not served here; the model is {served.name!r}"
        raise RequestError(message, "model_not_found", 404, "model")


class Sources:
    """Counts and keeps a request's media. Those of a body that is a file are written beside it."""

    def __init__(self, served: ServedModel, body: Source) -> None:
        self._served = served
        self._folder = None if isinstance(body, bytes) else body.parent
        self._sources = 0

    def media_ref(
        self,
        place: str,
        kind: Kind,
        source: str | bytes,
        detail: Literal["auto", "low", "high"] = "auto",
    ) -> MediaRef:
        return MediaRef(place, kind, (self.origin(place, kind, source),), detail=detail)

    def origin(self, place: str, kind: Kind, source: str | bytes) -> Origin:
        served, limit = self._served, self._served.media.limits.max_media
        self._sources += 1
        try:
            if kind not in served.kinds:
                takes = ", ".join(["text", *sorted(served.kinds)])
                message = f"{served.name} does not take {kind}; it takes {takes}"
                raise RequestError(message, "unsupported_modality")
            if self._sources > limit:
                raise over_limit(f"this is medium {self._sources}", str(limit), "max_media")
            origin = parse_source(source) if isinstance(source, str) else source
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


class _Messages(Sources):
    def of(self, request: ChatRequest) -> tuple[RequestMessage, ...]:
        order = history.in_order(request.messages)
        messages = [self._message(request.messages[i], f"messages[{i}]") for i in order]
        if extra := tuple(self._top_level(request)):
            users = [index for index, message in enumerate(messages) if message.role == "user"]
            if not users:
                raise RequestError("there is no user message to go with this", param=extra[0].place)
            parts = messages[users[-1]].parts
            at = next((i for i, part in enumerate(parts) if isinstance(part, str)), len(parts))
            messages[users[-1]] = RequestMessage("user", parts[:at] + extra + parts[at:])
        return tuple(messages)

    def _message(self, message: schema.ChatMessage, place: str) -> RequestMessage:
        history.check_role(message, place)
        parts = [self._part(p, f"{place}.content[{i}]") for i, p in enumerate(message.content)]
        if message.audio and not any(parts):
            parts = [history.transcript_of(message.audio, place)]
        role = "system" if message.role == "developer" else message.role
        return RequestMessage(
            role, tuple(parts), message.reasoning_content, history.calls_of(message)
        )

    def _part(self, part: schema.Part, place: str) -> str | MediaRef:
        match part:
            case schema.TextPart():
                return part.text
            case schema.ImagePart():
                return self.media_ref(place, "image", part.image_url.url, part.image_url.detail)
            case schema.VideoPart():
                return self.media_ref(place, "video", part.video_url.url)
            case schema.AudioPart():
                return self.media_ref(place, "audio", part.audio_url.url)
            case schema.InlineAudioPart():
                return self.media_ref(place, "audio", part.input_audio.data)
            case schema.FramesPart():
                frames = enumerate(part.video)
                origins = (self.origin(f"{place}.video[{i}]", "video", f) for i, f in frames)
                return MediaRef(place, "video", tuple(origins), as_frames=True)

    def _top_level(self, request: ChatRequest) -> Iterator[MediaRef]:
        for name, kind in _TOP_LEVEL:
            sources = getattr(request, name)
            for index, source in enumerate([] if isinstance(sources, schema.Voice) else sources):
                yield self.media_ref(f"{name}[{index}]", kind, source)


def options(request: schema.MediaFields, served: ServedModel) -> MediaOptions:
    """An option's own name wins over vLLM's spelling, which may stand for two."""
    spelt = request.mm_processor_kwargs.model_dump(exclude_none=True)
    named = {name: value for key, value in spelt.items() for name in _VLLM_SPELLINGS[key]}
    own = request.model_dump(include=set(MediaOptions.model_fields), exclude_none=True)
    return MediaOptions.model_validate(named | own).over(served.media.options)


def sampling(
    request: schema.SamplingFields,
    served: ServedModel,
    top_logprobs: int | None,
    default: Sampling | None = None,
    within: str = "",
) -> Sampling:
    """`within` is where the request has these fields."""
    for name in ("logit_bias", "stop_token_ids"):
        _check_ids(getattr(request, name), served, within + name)
    default = default or served.sampling
    model_stops = () if request.ignore_eos else default.stop_token_ids
    only_the_likeliest = request.top_p == 0
    return Sampling(
        max_tokens=default.max_tokens,
        temperature=0 if only_the_likeliest else given(request.temperature, default.temperature),
        top_p=request.top_p or default.top_p,
        top_k=max(0, given(request.top_k, default.top_k)),
        min_p=given(request.min_p, default.min_p),
        repetition_penalty=request.repetition_penalty or default.repetition_penalty,
        frequency_penalty=request.frequency_penalty,
        presence_penalty=request.presence_penalty,
        logit_bias=request.logit_bias,
        seed=None if request.seed is None else request.seed % 2**63,
        stop_token_ids=(*model_stops, *request.stop_token_ids),
        top_logprobs=top_logprobs,
    )


def given(value: T | None, default: T) -> T:
    return default if value is None else value


def _check_ids(ids: Iterable[int], served: ServedModel, place: str) -> None:
    for token in ids:
        if not 0 <= token < served.vocab_size:
            message = f"token {token} is outside the vocabulary of {served.vocab_size}"
            raise RequestError(message, "invalid_value", param=place)
