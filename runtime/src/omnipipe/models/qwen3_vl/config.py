"""What omnipipe reads of a Qwen3-VL checkpoint's configs."""

from dataclasses import replace

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs
from omnipipe.models.common.patches.config import Areas, PatchVisionConfig
from omnipipe.models.common.weights.naming import Names

NAMES = Names(text=("model.language_model",))


class Qwen3VLConfig(configs.Precision, frozen=True):
    text_config: configs.TextConfig
    vision_config: PatchVisionConfig
    image_token_id: int
    video_token_id: int


class VideoProcessor(Struct, frozen=True):
    """The defaults are transformers'. Published checkpoints give only the size."""

    size: Areas
    """Of all of a video's frames together."""
    fps: float = 2.0
    min_frames: int = 4
    max_frames: int = 768
    max_video_tokens: int = 768
    """Of one frame."""


def model(checkpoint: Checkpoint) -> Qwen3VLConfig:
    return checkpoint.read("config.json", Qwen3VLConfig)


def video_processor(checkpoint: Checkpoint) -> VideoProcessor:
    own = configs.read_video_processor(checkpoint, VideoProcessor)
    # As in transformers, the image processor's settings serve where the video's are missing.
    return own or checkpoint.read("preprocessor_config.json", VideoProcessor)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    plain = configs.dimensions_of(config.text_config, config, "bfloat16")
    return replace(plain, mrope=True)
