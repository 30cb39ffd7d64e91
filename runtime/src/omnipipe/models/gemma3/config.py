"""What omnipipe reads of a Gemma 3 checkpoint's configs, which leave out transformers' defaults."""

from dataclasses import replace

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs
from omnipipe.models.common.footprint.encoder import Vit
from omnipipe.models.common.tiles.options import Resample


class Gemma3TextConfig(configs.TextConfig, frozen=True, kw_only=True):
    max_position_embeddings: int = 131_072
    vocab_size: int = 262_208
    hidden_size: int = 2304
    num_hidden_layers: int = 26


class Gemma3Config(configs.Precision, frozen=True):
    text_config: Gemma3TextConfig
    vision_config: Vit
    mm_tokens_per_image: int = 256
    image_token_index: int = 262_144


class Gemma3ProcessorConfig(Struct, frozen=True):
    image_mean: configs.Channels = (0.5, 0.5, 0.5)
    image_std: configs.Channels = (0.5, 0.5, 0.5)
    resample: Resample = 2
    do_pan_and_scan: bool | None = None
    pan_and_scan_max_num_crops: int | None = None
    pan_and_scan_min_crop_size: int | None = None
    pan_and_scan_min_ratio_to_activate: float | None = None


def model(checkpoint: Checkpoint) -> Gemma3Config:
    return checkpoint.read("config.json", Gemma3Config)


def processor(checkpoint: Checkpoint) -> Gemma3ProcessorConfig:
    return configs.read_processor(checkpoint, "image_processor", Gemma3ProcessorConfig)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    plain = configs.dimensions_of(config.text_config, config, "float32")
    return replace(plain, bidirectional=True)
