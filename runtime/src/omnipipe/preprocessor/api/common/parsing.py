"""The steps from a body to a Request that routes share. A large body is parsed in a worker."""

import mmap
from collections.abc import Iterable
from typing import TypeVar

from msgspec import structs

from omnipipe.media.probes import Source
from omnipipe.media.sources import open_source
from omnipipe.preprocessor.api.common import schema
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.common.validation import B, json_object, unsupported, validated
from omnipipe.preprocessor.output.detokenizer import DetokenizerOptions
from omnipipe.preprocessor.request import Request
from omnipipe.prompt.conversation import RawPrompt
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Grammar, Outputs, Sampling
from omnipipe.protocol.settings import MediaOptions

T = TypeVar("T")

_MAX_CHARACTERS_PER_TOKEN = 32
"""Far above any prose or code; longer text is refused without the cost of tokenising it."""

_MAX_BATCH_CHARACTERS = 4_000_000

VLLM_SPELLINGS = {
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
        return validated(json_object(body), model)
    with open_source(body) as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return validated(json_object(content), model)


def raw_prompts(
    place: str, prompts: list[schema.PromptContent], has_media: bool
) -> tuple[RawPrompt, ...]:
    places = [f"{place}[{index}]" for index in range(len(prompts))] if prompts[1:] else [place]
    return tuple(RawPrompt(*each, has_media) for each in zip(places, prompts, strict=True))


def check_prompt(request: Request, served: ServedModel, place: str = "") -> None:
    """Refuses what can be told to be too long, or at odds, without tokenising."""
    place = place or request.prompt_param
    for prompt in request.raw_prompts:
        if isinstance(prompt.content, list):
            check_ids(prompt.content, served, prompt.place)
        else:
            _check_characters(len(prompt.content), served, prompt.place)
    if request.raw_prompts[1:]:
        _check_batch(request, place)
    elif not request.raw_prompts:
        _check_characters(request.characters, served, place)
        if request.parts > served.context_length:
            message = (
                f"the messages have {request.parts} parts, more than fit in the model's "
                f"context of {served.context_length} tokens"
            )
            raise RequestError(message, "context_length_exceeded", param=place)


def _check_characters(count: int, served: ServedModel, place: str) -> None:
    if count > served.context_length * _MAX_CHARACTERS_PER_TOKEN:
        message = (
            f"the text has {count} characters, far more than fit in the model's "
            f"context of {served.context_length} tokens. Shorten the text"
        )
        raise RequestError(message, "context_length_exceeded", param=place)


def _check_batch(request: Request, place: str) -> None:
    prompts, characters = len(request.raw_prompts), request.characters
    if prompts * request.n > (most := schema.MAX_GENERATIONS):
        found = f"{prompts} prompts times n make {prompts * request.n} answers"
    elif characters > (most := _MAX_BATCH_CHARACTERS):
        found = f"the batch has {characters} characters"
    else:
        return
    message = f"{found}, over the limit of {most}; send smaller batches"
    raise RequestError(message, "limit_exceeded", param=place)


def check_lengths(request: Request, max_place: str, min_place: str, scores_prompt: bool) -> None:
    """`scores_prompt` is whether the reply has something to give even with no answer."""
    if request.max_tokens == 0 and (not scores_prompt or request.outputs != Outputs()):
        why = "it must be at least 1, unless the request asks only for the prompt's logprobs"
        raise RequestError(why, "invalid_value", param=max_place)
    if request.max_tokens is not None and request.sampling.min_tokens > request.max_tokens:
        why = f"it is more than {max_place} ({request.max_tokens})"
        raise RequestError(why, "invalid_value", param=min_place)


def check_frame_sampling(fields: schema.MediaFields, request: Request) -> None:
    """Frames are always sampled from a file, and never from a list."""
    if (samples := fields.mm_processor_kwargs.do_sample_frames) is None:
        return
    for ref in request.media_refs:
        if ref.kind == "video" and ref.as_frames == samples:
            does = "a list of frames is shown whole" if samples else "a file is always sampled"
            why = f"it cannot be honoured for {ref.place}: {does}. Leave it out"
            raise unsupported("mm_processor_kwargs.do_sample_frames", why)


def options(request: schema.MediaFields, served: ServedModel) -> MediaOptions:
    """An option's own name wins over vLLM's spelling, which may stand for two."""
    spelt = request.mm_processor_kwargs.model_dump(include=set(VLLM_SPELLINGS), exclude_none=True)
    named = {name: value for key, value in spelt.items() for name in VLLM_SPELLINGS[key]}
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
        check_ids(getattr(request, name), served, within + name)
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
        min_tokens=request.min_tokens,
    )


def detokenizer_options(fields: schema.SamplingFields) -> DetokenizerOptions:
    stop = fields.include_stop_str_in_output or fields.no_stop_trim
    return DetokenizerOptions(control_tokens=not fields.skip_special_tokens, stop=stop)


def constrained(sampling: Sampling, constraint: str | Grammar | None) -> Sampling:
    """A string is a JSON Schema."""
    if isinstance(constraint, str):
        return structs.replace(sampling, json_schema=constraint)
    return structs.replace(sampling, grammar=constraint)


def given(value: T | None, default: T) -> T:
    return default if value is None else value


def check_ids(ids: Iterable[int], served: ServedModel, place: str) -> None:
    for token in ids:
        if not 0 <= token < served.vocab_size:
            message = f"token {token} is outside the vocabulary of {served.vocab_size}"
            raise RequestError(message, "invalid_value", param=place)
