"""Pictures sent as video that FFmpeg does not play: animated WebP, transparent AVIF, stills."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, groupby, repeat

from PIL import Image

from omnipipe.media.fitting import padded
from omnipipe.media.image import jpeg
from omnipipe.media.image import pillow_decoder as images
from omnipipe.media.image.colour_profiles import ColourSpace, flattened
from omnipipe.media.image.opening import stored_orientation
from omnipipe.media.orientation import Pixels
from omnipipe.media.probes import Source, VideoProbe
from omnipipe.media.refusals import check_duration
from omnipipe.media.sources import open_source
from omnipipe.media.targets import VideoTarget
from omnipipe.media.time_range import ALL, Excerpt, TimeRange
from omnipipe.media.video.excerpts import window
from omnipipe.media.video.ffmpeg_decoder import check_reach, timeline_of
from omnipipe.media.video.timeline import ROUNDING
from omnipipe.protocol.settings import MediaLimits

DEFAULT_MILLISECONDS = 100
"""How long browsers show a frame that asks for 10 ms or less."""
AV1_REFERENCE_BYTES = 64
"""For each pixel: eight frames of four deep planes."""


def is_for_ffmpeg(source: Source, picture: Image.Image) -> bool:
    if picture.format == "JPEG":
        return jpeg.is_motion_jpeg(source, picture)
    if picture.format == "AVIF" and picture.has_transparency_data:
        return False  # FFmpeg takes the transparency for a video of its own
    return picture.format in ("GIF", "PNG", "AVIF") and getattr(picture, "is_animated", False)


def probe(
    source: Source, picture: Image.Image, limits: MediaLimits, time_range: TimeRange
) -> VideoProbe:
    ends = _ends(source, picture, limits)
    still = images.probe(source, picture)
    held = still.decoder_bytes
    if _is_animated_avif(picture):
        held += AV1_REFERENCE_BYTES * still.width * still.height
    seconds, frames, excerpt = ends[-1], len(ends), None
    if time_range != ALL:
        time_range.check_within(seconds, "video")
        first_frame, seconds, frames = window([0.0, *ends[:-1]], seconds, time_range)
        excerpt = Excerpt(time_range, ends[-1], first_frame=first_frame)
    return VideoProbe(still.width, still.height, seconds, frames, False, 0.0, held, excerpt)


def decode(
    source: Source, picture: Image.Image, target: VideoTarget, limits: MediaLimits
) -> Iterator[Pixels]:
    ends = _ends(source, picture, limits)
    check_reach(target, ends[-1])
    if len(ends) == 1:
        yield from repeat(next(images.decode(source, picture, target.frame))[0], len(target.times))
        return
    orientation, space = stored_orientation(picture), ColourSpace(source, picture)
    size = orientation.size(*target.fit.inner(target.width, target.height))
    crop = orientation.stored(target.fit.crop)
    on_show = (min(bisect_right(ends, time + ROUNDING), len(ends) - 1) for time in target.times)
    for index, run in groupby(on_show):
        picture.seek(index)
        picture.load()
        pixels = space.to_srgb(images.resized(flattened(picture), size, target.filter, crop))
        yield from repeat(padded(orientation.upright(pixels), target.fit), len(list(run)))


def _ends(source: Source, picture: Image.Image, limits: MediaLimits) -> list[float]:
    """When each frame stops being shown."""
    if _is_animated_avif(picture):
        timeline = timeline_of(source, limits)
        return [*timeline.times[timeline.shown[1:]].tolist(), timeline.seconds]
    delays = list(_webp_delays(source)) if picture.format == "WEBP" else []
    shown = (delay if delay > 10 else DEFAULT_MILLISECONDS for delay in delays or [0])
    ends = [milliseconds / 1000 for milliseconds in accumulate(shown)]
    check_duration(ends[-1], limits)
    return ends


def _is_animated_avif(picture: Image.Image) -> bool:
    return picture.format == "AVIF" and getattr(picture, "is_animated", False)


def _webp_delays(source: Source) -> Iterator[int]:
    """Read from the chunks, since Pillow tells a frame's delay only after decoding it."""
    with open_source(source) as file:
        position = 12
        while file.seek(position) and len(head := file.read(23)) == 23:
            name, length, delay = struct.unpack("<4sI12x3s", head)
            if name == b"ANMF":
                yield int.from_bytes(delay, "little")
            position += 8 + length + length % 2
