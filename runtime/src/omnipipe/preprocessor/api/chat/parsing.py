"""From a chat completion's body to a Request."""

from collections.abc import Iterator

from msgspec import structs

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat import history, parts, schema
from omnipipe.preprocessor.api.chat.constraints import constraints_of
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.common import parsing
from omnipipe.preprocessor.api.common.schema import Voice
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.common.sources import Sources
from omnipipe.preprocessor.request import MediaRef, Request, RequestMessage
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaOptions

_RAW_AUDIO = ("pcm16", "pcm")
_TOP_LEVEL: tuple[tuple[str, Kind], ...] = (
    ("images", "image"),
    ("videos", "video"),
    ("video", "video"),
    ("audios", "audio"),
    ("audio", "audio"),
)


def parse_chat(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    return from_chat(parsing.read(body, ChatRequest), served, body)


def from_chat(chat: ChatRequest, served: ServedModel, body: Source) -> tuple[Request, ReplyOptions]:
    served = served.named(chat.model)
    if chat.top_logprobs and not chat.logprobs:
        raise RequestError("it needs logprobs to be true", "invalid_value", param="top_logprobs")
    constraints = constraints_of(chat, served)
    sampling = parsing.sampling(chat, served, chat.top_logprobs if chat.logprobs else None)
    sampling = structs.replace(sampling, prompt_logprobs=chat.prompt_logprobs)
    options = parsing.options(chat, served)
    max_name = "max_tokens" if chat.max_completion_tokens is None else "max_completion_tokens"
    request = Request(
        adapter=served.adapter,
        messages=_Messages(Sources(served, body), options).of(chat),
        options=options,
        sampling=parsing.constrained(sampling, constraints.constraint),
        max_tokens=getattr(chat, max_name),
        n=chat.n,
        stop=tuple(filter(None, chat.stop)),
        template_inputs=constraints.template_inputs,
        detokenizer=constraints.detokenizer,
        outputs=constraints.outputs,
        strict_tools=constraints.strict_tools,
    )
    parsing.check_prompt(request, served)
    parsing.check_lengths(request, max_name, "min_tokens", chat.prompt_logprobs is not None)
    parsing.check_frame_sampling(chat, request)
    return request, ReplyOptions(
        stream=chat.stream,
        include_usage=chat.stream_options.include_usage,
        logprobs=chat.logprobs,
        token_ids=chat.return_token_ids,
        details=chat.return_details,
        audio_format=constraints.audio_format,
        prompt_logprobs=chat.prompt_logprobs,
        has_max_tokens=request.max_tokens is not None,
    )


class _Messages:
    def __init__(self, sources: Sources, options: MediaOptions) -> None:
        self._sources = sources
        self._options = options

    def of(self, request: ChatRequest) -> tuple[RequestMessage, ...]:
        order = history.in_order(request.messages)
        messages = [self._message(request.messages[i], f"messages[{i}]") for i in order]
        if extra := tuple(self._top_level(request)):
            users = [index for index, message in enumerate(messages) if message.role == "user"]
            if not users:
                raise RequestError("there is no user message to go with this", param=extra[0].place)
            own = messages[users[-1]].parts
            at = next((i for i, part in enumerate(own) if isinstance(part, str)), len(own))
            messages[users[-1]] = RequestMessage("user", own[:at] + extra + own[at:])
        return tuple(messages)

    def _message(self, message: schema.ChatMessage, place: str) -> RequestMessage:
        history.check_role(message, place)
        content = [
            part.text if part.type == "text" else self._media(part, f"{place}.content[{index}]")
            for index, part in enumerate(message.content)
        ]
        if message.audio and not any(content):
            content = [history.transcript_of(message.audio, place)]
        role = "system" if message.role == "developer" else message.role
        reasoning = message.reasoning_content or message.reasoning
        return RequestMessage(role, tuple(content), reasoning, history.calls_of(message))

    def _media(self, part: parts.MediaPart, place: str) -> MediaRef:
        kind, source, detail = _source_of(part, place)
        return self._sources.media_ref(
            place,
            kind,
            source,
            "high" if detail == "original" else detail,
            self._own_options(part),
            _seconds_of(part, place),
            pcm16=part.type == "input_audio" and part.input_audio.format.lower() in _RAW_AUDIO,
        )

    def _own_options(self, part: parts.MediaPart) -> MediaOptions | None:
        given = part.model_fields_set & parsing.VLLM_SPELLINGS.keys()
        own = {name: getattr(part, key) for key in given for name in parsing.VLLM_SPELLINGS[key]}
        if part.type == "video" and isinstance(part.video, list) and part.sample_fps:
            own["video_fps"] = part.sample_fps
        return self._options.model_copy(update=own) if own else None

    def _top_level(self, request: ChatRequest) -> Iterator[MediaRef]:
        for name, kind in _TOP_LEVEL:
            sources = getattr(request, name)
            for index, source in enumerate([] if isinstance(sources, Voice) else sources):
                yield self._sources.media_ref(f"{name}[{index}]", kind, source)


def _source_of(
    part: parts.MediaPart, place: str
) -> tuple[Kind | None, str | list[str], parts.Detail]:
    match part:
        case parts.ImagePart():
            return "image", part.image_url.url, part.image_url.detail
        case parts.QwenImagePart():
            return "image", part.image, part.detail
        case parts.VideoPart():
            return "video", part.video_url.url, "auto"
        case parts.QwenVideoPart():
            if part.sample_fps and isinstance(part.video, str):
                why = "it is the rate of a list of frames; to sample a file, send fps"
                raise RequestError(why, "invalid_value", param=f"{place}.sample_fps")
            return "video", part.video, "auto"
        case parts.AudioPart():
            return "audio", part.audio_url.url, "auto"
        case parts.QwenAudioPart():
            return "audio", part.audio, "auto"
        case parts.InlineAudioPart():
            return "audio", part.input_audio.data, "auto"
        case parts.FilePart(file=file):
            if bool(file.file_data) == bool(file.file_url):
                why = "send either file_data or file_url"
                raise RequestError(why, "invalid_value", param=f"{place}.file")
            return None, file.file_data or file.file_url, file.detail


def _seconds_of(part: parts.MediaPart, place: str) -> tuple[float | None, float | None]:
    ranges: set[tuple[float | None, float | None]] = set()
    if isinstance(part, parts.VideoOptions):
        ranges.add((part.video_start, part.video_end))
    if isinstance(part, parts.AudioOptions):
        ranges.add((part.audio_start, part.audio_end))
    if len(ranges := ranges - {(None, None)}) > 1:
        why = "a file has one time range; send video_start and video_end, or the audio_ pair"
        raise RequestError(why, "invalid_time_range", param=place)
    return ranges.pop() if ranges else (None, None)
