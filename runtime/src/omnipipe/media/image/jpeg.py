"""JPEG: decoding it small, scaling its planes before colouring, and telling it from a stream."""

import io
from math import ceil

import av
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from omnipipe.media.probes import Source
from omnipipe.media.sources import content_of, open_source
from omnipipe.media.targets import Box

SHORTEST_SIDE = 64
PLANAR = ("yuvj420p", "yuvj422p", "yuvj440p", "yuvj444p")
OVERSAMPLING = 1.5
"""A reduced decoding is a crude filter, so it stays this far above the size that is wanted."""
LONGEST_FRAME = 4 * 2**20
"""How far into a Motion JPEG stream its second frame is looked for."""


def coefficient_bytes(picture: JpegImageFile) -> float:
    """For each pixel. A JPEG of several scans is held whole until its last one."""
    samples = [across * down for _, across, down, _ in picture.layer]
    return 2 * sum(samples) / max(*samples, 1)


def reduce(picture: Image.Image, wanted: tuple[int, int]) -> Box | None:
    """Has Pillow decode at a half, a quarter or an eighth of the size, if that leaves enough.

    Gives the part of the result that is the picture, whose last pixels may be partial ones.
    """
    stored = picture.size
    draft = picture.draft(None, (ceil(wanted[0] * OVERSAMPLING), ceil(wanted[1] * OVERSAMPLING)))
    return draft[1] if draft and picture.size != stored else None


def planes_of(source: Source, picture: Image.Image) -> av.VideoFrame | None:
    """None for anything unusual or damaged, which is left to Pillow to decode or to explain."""
    if picture.mode != "RGB" or min(picture.size) < SHORTEST_SIDE:
        return None
    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.thread_count = 1
    padded = (picture.width + 64) * (picture.height + 64)
    decoder.options = {"err_detect": "explode", "max_pixels": str(min(padded, 2**31 - 1))}
    try:
        frames = decoder.decode(av.Packet(content_of(source)))
    except av.FFmpegError:
        return None
    planar = (frame for frame in frames if frame.format.name in PLANAR)
    return next((frame for frame in planar if (frame.width, frame.height) == picture.size), None)


def is_motion_jpeg(source: Source, picture: Image.Image) -> bool:
    """Whether a JPEG of the same size follows at once. A photo declares the pictures it adds."""
    if "mp" in picture.info:
        return False
    with open_source(source) as file:
        head = file.read(LONGEST_FRAME)
    if (end := head.find(b"\xff\xd9\xff\xd8\xff")) < 0:
        return False
    try:
        return JpegImageFile(io.BytesIO(head[end + 2 :])).size == picture.size
    except (SyntaxError, OSError):
        return False
