"""What omnipipe reads of a LLaVA checkpoint's configs.

Published ones leave out whatever is transformers' default, so those defaults are here too.
"""

import math
import re
from typing import ClassVar, Literal, NamedTuple

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.targets import Filter
from omnipipe.models.common import configs
from omnipipe.models.common.patches.grid import Grid
from omnipipe.models.common.tiles.options import FILTERS, Resample
from omnipipe.protocol.errors import broken_model, unsupported_model

_CLIP = "clip_vision_model"
_SIGLIP = "siglip_vision_model"
_PATCH_SIZES = {_CLIP: 32, _SIGLIP: 16}


class _TextDefaults(NamedTuple):
    vocab_size: int
    positions: int


_TEXT_DEFAULTS = {
    "llama": _TextDefaults(32000, 2048),
    "mistral": _TextDefaults(32000, 131072),
    "qwen2": _TextDefaults(151936, 32768),
}


class Rope(Struct, frozen=True):
    type: str | None = None
    rope_type: str | None = None
    factor: float = 1


class LlavaTextConfig(configs.Precision, frozen=True):
    model_type: str | None = None
    vocab_size: int | None = None
    max_position_embeddings: int | None = None
    hidden_size: int = 4096
    num_hidden_layers: int = 32
    sliding_window: int | None = 4096
    use_sliding_window: bool = False
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None


class LlavaVisionConfig(Struct, frozen=True):
    model_type: str | None = None
    image_size: int = 224
    patch_size: int | None = None


class Llava(configs.Precision, frozen=True, kw_only=True):
    """LLaVA 1.5, which sees an image as one tile."""

    usual_text: ClassVar[str] = "llama"
    usual_vision: ClassVar[str] = _CLIP

    text_config: LlavaTextConfig
    vision_config: LlavaVisionConfig
    image_token_index: int = 32000
    vision_feature_select_strategy: Literal["default", "full"] = "default"

    @property
    def text_type(self) -> str:
        return self.text_config.model_type or self.usual_text

    @property
    def vision_type(self) -> str:
        return self.vision_config.model_type or self.usual_vision

    @property
    def side(self) -> int:
        return self.vision_config.image_size

    @property
    def patches(self) -> int:
        """Along a tile's side."""
        return self.side // (self.vision_config.patch_size or _PATCH_SIZES[self.vision_type])

    @property
    def skipped_embeddings(self) -> int:
        """CLIP's first embedding stands for the whole tile, and is usually dropped."""
        return int(self.vision_feature_select_strategy == "default")

    @property
    def tile_embeddings(self) -> int:
        return self.patches**2 + (self.vision_type == _CLIP) - self.skipped_embeddings

    @property
    def frame_embeddings(self) -> int:
        return self.tile_embeddings

    @property
    def grids(self) -> list[Grid]:
        return []


