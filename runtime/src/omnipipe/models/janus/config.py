"""What omnipipe reads of a Janus checkpoint's configs, which may leave out the defaults."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs
from omnipipe.models.common.footprint.encoder import Vit
from omnipipe.models.common.footprint.sections import Size
from omnipipe.models.common.tiles.options import Resample
from omnipipe.models.common.weights.naming import Names

NAMES = Names(text=("model.language_model",))


class JanusTextConfig(configs.TextConfig, frozen=True, kw_only=True):
    max_position_embeddings: int = 2048
    vocab_size: int = 32_000
    hidden_size: int = 4096


class JanusVisionConfig(Vit, frozen=True):
    hidden_size: Size = 1024
    num_hidden_layers: int = 24
    image_size: Size = 384
    mlp_ratio: float = 4
    projection_dim: Size = 2048
    depth: Size = 2
    """Of the aligner."""


class JanusConfig(configs.Precision, frozen=True):
    text_config: JanusTextConfig
    vision_config: JanusVisionConfig = JanusVisionConfig()
    image_token_id: int = 100_581


class JanusProcessorConfig(Struct, frozen=True):
    image_mean: configs.Channels
    image_std: configs.Channels
    min_size: int = 14
    resample: Resample = 3


class Prompting(Struct, frozen=True):
    use_default_system_prompt: bool = False


def model(checkpoint: Checkpoint) -> JanusConfig:
    return checkpoint.read("config.json", JanusConfig)


def processor(checkpoint: Checkpoint) -> JanusProcessorConfig:
    return configs.read_processor(checkpoint, "image_processor", JanusProcessorConfig)


def prompting(checkpoint: Checkpoint) -> Prompting:
    return checkpoint.read_optional("processor_config.json", Prompting)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    return configs.dimensions_of(config.text_config, config, "float32")
