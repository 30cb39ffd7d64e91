"""The routes that go through the pipeline."""

from omnipipe.preprocessor.api import completions, generate, inspect, speech, tokens
from omnipipe.preprocessor.api.chat.parsing import parse_chat
from omnipipe.preprocessor.api.chat.reply import ChatReply
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.chat.shapes import ChatChunk, ChatCompletion
from omnipipe.preprocessor.api.common.route import Route as Route
from omnipipe.preprocessor.api.generate_reply import GenerateReply, GenerateResult
from omnipipe.preprocessor.api.responses.route import ROUTE as RESPONSES
from omnipipe.preprocessor.api.transcription.route import ROUTE as TRANSCRIPTIONS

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
    RESPONSES,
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
    TRANSCRIPTIONS,
    speech.ROUTE,
)
