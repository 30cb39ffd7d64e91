"""What omnipipe reads of a SmolVLM checkpoint's configs."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common import configs
from omnipipe.models.common.weights.naming import Names

NAMES = Names(text=("model.text_model",))


class SmolVLMVisionConfig(Struct, frozen=True):
    image_size: int
    patch_size: int


class SmolVLMConfig(configs.Precision, frozen=True):
    text_config: configs.TextConfig
    vision_config: SmolVLMVisionConfig
    image_token_id: int
    scale_factor: int = 2

    @property
    def tile_embeddings(self) -> int:
        vision = self.vision_config
        return (vision.image_size // vision.patch_size // self.scale_factor) ** 2


class Edge(Struct, frozen=True):
    longest_edge: int


class SmolVLMVideoConfig(Struct, frozen=True):
    fps: float = 1
    max_frames: int = 64


class SmolVLMProcessorConfig(Struct, frozen=True):
    size: Edge
    image_mean: configs.Channels
    image_std: configs.Channels
    video_sampling: SmolVLMVideoConfig = SmolVLMVideoConfig()


def model(checkpoint: Checkpoint) -> SmolVLMConfig:
    return checkpoint.read("config.json", SmolVLMConfig)


def processor(checkpoint: Checkpoint) -> SmolVLMProcessorConfig:
    return configs.read_processor(checkpoint, "image_processor", SmolVLMProcessorConfig)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    return configs.dimensions_of(config.text_config, config, "float32")
