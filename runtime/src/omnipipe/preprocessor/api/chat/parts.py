"""The content parts of a message, in OpenAI's, vLLM's and Qwen's shapes."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter

from omnipipe.preprocessor.api.common.schema import Strict
from omnipipe.protocol.settings import Count, Rate

Detail = Literal["auto", "low", "high", "original"]
Second = Annotated[float, Field(ge=0)]
_Frames = Annotated[list[str], Field(min_length=1, fail_fast=True)]
_FRAMES = TypeAdapter(_Frames)


def _located(value: object) -> object:
    return {"url": value} if isinstance(value, str) else value


def _source_or_frames(value: object) -> object:
    # A union would report the faults of both readings.
    return value if isinstance(value, str) else _FRAMES.validate_python(value)


class Annotatable(Strict):
    """A message, a part or a tool, on which clients and gateways leave notes for other servers."""

    ignored: ClassVar = frozenset(
        {"cache_control", "prompt_cache_breakpoint", "provider_specific_fields", "uuid"}
    )


class Location(Annotatable):
    ignored: ClassVar = frozenset({"format"})

    url: str


class ImageLocation(Location):
    detail: Detail = "auto"


class InlineAudio(Annotatable):
    data: str
    format: str = Field(
        "", description="pcm16 is mono at 24 kHz. Any other format is told from the bytes."
    )


class InlineFile(Annotatable):
    ignored: ClassVar = frozenset({"filename", "format"})
    refused: ClassVar = {"file_id": ()}
    instead: ClassVar = {"file_id": "this server stores no files, so send file_data or file_url"}

    file_data: str = ""
    file_url: str = ""
    detail: Detail = "auto"


class PixelOptions(Annotatable):
    min_pixels: Count | None = None
    max_pixels: Count | None = None


class VideoOptions(PixelOptions):
    total_pixels: Count | None = None
    fps: Rate | None = None
    max_frames: Count | None = None
    use_audio_in_video: bool | None = None
    video_start: Second | None = None
    video_end: Second | None = None


class AudioOptions(Annotatable):
    audio_start: Second | None = None
    audio_end: Second | None = None


class TextPart(Annotatable):
    type: Literal["text"]
    text: str


class ImagePart(PixelOptions):
    home: ClassVar = "on an image_url part"
    refused: ClassVar = {"modalities": ("image", "multi-images")}

    type: Literal["image_url"]
    image_url: Annotated[ImageLocation, BeforeValidator(_located, ImageLocation | str)]


class QwenImagePart(PixelOptions):
    type: Literal["image"]
    image: str
    detail: Detail = "auto"


class VideoPart(VideoOptions):
    home: ClassVar = "on a video_url part"

    type: Literal["video_url"]
    video_url: Annotated[Location, BeforeValidator(_located, Location | str)]


class QwenVideoPart(VideoOptions):
    type: Literal["video"]
    video: Annotated[str | list[str], PlainValidator(_source_or_frames, str | _Frames)]
    sample_fps: Rate | None = Field(None, description="Qwen's name for the fps of frames.")


class AudioPart(AudioOptions):
    home: ClassVar = "on an audio_url part"

    type: Literal["audio_url"]
    audio_url: Annotated[Location, BeforeValidator(_located, Location | str)]


class QwenAudioPart(AudioOptions):
    type: Literal["audio"]
    audio: str


class InlineAudioPart(AudioOptions):
    type: Literal["input_audio"]
    input_audio: InlineAudio


class FilePart(VideoOptions, AudioOptions):
    """A PDF, or any image, video or sound."""

    type: Literal["file"]
    file: InlineFile


MediaPart = (
    ImagePart
    | QwenImagePart
    | VideoPart
    | QwenVideoPart
    | AudioPart
    | QwenAudioPart
    | InlineAudioPart
    | FilePart
)
Part = TextPart | MediaPart
