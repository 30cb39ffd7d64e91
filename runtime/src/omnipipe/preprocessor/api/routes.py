"""The routes that go through the pipeline."""

from functools import partial

from omnipipe.preprocessor.api import completions, generate, transcriptions
from omnipipe.preprocessor.api.chat.parsing import parse_chat
from omnipipe.preprocessor.api.chat.reply import ChatReply
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.chat.shapes import ChatChunk, ChatCompletion
from omnipipe.preprocessor.api.common.route import Route as Route

ROUTES = (
    Route(
        name="chat",
        path="/v1/chat/completions",
        parser=lambda _: parse_chat,
        reply=ChatReply,
        summary="Answer a conversation with images, video and audio in it.",
        request=ChatRequest,
        whole=ChatCompletion,
        events=(ChatChunk,),
    ),
    Route(
        name="completion",
        path="/v1/completions",
        parser=lambda _: completions.parse_completion,
        reply=completions.CompletionReply,
        summary="Continue text or token ids, with no template.",
        request=completions.CompletionRequest,
        whole=completions.Completion,
        events=(completions.Completion,),
    ),
    Route(
        name="generate",
        path="/generate",
        parser=lambda _: generate.parse_generate,
        reply=generate.GenerateReply,
        summary="Continue text or token ids with media, in SGLang's shape.",
        request=generate.GenerateRequest,
        whole=generate.GenerateResult,
        events=(generate.GenerateResult,),
    ),
    Route(
        name="transcription",
        path="/v1/audio/transcriptions",
        parser=lambda kind: partial(transcriptions.parse_transcription, content_type=kind),
        reply=transcriptions.TranscriptionReply,
        summary="Write down speech.",
        request=transcriptions.TranscriptionRequest,
        whole=transcriptions.Transcript,
        events=(transcriptions.TranscriptDelta, transcriptions.TranscriptDone),
        takes_json=False,
    ),
)