class Next(Llava, frozen=True, kw_only=True):
    """Adds a grid of tiles, and an embedding that ends each line."""

    usual_pinpoints: ClassVar[tuple[tuple[int, int], ...]] = (
        *((336, 672), (672, 336), (672, 672)),
        *((1008, 336), (336, 1008)),
    )

    image_grid_pinpoints: tuple[tuple[int, int], ...] | None = None
    """Heights and widths."""

    @property
    def frame_embeddings(self) -> int:
        return self.tile_embeddings + 1

    @property
    def grids(self) -> list[Grid]:
        sizes = self.image_grid_pinpoints or self.usual_pinpoints
        return [Grid(width // self.side, height // self.side) for height, width in sizes]

    @property
    def most_tiles(self) -> float:
        """A grid with more than this many tiles' worth of embeddings is scaled down to that."""
        return math.inf


class NextVideo(Next, frozen=True, kw_only=True):
    image_token_index: int = 32001
    video_token_index: int = 32000
    spatial_pool_stride: int = 2

    @property
    def frame_embeddings(self) -> int:
        return (self.patches // self.spatial_pool_stride) ** 2


class OneVision(Next, frozen=True, kw_only=True):
    usual_text: ClassVar[str] = "qwen2"
    usual_vision: ClassVar[str] = _SIGLIP
    usual_pinpoints: ClassVar[tuple[tuple[int, int], ...]] = tuple(
        (384 * down, 384 * across) for down in range(1, 7) for across in range(1, 7)
    )

    image_token_index: int = 151646
    video_token_index: int = 151647
    vision_feature_select_strategy: Literal["default", "full"] = "full"
    vision_aspect_ratio: str = "anyres_max_9"

    @property
    def frame_embeddings(self) -> int:
        return math.ceil(self.patches / 2) ** 2

    @property
    def most_tiles(self) -> float:
        limit = re.fullmatch(r"anyres_max_([1-9]\d*)", self.vision_aspect_ratio)
        return int(limit[1]) if limit else math.inf


class Edges(Struct, frozen=True):
    shortest_edge: int | None = None


class LlavaProcessorConfig(Struct, frozen=True):
    size: int | Edges = Edges()
    do_pad: bool | None = False
    resample: Resample = 3
    image_mean: configs.Channels = (0.48145466, 0.4578275, 0.40821073)
    image_std: configs.Channels = (0.26862954, 0.26130258, 0.27577711)

    @property
    def shortest_edge(self) -> int | None:
        """None for one that stretches a picture, rather than keep its middle."""
        return self.size if isinstance(self.size, int) else self.size.shortest_edge

    @property
    def filter(self) -> Filter:
        return FILTERS[self.resample]


_MODELS: dict[object, type[Llava]] = {
    "llava": Llava,
    "llava_next": Next,
    "llava_next_video": NextVideo,
    "llava_onevision": OneVision,
}


def model(checkpoint: Checkpoint) -> Llava:
    schema = _MODELS[checkpoint.json("config.json")["model_type"]]
    config = checkpoint.read("config.json", schema)
    for part, found, known in (
        ("text model", config.text_type, _TEXT_DEFAULTS),
        ("vision encoder", config.vision_type, _PATCH_SIZES),
    ):
        if found not in known:
            raise unsupported_model(
                f"{checkpoint.name} is a LLaVA whose {part} is {found!r}; "
                f"those supported are {', '.join(known)}"
            )
    if config.grids and (
        config.tile_embeddings != config.patches**2 or 0 in map(min, config.grids)
    ):
        raise broken_model(
            f"image_grid_pinpoints or vision_feature_select_strategy in {checkpoint.folder}/"
            f"config.json does not fit a {config.vision_type} of {config.side} pixels"
        )
    return config


def image_processor(checkpoint: Checkpoint) -> LlavaProcessorConfig:
    return configs.read_processor(checkpoint, "image_processor", LlavaProcessorConfig)


def video_processor(checkpoint: Checkpoint) -> LlavaProcessorConfig:
    return configs.read_video_processor(checkpoint, LlavaProcessorConfig) or image_processor(
        checkpoint
    )


def dimensions(checkpoint: Checkpoint) -> configs.Dimensions:
    config = model(checkpoint)
    text = config.text_config
    return configs.Dimensions(
        context_length=_context_length(text, config.text_type),
        vocab_size=text.vocab_size or _TEXT_DEFAULTS[config.text_type].vocab_size,
        hidden_size=text.hidden_size,
        hidden_layer=text.num_hidden_layers // 2,
        dtype=config.precision or text.precision or "float32",
    )


def _context_length(text: LlavaTextConfig, text_type: str) -> int:
    length = text.max_position_embeddings or _TEXT_DEFAULTS[text_type].positions
    rope = text.rope_parameters or text.rope_scaling
    if rope and (rope.rope_type or rope.type) == "linear":
        length = int(length * rope.factor)
    # SGLang's Mistral and Qwen2 ignore a sliding window, so past one they would answer wrongly.
    if text.sliding_window and (text_type == "mistral" or text.use_sliding_window):
        return min(length, text.sliding_window)
    return length
