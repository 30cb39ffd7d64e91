"""What omnipipe reads of a Qwen3-Omni checkpoint's configs."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.families import configs
from omnipipe.families.geometry.cell_config import Vision


class Audio(Struct, frozen=True):
    num_mel_bins: int
    n_window: int
    n_window_infer: int

    @property
    def chunk(self) -> int:
        """The log-mel frames that are convolved together."""
        return 2 * self.n_window

    def rows(self, frames: int) -> int:
        """Three convolutions each halve every chunk, rounding up."""
        chunks, rest = divmod(frames, self.chunk)
        return chunks * -(-self.chunk // 8) + -(-rest // 8)


class Thinker(configs.Precision, frozen=True):
    text_config: configs.TextConfig
    vision_config: Vision
    audio_config: Audio
    image_token_id: int
    video_token_id: int
    audio_token_id: int
    position_id_per_seconds: float


class Talker(Struct, frozen=True):
    accept_hidden_layer: int = 0


class Model(configs.Precision, frozen=True):
    thinker_config: Thinker
    talker_config: Talker | None = None
    enable_audio_output: bool = True


class FeatureExtractor(Struct, frozen=True):
    sampling_rate: int
    n_fft: int
    hop_length: int


def thinker(checkpoint: Checkpoint) -> Thinker:
    return configs.read(checkpoint, "config.json", Model).thinker_config


def feature_extractor(checkpoint: Checkpoint) -> FeatureExtractor:
    return configs.read_processor(checkpoint, "feature_extractor", FeatureExtractor)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = configs.read(checkpoint, "config.json", Model)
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
