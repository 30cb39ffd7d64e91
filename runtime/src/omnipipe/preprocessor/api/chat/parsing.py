"""From a chat completion's body to a Request."""

from collections.abc import Iterator

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat import history, schema
from omnipipe.preprocessor.api.chat.constraints import constraints_of
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.common import parsing
from omnipipe.preprocessor.api.common.schema import Voice
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.request import MediaRef, Request, RequestMessage
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind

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
    parsing.check_model(chat.model or served.name, served)
    if chat.top_logprobs and not chat.logprobs:
        raise RequestError("it needs logprobs to be true", "invalid_value", param="top_logprobs")
    constraints = constraints_of(chat, served)
    sampling = parsing.sampling(chat, served, chat.top_logprobs if chat.logprobs else None)
    request = Request(
        messages=_Messages(served, body).of(chat),
        options=parsing.options(chat, served),
        sampling=parsing.constrained(sampling, constraints.constraint),
        max_tokens=chat.max_completion_tokens or chat.max_tokens,
        stop=tuple(filter(None, chat.stop)),
        template_inputs=constraints.template_inputs,
        detokenizer=constraints.detokenizer,
        outputs=constraints.outputs,
        strict_tools=constraints.strict_tools,
    )
    parsing.check_prompt(request, served)
    usage, ids = chat.stream_options.include_usage, chat.return_token_ids
    return request, ReplyOptions(chat.stream, usage, chat.logprobs, ids, constraints.audio_format)


class _Messages(parsing.Sources):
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
            for index, source in enumerate([] if isinstance(sources, Voice) else sources):
                yield self.media_ref(f"{name}[{index}]", kind, source)
