"""What omnipipe reads of a MOSS-VL checkpoint's configs."""

from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Meta

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs
from omnipipe.models.common.patches import config as patch_config
from omnipipe.models.common.patches.config import Areas, PatchProcessorConfig

Count = Annotated[int, Meta(ge=1)]


class MossVLVisionConfig(patch_config.PatchVisionConfig, frozen=True):
    temporal_patch_size: Literal[1]
    """A placeholder stands for one frame."""


class MossVLTextConfig(configs.TextConfig, frozen=True, kw_only=True):
    num_key_value_heads: int
    head_dim: int
    """These two are required here, since `Decoder` would assume Llama's."""
    cross_attention_layers: frozenset[int]


class MossVLConfig(configs.Precision, frozen=True):
    text_config: MossVLTextConfig
    vision_config: MossVLVisionConfig
    image_token_id: int


class Frames(PatchProcessorConfig, frozen=True):
    """The defaults are those of the makers' video processor."""

    image_mean: configs.Channels = (0.5, 0.5, 0.5)
    image_std: configs.Channels = (0.5, 0.5, 0.5)
    size: Areas = Areas(128 * 32 * 32, 768 * 32 * 32)
    video_fps: Annotated[float, Meta(gt=0)] = 1.0
    min_frames: Count = 1
    max_frames: Count = 256
    video_max_pixels: int | None = None
    """Of all frames together."""


def model(checkpoint: Checkpoint) -> MossVLConfig:
    return checkpoint.read("config.json", MossVLConfig)


def frames(checkpoint: Checkpoint) -> Frames:
    return configs.read_video_processor(checkpoint, Frames) or Frames()


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    plain = configs.dimensions_of(config.text_config, config, "bfloat16")
    return replace(plain, mrope=True, cross_attention=True)
