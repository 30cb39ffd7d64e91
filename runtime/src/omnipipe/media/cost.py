"""What a decode may take of a worker's memory, known before it starts."""

from math import ceil, prod

from omnipipe.media.fitting import MOST_WASTE, in_pixels, waste
from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, Probe, VideoProbe
from omnipipe.media.targets import AudioTarget, ImageTarget, Target, View
from omnipipe.protocol.units import MiB

Size = tuple[int, int]

FIXED = 32 * MiB
"""Codec tables, buffers, and library code that is read in on first use."""
BYTES_PER_SCALED_PIXEL = 22
"""Scaling, converting colours, turning and tiling each have a result of their own."""
REDUCING_GAP = 4
"""Pillow first averages blocks of pixels, as long as this multiple of the wanted size is left."""
BYTES_PER_LISTED_PIXEL = 32
"""A list of frames is probed without its format, so this is the dearest format's figure."""


def peak_memory(probe: Probe, target: Target) -> int:
    """An upper bound in bytes, over an idle worker, if each slice is dropped before the next."""
    if isinstance(probe, FramesProbe):
        decoder = BYTES_PER_LISTED_PIXEL * probe.width * probe.height
    else:
        decoder = probe.decoder_bytes
    if isinstance(target, AudioTarget) or isinstance(probe, AudioProbe):
        # The features are scaled by their loudest bin, so all are held until it is known.
        return FIXED + decoder + 4 * prod(target.shape)
    image = target if isinstance(target, ImageTarget) else target.frame
    passes = max(_bytes_between_passes(_part(probe, view), view.inner) for view in image.views)
    extra = max(v.rows * v.columns * (min(waste(v.fit.crop), MOST_WASTE) - 1) for v in image.views)
    tiles = image.shape[0] + extra
    return (
        FIXED + decoder + passes + BYTES_PER_SCALED_PIXEL * ceil(tiles * image.width * image.height)
    )


def _part(probe: ImageProbe | VideoProbe | FramesProbe, view: View) -> Size:
    left, top, right, bottom = in_pixels(view.fit.crop, probe.width, probe.height)
    return ceil(right - left), ceil(bottom - top)


def _bytes_between_passes(stored: Size, wanted: Size) -> int:
    """Pillow keeps the averaged blocks, and then a picture that is scaled along one side only."""
    width, height = (
        ceil(have / max(have // (want * REDUCING_GAP), 1))
        for have, want in zip(stored, wanted, strict=True)
    )
    blocks = width * height if (width, height) != stored else 0
    return 4 * (blocks + max(wanted[0] * height, wanted[1] * width))
