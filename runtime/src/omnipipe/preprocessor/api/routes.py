"""The routes that ask the model. Each is a way to read a body and a shape for the reply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat_reply import ChatReply
from omnipipe.preprocessor.api.completions import CompletionReply, parse_completion
from omnipipe.preprocessor.api.generate import GenerateReply, parse_generate
from omnipipe.preprocessor.api.parsing import parse_chat
from omnipipe.preprocessor.api.reply import Reply
from omnipipe.preprocessor.api.served import Served, Style
from omnipipe.preprocessor.api.transcriptions import TranscriptionReply, parse_transcription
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
    takes_json: bool = True


ROUTES = (
    Route("chat", "/v1/chat/completions", lambda _: parse_chat, ChatReply),
    Route("completion", "/v1/completions", lambda _: parse_completion, CompletionReply),
    Route("generate", "/generate", lambda _: parse_generate, GenerateReply),
    Route(
        "transcription",
        "/v1/audio/transcriptions",
        lambda content_type: partial(parse_transcription, content_type=content_type),
        TranscriptionReply,
        takes_json=False,
    ),
)
