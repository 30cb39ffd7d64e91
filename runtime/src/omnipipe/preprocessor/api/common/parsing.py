"""The steps from a body to a Request that routes share. A large body is parsed in a worker."""

import mmap
import uuid
from collections.abc import Iterable
from typing import Literal, TypeVar

from blake3 import blake3
from msgspec import structs

from omnipipe.media.probes import Source
from omnipipe.preprocessor.admission.queue import Stored, scratch_failure
from omnipipe.preprocessor.api.common import schema
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.common.validation import B, shortened, validate
from omnipipe.preprocessor.fetch.files import Origin
from omnipipe.preprocessor.fetch.sources import parse_source
from omnipipe.preprocessor.request import MediaRef, Request
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.prompt import Grammar, Kind, Sampling
from omnipipe.protocol.settings import MediaOptions

T = TypeVar("T")

_MAX_CHARACTERS_PER_TOKEN = 32
"""Far above any prose or code; longer text is refused without the cost of tokenising it."""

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


def read(body: Source, model: type[B]) -> B:
    if isinstance(body, bytes):
        return validate(body, model)
    with body.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return validate(content, model)


def check_prompt(request: Request, served: ServedModel, place: str = "messages") -> None:
    raw_prompt = request.raw_prompt
    if raw_prompt and isinstance(raw_prompt.content, list):
        _check_ids(raw_prompt.content, served, raw_prompt.place)
    elif request.characters > served.context_length * _MAX_CHARACTERS_PER_TOKEN:
        message = (
            f"the text has {request.characters} characters, far more than fit in the model's "
            f"context of {served.context_length} tokens"
        )
        place = raw_prompt.place if raw_prompt else place
        raise RequestError(message, "context_length_exceeded", param=place)
    elif request.parts > served.context_length:
        message = (
            f"the messages have {request.parts} parts, more than fit in the model's "
            f"context of {served.context_length} tokens"
        )
        raise RequestError(message, "context_length_exceeded", param=place)


def check_model(name: str, served: ServedModel) -> None:
    if name != served.name:
        message = f"{shortened(name)!r} is not served here; the model is {served.name!r}"
        raise RequestError(message, "model_not_found", 404, "model")


class Sources:
    """Counts a request's media and keeps the inline ones, as files if the body is a file."""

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


def constrained(sampling: Sampling, constraint: str | Grammar | None) -> Sampling:
    """A string is a JSON Schema."""
    if isinstance(constraint, str):
        return structs.replace(sampling, json_schema=constraint)
    return structs.replace(sampling, grammar=constraint)


def given(value: T | None, default: T) -> T:
    return default if value is None else value


def _check_ids(ids: Iterable[int], served: ServedModel, place: str) -> None:
    for token in ids:
        if not 0 <= token < served.vocab_size:
            message = f"token {token} is outside the vocabulary of {served.vocab_size}"
            raise RequestError(message, "invalid_value", param=place)
