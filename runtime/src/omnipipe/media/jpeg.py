"""The quick way through an ordinary JPEG: its planes are scaled before they become RGB."""

import av
from PIL import Image

from omnipipe.media.probes import Source
from omnipipe.media.sources import content_of

SHORTEST_SIDE = 64
PLANAR = ("yuvj420p", "yuvj422p", "yuvj440p", "yuvj444p")
OVERSAMPLING = 2
"""A reduced decoding is a crude filter, so it stops this far above the size that is wanted."""


def halvings(stored: tuple[int, int], wanted: tuple[int, int]) -> int:
    """How many times the decoder may halve the picture, which it can do three times."""
    spare = min(have // (want * OVERSAMPLING) for have, want in zip(stored, wanted, strict=True))
    return min(3, max(spare.bit_length() - 1, 0))


def planes_of(
    source: Source, picture: Image.Image, wanted: tuple[int, int]
) -> av.VideoFrame | None:
    """None for anything unusual or damaged, which is left to Pillow to decode or to explain."""
    if picture.mode != "RGB" or min(picture.size) < SHORTEST_SIDE:
        return None
    halved = halvings(picture.size, wanted)
    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.thread_count = 1
    padded = (picture.width + 64) * (picture.height + 64)
    decoder.options = {"lowres": str(halved), "err_detect": "explode", "max_pixels": str(padded)}
    try:
        frames = decoder.decode(av.Packet(content_of(source)))
    except av.FFmpegError:
        return None
    expected = tuple(-(-side >> halved) for side in picture.size)
    for frame in frames:
        if frame.format.name in PLANAR and (frame.width, frame.height) == expected:
            return frame
    return None
