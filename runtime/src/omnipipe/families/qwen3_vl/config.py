"""What omnipipe reads of a Qwen3-VL checkpoint's configs."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.families import configs
from omnipipe.families.cell_config import Areas, Vision
from omnipipe.families.naming import Names

NAMES = Names(text=("model.language_model",))
STACKS = (".experts.gate_up_proj", ".experts.down_proj")
"""How the names of tensors end that hold all of a layer's experts."""


class Model(configs.Precision, frozen=True):
    text_config: configs.TextConfig
    vision_config: Vision
    image_token_id: int
    video_token_id: int


class VideoProcessor(Struct, frozen=True):
    """The defaults are transformers'. Published checkpoints give only the size."""

    size: Areas
    """Of all of a video's frames together."""
    fps: float = 2.0
    min_frames: int = 4
    max_frames: int = 768
    max_video_tokens: int = 768
    """Of one frame."""


class _Processor(Struct, frozen=True):
    video_processor: VideoProcessor | None = None


def model(checkpoint: Checkpoint) -> Model:
    return configs.read(checkpoint, "config.json", Model)


def video_processor(checkpoint: Checkpoint) -> VideoProcessor:
    resaved = configs.read_optional(checkpoint, "processor_config.json", _Processor).video_processor
    own = "video_preprocessor_config.json"
    # As in transformers, the image processor's settings serve where the video's are missing.
    filename = own if (checkpoint.folder / own).exists() else "preprocessor_config.json"
    return resaved or configs.read(checkpoint, filename, VideoProcessor)


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    text = config.text_config
    return configs.Dimensions(
        context_length=text.max_position_embeddings,
        vocab_size=text.vocab_size,
        hidden_size=text.hidden_size,
        hidden_layer=text.num_hidden_layers // 2,
        speaks=False,
        mrope=True,
        dtype=config.precision or text.precision or "bfloat16",
    )
