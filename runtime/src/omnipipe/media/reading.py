"""Probing and decoding any source. All of it blocks, and bad input raises only RequestError."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omnipipe.media.audio import decoder as audio
from omnipipe.media.audio.mel import log_mel
from omnipipe.media.audio.mixing import Samples
from omnipipe.media.cost import FIXED
from omnipipe.media.ffmpeg.containers import (
    audio_track,
    is_still,
    open_container,
    packet_bytes,
    video_track,
)
from omnipipe.media.image import ffmpeg_decoder as stills
from omnipipe.media.image import pillow_decoder as images
from omnipipe.media.image.opening import open_picture, opening_bytes
from omnipipe.media.orientation import Pixels
from omnipipe.media.probes import AudioProbe, ImageProbe, Source, VideoProbe
from omnipipe.media.refusals import blaming_the_file, invalid
from omnipipe.media.sources import size_of
from omnipipe.media.targets import AudioTarget, ImageTarget, VideoTarget
from omnipipe.media.video import ffmpeg_decoder as video
from omnipipe.media.video import pillow_decoder as animations
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaLimits

SLICE_BYTES = 4 * 2**20
"""Features are handed on in slices of this size, and video frame by frame."""


def kind_of(source: Source) -> Kind:
    """How a source is most likely meant. An animated picture is an image."""
    _check_present(source, "file")
    with blaming_the_file("file"):
        if _is_picture(source):
            return "image"
        with open_container(source) as container:
            if is_still(container):
                return "image"
            if video_track(container) is not None:
                return "video"
            if audio_track(container) is not None:
                return "audio"
    raise invalid("the file holds neither pictures nor sound")


def probe(source: Source, kind: Kind, limits: MediaLimits) -> ImageProbe | VideoProbe | AudioProbe:
    _check_present(source, kind)
    with blaming_the_file(kind):
        if kind == "audio":
            return audio.probe(source, limits)
        with open_picture(source, limits) as picture:
            if picture is not None and kind == "image":
                return images.probe(source, picture)
            if picture is not None and not animations.is_for_ffmpeg(source, picture):
                return animations.probe(source, picture, limits)
        if kind == "image":
            _check_image(source)
            return stills.probe(source, limits)
        return video.probe(source, limits)


def probe_within(
    memory: int, source: Source, kind: Kind, limits: MediaLimits
) -> ImageProbe | VideoProbe | AudioProbe | int:
    """The probe; or, if making it would take more than `memory`, the bytes that it needs."""
    _check_present(source, kind)
    with blaming_the_file(kind):
        needed = FIXED // 2 + (0 if kind == "audio" else opening_bytes(source, limits))
        played = kind == "audio"
        if kind != "audio" and needed <= memory:
            with open_picture(source, limits) as picture:
                if picture is not None and kind == "image":
                    return images.probe(source, picture)
                played = picture is None or animations.is_for_ffmpeg(source, picture)
        needed += packet_bytes(source) if played else 0
        if kind != "audio" and played and needed <= memory:
            if kind == "image":
                _check_image(source)
            needed += video.probing_bytes(source, limits)
    return needed if needed > memory else probe(source, kind, limits)


def decode(
    source: Source, target: ImageTarget | VideoTarget | AudioTarget, limits: MediaLimits
) -> Iterator[NDArray[Any]]:
    """C-contiguous slices along the first axis, which add up to exactly `target.shape`."""
    if isinstance(target, ImageTarget):
        yield from _tiles(source, target, limits)
    elif isinstance(target, VideoTarget):
        yield from (np.ascontiguousarray(frame)[None] for frame in _frames(source, target, limits))
    else:
        features = log_mel(_blocks(source, target, limits), target)
        step = SLICE_BYTES // (features.itemsize * target.bins)
        yield from (features[at : at + step] for at in range(0, len(features), step))


def samples(source: Source, target: AudioTarget, limits: MediaLimits) -> Samples:
    """The mono samples of which `decode` gives the features."""
    return np.concatenate([np.empty(0, np.float32), *_blocks(source, target, limits)])


def _tiles(source: Source, target: ImageTarget, limits: MediaLimits) -> list[Pixels]:
    _check_present(source, "image")
    with blaming_the_file("image"), open_picture(source, limits) as picture:
        if picture is None:
            _check_image(source)
            grids = stills.decode(source, target, limits)
        else:
            grids = images.decode(source, picture, target)
        return [np.ascontiguousarray(tiles) for tiles in grids]


def _frames(source: Source, target: VideoTarget, limits: MediaLimits) -> Iterator[Pixels]:
    _check_present(source, "video")
    with blaming_the_file("video"):
        with open_picture(source, limits) as picture:
            if picture is not None and not animations.is_for_ffmpeg(source, picture):
                yield from animations.decode(source, picture, target, limits)
                return
        yield from video.decode(source, target, limits)


def _blocks(source: Source, target: AudioTarget, limits: MediaLimits) -> Iterator[Samples]:
    _check_present(source, "audio")
    with blaming_the_file("audio"):
        origin = video.timeline_of(source, limits).origin if target.with_video else None
        yield from audio.decode(source, target, origin, limits)


def _is_picture(source: Source) -> bool:
    try:
        with open_picture(source, MediaLimits(max_source_pixels=1)) as picture:
            return picture is not None
    except RequestError:  # only a picture has too many pixels, and it has not been decoded
        return True


def _check_image(source: Source) -> None:
    if (kind := kind_of(source)) != "image":
        raise invalid(f"the file is {kind}, not an image; send it as {kind}")


def _check_present(source: Source, name: str) -> None:
    """A spooled file that has gone is the server's fault, and raises OSError here."""
    if not size_of(source):
        raise invalid(f"the {name} is empty")
