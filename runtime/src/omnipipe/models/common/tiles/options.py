"""Images for encoders that see a whole number of squares of one size."""

from collections.abc import Iterable, Mapping
from typing import Literal

from omnipipe.media.targets import Filter
from omnipipe.prompt.replacement import check_range, unsupported_option
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaOptions

Resample = Literal[1, 2, 3]
"""A processor's `resample`, which is Pillow's number for a filter."""
FILTERS: Mapping[Resample, Filter] = {1: "lanczos", 2: "bilinear", 3: "bicubic"}


def allowed(
    counts: Iterable[int], side: int, options: MediaOptions, kind: Kind = "image"
) -> list[int]:
    """Those numbers of squares that are within the options' pixels. Raises if none is."""
    least, most = options.image_min_pixels, options.image_max_pixels
    if kind == "video":
        least, most = options.video_min_pixels, options.video_max_pixels
    check_range(kind, least, most)
    left, area = sorted(counts), side**2
    why = f"this model can see this {kind} at {', '.join(str(n * area) for n in left)} pixels"
    if most and not (left := [count for count in left if count * area <= most]):
        raise unsupported_option(f"{kind}_max_pixels", why)
    if least and not (left := [count for count in left if count * area >= least]):
        raise unsupported_option(f"{kind}_min_pixels", why)
    return left
