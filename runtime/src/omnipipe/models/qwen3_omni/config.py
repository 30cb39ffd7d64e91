"""What omnipipe reads of a Qwen3-Omni checkpoint's configs."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs
from omnipipe.models.common.patches.config import PatchVisionConfig


class Qwen3OmniAudioConfig(Struct, frozen=True):
    num_mel_bins: int
    n_window: int
    n_window_infer: int

    @property
    def chunk(self) -> int:
        """The log-mel frames that are convolved together."""
        return 2 * self.n_window

    def num_embeddings(self, frames: int) -> int:
        """Three convolutions each halve every chunk, rounding up."""
        chunks, rest = divmod(frames, self.chunk)
        return chunks * -(-self.chunk // 8) + -(-rest // 8)


class Qwen3OmniThinkerConfig(configs.Precision, frozen=True):
    text_config: configs.TextConfig
    vision_config: PatchVisionConfig
    audio_config: Qwen3OmniAudioConfig
    image_token_id: int
    video_token_id: int
    audio_token_id: int
    position_id_per_seconds: float


class Qwen3OmniTalkerConfig(Struct, frozen=True):
    accept_hidden_layer: int = 0


class Qwen3OmniConfig(configs.Precision, frozen=True):
    thinker_config: Qwen3OmniThinkerConfig
    talker_config: Qwen3OmniTalkerConfig | None = None
    enable_audio_output: bool = True


class FeatureExtractor(Struct, frozen=True):
    sampling_rate: int
    n_fft: int
    hop_length: int


def thinker(checkpoint: Checkpoint) -> Qwen3OmniThinkerConfig:
    return checkpoint.read("config.json", Qwen3OmniConfig).thinker_config


def feature_extractor(checkpoint: Checkpoint) -> FeatureExtractor:
    return configs.read_processor(checkpoint, "feature_extractor", FeatureExtractor)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = checkpoint.read("config.json", Qwen3OmniConfig)
    text = config.thinker_config.text_config
    layer = config.talker_config.accept_hidden_layer if config.talker_config else 0
    return configs.Dimensions(
        context_length=text.max_position_embeddings,
        vocab_size=text.vocab_size,
        hidden_size=text.hidden_size,
        hidden_layer=layer if 0 < layer < text.num_hidden_layers else text.num_hidden_layers // 2,
        speaks=config.enable_audio_output and config.talker_config is not None,
        mrope=True,
        fractional=True,
        dtype=config.precision or config.thinker_config.precision or text.precision or "bfloat16",
    )
