"""The routes that ask the model. Each is a way to read a body and a shape for the reply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat.reply import ChatReply
from omnipipe.preprocessor.api.common import shapes
from omnipipe.preprocessor.api.common.parsing import parse_chat
from omnipipe.preprocessor.api.common.reply import Reply
from omnipipe.preprocessor.api.common.schema import Body, ChatRequest
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.completions import (
    CompletionReply,
    CompletionRequest,
    parse_completion,
)
from omnipipe.preprocessor.api.generate import GenerateReply, GenerateRequest, parse_generate
from omnipipe.preprocessor.api.transcriptions import (
    TranscriptionReply,
    TranscriptionRequest,
    parse_transcription,
)
from omnipipe.preprocessor.request import Request

Parse = Callable[[Source, ServedModel], tuple[Request, ReplyOptions]]


@dataclass(frozen=True)
class Route:
    name: str
    """In logs and traces."""
    path: str
    parser: Callable[[str], Parse]
    """Given the body's Content-Type. What it returns may be sent to a worker."""
    reply: type[Reply]
    summary: str
    """This and the three types below are for the OpenAPI document."""
    request: type[Body]
    whole: type
    events: tuple[type, ...]
    takes_json: bool = True


ROUTES = (
    Route(
        name="chat",
        path="/v1/chat/completions",
        parser=lambda _: parse_chat,
        reply=ChatReply,
        summary="Answer a conversation with images, video and audio in it.",
        request=ChatRequest,
        whole=shapes.ChatCompletion,
        events=(shapes.ChatChunk,),
    ),
    Route(
        name="completion",
        path="/v1/completions",
        parser=lambda _: parse_completion,
        reply=CompletionReply,
        summary="Continue text or token ids, with no template.",
        request=CompletionRequest,
        whole=shapes.Completion,
        events=(shapes.Completion,),
    ),
    Route(
        name="generate",
        path="/generate",
        parser=lambda _: parse_generate,
        reply=GenerateReply,
        summary="Continue text or token ids with media, in SGLang's shape.",
        request=GenerateRequest,
        whole=shapes.Generation,
        events=(shapes.Generation,),
    ),
    Route(
        name="transcription",
        path="/v1/audio/transcriptions",
        parser=lambda content_type: partial(parse_transcription, content_type=content_type),
        reply=TranscriptionReply,
        summary="Write down speech.",
        request=TranscriptionRequest,
        whole=shapes.Transcript,
        events=(shapes.TranscriptDelta, shapes.TranscriptDone),
        takes_json=False,
    ),
)
