"""The sizes of LLaVA's parts, from its configs."""

from msgspec import Struct, structs

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import LLAMA, Decoder
from omnipipe.models.common.footprint.encoder import EncoderFootprint, Vit, linear
from omnipipe.models.common.footprint.sections import read_section
from omnipipe.models.common.weights.naming import LLAVA_STYLE
from omnipipe.models.llava import config

_TEXT_DEFAULTS = {
    "llama": LLAMA,
    "mistral": LLAMA | {"intermediate_size": 14_336, "num_key_value_heads": 8},
    "qwen2": LLAMA
    | {"vocab_size": 151_936, "intermediate_size": 22_016, "num_key_value_heads": 32},
}


class _Whole(Struct, frozen=True):
    vision_feature_layer: int | list[int]
    multimodal_projector_bias: bool = True
    tie_word_embeddings: bool = False
    spatial_pool_mode: str = "average"


def footprint(checkpoint: Checkpoint) -> Footprint:
    model = config.model(checkpoint)
    last = -1 if isinstance(model, config.OneVision) else -2
    whole = read_section(checkpoint, "", _Whole, vision_feature_layer=last)
    text = read_section(checkpoint, "text_config", Decoder, **_TEXT_DEFAULTS[model.text_type])
    tied = whole.tie_word_embeddings or text.tie_word_embeddings
    shapes = text.tensors(tied=tied, qkv_bias=model.text_type == "qwen2")
    decoder = text.footprint(LLAVA_STYLE.text, shapes)
    return Footprint(decoder, _encoder(checkpoint, model, whole, text.hidden_size))


def _encoder(
    checkpoint: Checkpoint, model: config.Llava, whole: _Whole, width: int
) -> EncoderFootprint:
    vit = read_section(checkpoint, "vision_config", Vit, patch_size=model.side // model.patches)
    given, hidden = whole.vision_feature_layer, vit.hidden_size
    layers = given if isinstance(given, list) else [given]
    # Only the layers whose output is read are loaded, and not the last norm.
    depth = max(layer % (vit.num_hidden_layers + 1) for layer in layers)
    vit = structs.replace(vit, num_hidden_layers=depth)
    parameters = vit.parameters - 2 * hidden
    if model.vision_type.startswith("clip"):
        parameters += 3 * hidden  # a class token, its position and a first norm, less a bias
    parameters += (len(layers) * hidden + width + 2 * whole.multimodal_projector_bias) * width
    if isinstance(model, config.Next):
        parameters += width  # the newline
    if isinstance(model, config.NextVideo) and whole.spatial_pool_mode == "conv":
        parameters += linear(hidden * model.spatial_pool_stride**2, hidden)
    tiles = 1 + max((grid.area for grid in model.grids), default=0)
    embeddings = min(model.tile_embeddings, model.frame_embeddings)
    return vit.footprint(parameters, embeddings, width, tiles, depth if len(layers) > 1 else 0)
