"""The routes that go through the pipeline."""

from functools import partial
from typing import get_args

from omnipipe.preprocessor.api import completions, generate, inspect, speech, tokens
from omnipipe.preprocessor.api.chat.parsing import parse_chat
from omnipipe.preprocessor.api.chat.reply import ChatReply
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.chat.shapes import ChatChunk, ChatCompletion
from omnipipe.preprocessor.api.common.route import Route as Route
from omnipipe.preprocessor.api.generate_reply import GenerateReply, GenerateResult
from omnipipe.preprocessor.api.responses import shapes as response_shapes
from omnipipe.preprocessor.api.responses.parsing import parse_response
from omnipipe.preprocessor.api.responses.reply import ResponseReply
from omnipipe.preprocessor.api.responses.schema import ResponsesRequest
from omnipipe.preprocessor.api.transcription import parsing as transcription
from omnipipe.preprocessor.api.transcription import shapes as transcript_shapes
from omnipipe.preprocessor.api.transcription.reply import TranscriptionReply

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
        name="response",
        path="/v1/responses",
        parser=lambda _: parse_response,
        reply=ResponseReply,
        summary="Answer a conversation in OpenAI's Responses format. Nothing is stored.",
        request=ResponsesRequest,
        whole=response_shapes.Response,
        events=get_args(response_shapes.Event),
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
        reply=GenerateReply,
        summary="Continue text or token ids with media, in SGLang's shape.",
        request=generate.GenerateRequest,
        whole=GenerateResult | list[GenerateResult],
        events=(GenerateResult,),
    ),
    Route(
        name="tokenize",
        path="/tokenize",
        parser=lambda _: tokens.parse_tokenize,
        reply=tokens.TokenizeReply,
        summary="The token ids of a text or of a conversation with media. It needs no thinker.",
        request=tokens.TokenizeRequest,
        whole=tokens.Tokenized,
    ),
    Route(
        name="detokenize",
        path="/detokenize",
        parser=lambda _: tokens.parse_detokenize,
        reply=tokens.DetokenizeReply,
        summary="The text of token ids. It needs no thinker.",
        request=tokens.DetokenizeRequest,
        whole=tokens.Detokenized,
    ),
    inspect.ROUTE,
    Route(
        name="transcription",
        path="/v1/audio/transcriptions",
        parser=lambda kind: partial(transcription.parse_transcription, content_type=kind),
        reply=TranscriptionReply,
        summary="Write down speech of any length, as text or as subtitles.",
        request=transcription.TranscriptionRequest,
        whole=transcript_shapes.Transcript,
        events=(transcript_shapes.TranscriptDelta, transcript_shapes.TranscriptDone),
        takes_json=False,
    ),
    speech.ROUTE,
)
