"""What omnipipe reads of a Janus checkpoint's configs, which may leave out the defaults."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.families import configs
from omnipipe.families.geometry.squares import Resample
from omnipipe.families.weights.naming import Names

NAMES = Names(text=("model.language_model",))


class Text(configs.Precision, frozen=True):
    max_position_embeddings: int = 2048
    vocab_size: int = 32_000
    hidden_size: int = 4096
    num_hidden_layers: int = 32


class Vision(Struct, frozen=True):
    image_size: int = 384
    patch_size: int = 16

    @property
    def rows(self) -> int:
        return (self.image_size // self.patch_size) ** 2


class Model(configs.Precision, frozen=True):
    text_config: Text
    vision_config: Vision = Vision()
    image_token_id: int = 100_581


class Processor(Struct, frozen=True):
    image_mean: configs.Channels
    image_std: configs.Channels
    min_size: int = 14
    resample: Resample = 3


class Prompting(Struct, frozen=True):
    use_default_system_prompt: bool = False


def model(checkpoint: Checkpoint) -> Model:
    return configs.read(checkpoint, "config.json", Model)


def processor(checkpoint: Checkpoint) -> Processor:
    return configs.read_processor(checkpoint, "image_processor", Processor)


def prompting(checkpoint: Checkpoint) -> Prompting:
    return configs.read_optional(checkpoint, "processor_config.json", Prompting)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    return configs.dimensions_of(config.text_config, config, "float32")
