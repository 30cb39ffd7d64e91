"""What omnipipe reads of a SmolVLM checkpoint's configs."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.families import configs
from omnipipe.families.weights.naming import Names

NAMES = Names(text=("model.text_model",))


class Vision(Struct, frozen=True):
    image_size: int
    patch_size: int


class Model(configs.Precision, frozen=True):
    text_config: configs.TextConfig
    vision_config: Vision
    image_token_id: int
    scale_factor: int = 2

    @property
    def tile_rows(self) -> int:
        vision = self.vision_config
        return (vision.image_size // vision.patch_size // self.scale_factor) ** 2


class Edge(Struct, frozen=True):
    longest_edge: int


class VideoSampling(Struct, frozen=True):
    fps: float = 1
    max_frames: int = 64


class Processor(Struct, frozen=True):
    size: Edge
    image_mean: configs.Channels
    image_std: configs.Channels
    video_sampling: VideoSampling = VideoSampling()


def model(checkpoint: Checkpoint) -> Model:
    return configs.read(checkpoint, "config.json", Model)


def processor(checkpoint: Checkpoint) -> Processor:
    return configs.read_processor(checkpoint, "image_processor", Processor)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    return configs.dimensions_of(config.text_config, config, "float32")
