"""The sizes of MOSS-VL's parts, from its configs."""

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import Decoder
from omnipipe.models.common.footprint.encoder import PatchVit
from omnipipe.models.common.footprint.sections import read_section
from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.moss_vl import config, language_model


def footprint(checkpoint: Checkpoint) -> Footprint:
    prefix, shapes = language_model.TEXT, language_model.shapes(checkpoint)
    # SGLang gives every token, and every cross-attention state, room in every layer.
    decoder = read_section(checkpoint, "text_config", Decoder).footprint(
        (prefix.rstrip("."),), {name.removeprefix(prefix): shapes[name] for name in shapes}
    )
    vit = read_section(checkpoint, "vision_config", PatchVit)
    tapped = vit.taps * vit.hidden_size
    parameters = vit.trunk + 2 * tapped + vit.merger(tapped) + vit.out_hidden_size
    pixels = max(image_processor(checkpoint).most_pixels, config.frames(checkpoint).most_pixels)
    unmerged = vit.spatial_merge_size**2 * vit.hidden_size
    return Footprint(decoder, vit.footprint(parameters, pixels, unmerged))
