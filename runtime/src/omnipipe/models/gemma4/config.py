"""What omnipipe reads of a Gemma 4 checkpoint's configs. The defaults are transformers'.

The 12B model has the `model_type` `gemma4_unified`: it has no encoders, and projects pixels and
samples straight into the same kind of decoder.
"""

from dataclasses import replace
from typing import Literal

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs
from omnipipe.models.common.footprint.sections import Size, read_section
from omnipipe.models.common.tiles.options import Resample
from omnipipe.models.common.weights.naming import Names
from omnipipe.protocol.errors import StartError, unsupported_model

NAMES = Names(text=("model.language_model",))

PictureBudget = Literal[70, 140, 280, 560, 1120]
"""The most embeddings for one picture. The models were trained with these budgets alone."""
CLIP_EMBEDDINGS = 750
"""The models were trained on sounds of up to 30 s."""
FRAMES_PER_EMBEDDING = 4
"""Two convolutions each halve the log-mel frames, rounding up."""

_UNIFIED_TEXT = {
    "max_position_embeddings": 262_144,
    "hidden_size_per_layer_input": 0,
    "use_bidirectional_attention": "vision",
}


class Gemma4TextConfig(configs.TextConfig, frozen=True, kw_only=True):
    max_position_embeddings: int = 131_072
    vocab_size: int = 262_144
    hidden_size: int = 2304
    num_hidden_layers: int = 30
    hidden_size_per_layer_input: int = 256
    num_kv_shared_layers: int = 0
    use_bidirectional_attention: Literal["vision"] | None = None


class Gemma4VisionConfig(Struct, frozen=True):
    patch_size: Size = 16
    pooling_kernel_size: Size = 3

    @property
    def merged_patch_size(self) -> int:
        return self.patch_size * self.pooling_kernel_size


class Gemma4AudioConfig(Struct, frozen=True):
    audio_embed_dim: Size = 640
    """The samples that make one embedding in the unified model."""


class Gemma4Config(configs.Precision, frozen=True):
    model_type: str
    vision_config: Gemma4VisionConfig
    audio_config: Gemma4AudioConfig | None = None
    image_token_id: int = 258_880
    audio_token_id: int = 258_881
    video_token_id: int = 258_884

    @property
    def unified(self) -> bool:
        return self.model_type == "gemma4_unified"


class ImageProcessor(Struct, frozen=True):
    """Pixels are only ever scaled to between 0 and 1."""

    max_soft_tokens: PictureBudget = 280
    resample: Resample = 3


class VideoProcessor(ImageProcessor, frozen=True):
    max_soft_tokens: PictureBudget = 70
    num_frames: Size = 32


class FeatureExtractor(Struct, frozen=True):
    """The last six would change the features in ways that no published checkpoint asks for."""

    sampling_rate: Size = 16_000
    feature_size: Size = 128
    frame_length: Size = 320
    hop_length: Size = 160
    preemphasis: float = 0.0
    fft_overdrive: bool = False
    input_scale_factor: float = 1.0
    mel_floor: float = 1e-3
    per_bin_mean: None = None
    per_bin_stddev: None = None


def model(checkpoint: Checkpoint) -> Gemma4Config:
    return checkpoint.read("config.json", Gemma4Config)


def text_defaults(checkpoint: Checkpoint) -> dict[str, object]:
    return dict(_UNIFIED_TEXT) if model(checkpoint).unified else {}


def image_processor(checkpoint: Checkpoint) -> ImageProcessor:
    return configs.read_processor(checkpoint, "image_processor", ImageProcessor)


def video_processor(checkpoint: Checkpoint) -> VideoProcessor:
    return configs.read_video_processor(checkpoint, VideoProcessor) or VideoProcessor()


def feature_extractor(checkpoint: Checkpoint) -> FeatureExtractor:
    given = configs.read_processor(checkpoint, "feature_extractor", FeatureExtractor)
    usual = FeatureExtractor()
    for name in ("preemphasis", "fft_overdrive", "input_scale_factor", "mel_floor"):
        if (value := getattr(given, name)) != getattr(usual, name):
            why = f"its feature extractor has {name} {value}; only {getattr(usual, name)} is served"
            raise _unsupported(checkpoint, why)
    return given


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    text = read_section(checkpoint, "text_config", Gemma4TextConfig, **text_defaults(checkpoint))
    bidirectional = bool(text.use_bidirectional_attention)
    if bidirectional and (text.hidden_size_per_layer_input or text.num_kv_shared_layers):
        why = "use_bidirectional_attention cannot go with per-layer embeddings or shared KV layers"
        raise _unsupported(checkpoint, why)
    plain = configs.dimensions_of(text, model(checkpoint), "bfloat16")
    return replace(plain, bidirectional=bidirectional, window_pool=True)


def _unsupported(checkpoint: Checkpoint, why: str) -> StartError:
    return unsupported_model(f"{checkpoint.name} is unlike any published Gemma 4: {why}")
