"""The routes that ask the model. Each is a way to read a body and a shape for the reply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api import shapes
from omnipipe.preprocessor.api.chat_reply import ChatReply
from omnipipe.preprocessor.api.completions import (
    CompletionReply,
    CompletionRequest,
    parse_completion,
)
from omnipipe.preprocessor.api.generate import GenerateReply, GenerateRequest, parse_generate
from omnipipe.preprocessor.api.parsing import parse_chat
from omnipipe.preprocessor.api.reply import Reply
from omnipipe.preprocessor.api.schema import Body, ChatRequest
from omnipipe.preprocessor.api.served import Served, Style
from omnipipe.preprocessor.api.transcriptions import (
    TranscriptionReply,
    TranscriptionRequest,
    parse_transcription,
)
from omnipipe.preprocessor.question import Question

Parse = Callable[[Source, Served], tuple[Question, Style]]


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
