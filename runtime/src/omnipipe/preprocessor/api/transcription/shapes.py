"""The shapes of a transcription's replies."""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta

from omnipipe.preprocessor.api.common.shapes import FinishReason
from omnipipe.preprocessor.output.detokenizer import Logprob


class TranscriptInputDetails(TypedDict):
    audio_tokens: int
    text_tokens: int


class TranscriptUsage(TypedDict):
    type: Literal["tokens"]
    input_tokens: int
    input_token_details: TranscriptInputDetails
    output_tokens: int
    total_tokens: int


class DurationUsage(TypedDict):
    type: Literal["duration"]
    seconds: float


class TranscriptSegment(TypedDict):
    """A part of the recording that was transcribed on its own."""

    id: int
    seek: Annotated[int, Meta(description="Its start, in hundredths of a second.")]
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: Annotated[float, Meta(description="Always 0: the model gives no such figure.")]
    finish_reason: FinishReason


class Transcript(TypedDict):
    """`verbose_json` adds the task, language, duration and segments."""

    text: str
    usage: TranscriptUsage | DurationUsage
    finish_reason: Annotated[FinishReason, Meta(description="`length` if any segment was cut.")]
    logprobs: NotRequired[list[Logprob]]
    task: NotRequired[Literal["transcribe"]]
    language: NotRequired[Annotated[str, Meta(description="The request's; it is not detected.")]]
    duration: NotRequired[float]
    segments: NotRequired[list[TranscriptSegment]]


class TranscriptDelta(TypedDict):
    type: Literal["transcript.text.delta"]
    delta: str
    logprobs: NotRequired[list[Logprob]]


class TranscriptDone(Transcript):
    type: Literal["transcript.text.done"]
