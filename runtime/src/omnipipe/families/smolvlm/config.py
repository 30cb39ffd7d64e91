"""What omnipipe reads of a SmolVLM checkpoint's configs."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.families import configs
from omnipipe.families.naming import Names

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
    text = config.text_config
    return configs.Dimensions(
        context_length=text.max_position_embeddings,
        vocab_size=text.vocab_size,
        hidden_size=text.hidden_size,
        hidden_layer=text.num_hidden_layers // 2,
        speaks=False,
        mrope=False,
        dtype=config.precision or text.precision or "float32",
    )
