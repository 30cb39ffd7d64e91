"""The entry for `/v1/audio/transcriptions` in the table of routes."""

from functools import partial

from omnipipe.preprocessor.api.common.route import Route
from omnipipe.preprocessor.api.transcription import shapes
from omnipipe.preprocessor.api.transcription.parsing import (
    TranscriptionRequest,
    parse_transcription,
)
from omnipipe.preprocessor.api.transcription.reply import TranscriptionReply

ROUTE = Route(
    name="transcription",
    path="/v1/audio/transcriptions",
    parser=lambda content_type: partial(parse_transcription, content_type=content_type),
    reply=TranscriptionReply,
    summary="Write down speech of any length, as text or as subtitles.",
    request=TranscriptionRequest,
    whole=shapes.Transcript,
    events=(shapes.TranscriptDelta, shapes.TranscriptDone),
    takes_json=False,
)
