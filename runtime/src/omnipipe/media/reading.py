"""Probing and decoding any source. All of it blocks, and bad input raises only RequestError."""

from collections import deque
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from omnipipe.media import pdf
from omnipipe.media.audio import decoder as audio
from omnipipe.media.audio.landmarks import excerpt_of
from omnipipe.media.audio.loudness import RATE, levels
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
from omnipipe.media.image import tiff_pages
from omnipipe.media.image.opening import open_picture, opening_bytes
from omnipipe.media.orientation import Pixels
from omnipipe.media.probes import AudioProbe, ImageProbe, PdfProbe, Source, VideoProbe
from omnipipe.media.refusals import blaming_the_file, invalid
from omnipipe.media.signatures import is_pdf, misplaced_pdf
from omnipipe.media.sources import MissingBytesError, open_source, size_of
from omnipipe.media.targets import AudioTarget, ImageTarget, VideoTarget
from omnipipe.media.time_range import ALL, TimeRange, bad_range
from omnipipe.media.video import ffmpeg_decoder as video
from omnipipe.media.video import pillow_decoder as animations
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaLimits

SLICE_BYTES = 4 * 2**20
"""Features are handed on in slices of this size, and video frame by frame."""
_NO_PIXELS = MediaLimits(max_source_pixels=1)


Content = Kind | Literal["pdf", "paged TIFF"]
SourceProbe = ImageProbe | VideoProbe | AudioProbe | PdfProbe


def kind_of(source: Source) -> Content:
    """How a source is most likely meant. An animated picture is an image."""
    _check_present(source, "file")
    with blaming_the_file("file"):
        if _is_picture(source):
            return "image"
        with open_source(source) as file:
            if is_pdf(file):
                return "pdf"
        with open_container(source) as container:
            if is_still(container):
                return "image"
            if video_track(container) is not None:
                return "video"
            if audio_track(container) is not None:
                return "audio"
    raise invalid("the file holds neither pictures nor sound")


def kind_within(memory: int, source: Source) -> Content | int:
    """What a `file` part holds; or, if telling takes more than `memory`, the bytes it needs."""
    _check_present(source, "file")
    with blaming_the_file("file"):
        needed = FIXED // 2 + opening_bytes(source, _NO_PIXELS) + packet_bytes(source)
        if needed <= memory and tiff_pages.has_pages(source):
            return "paged TIFF"
    return needed if needed > memory else kind_of(source)


def probe(
    source: Source, kind: Content, limits: MediaLimits, time_range: TimeRange = ALL
) -> SourceProbe:
    _check_present(source, kind)
    if time_range != ALL and kind not in ("video", "audio"):
        name = "a PDF" if kind == "pdf" else "an image"
        raise bad_range(f"the file is {name}, and only video and audio take a time range")
    with blaming_the_file("PDF" if kind == "pdf" else kind):
        if kind == "pdf":
            return pdf.probe(source, limits)
        if kind == "paged TIFF":
            return tiff_pages.probe(source, limits)
        if kind == "audio":
            return excerpt_of(audio.probe(source, limits), time_range)
        with open_picture(source, limits) as picture:
            if picture is not None and kind == "image":
                return images.probe(source, picture)
            if picture is not None and not animations.is_for_ffmpeg(source, picture):
                return animations.probe(source, picture, limits, time_range)
        if kind == "image":
            _check_image(source)
            return stills.probe(source, limits)
        return video.probe(source, limits, time_range)


def probe_within(
    memory: int, source: Source, kind: Content, limits: MediaLimits, time_range: TimeRange = ALL
) -> SourceProbe | int:
    """The probe; or, if making it would take more than `memory`, the bytes that it needs."""
    _check_present(source, kind)
    with blaming_the_file(kind):
        seen = kind in ("image", "video")
        needed = FIXED // 2 + (opening_bytes(source, limits) if seen else 0)
        needed += pdf.opening_bytes(source) if kind == "pdf" else 0
        played = kind == "audio"
        if seen and needed <= memory:
            with open_picture(source, limits) as picture:
                if picture is not None and kind == "image" and time_range == ALL:
                    return images.probe(source, picture)
                played = picture is None or animations.is_for_ffmpeg(source, picture)
        needed += packet_bytes(source) if played else 0
        if seen and played and needed <= memory:
            if kind == "image":
                _check_image(source)
            needed += video.probing_bytes(source, limits)
    return needed if needed > memory else probe(source, kind, limits, time_range)


def decode(
    source: Source,
    target: ImageTarget | VideoTarget | AudioTarget,
    limits: MediaLimits,
    page: int | None = None,
) -> Iterator[NDArray[Any]]:
    """C-contiguous slices along the first axis, which add up to exactly `target.shape`."""
    if isinstance(target, ImageTarget):
        yield from map(np.ascontiguousarray, _tiles(source, target, limits, page))
    elif isinstance(target, VideoTarget):
        yield from (np.ascontiguousarray(frame)[None] for frame in _frames(source, target, limits))
    else:
        features = log_mel(_blocks(source, target, limits), target)
        step = SLICE_BYTES // (features.itemsize * target.bins)
        yield from (features[at : at + step] for at in range(0, len(features), step))


def loudness(source: Source, probe: AudioProbe, limits: MediaLimits) -> Samples:
    """The RMS of each `audio.loudness.STEP` of the sound, or of the part, that was probed."""
    target = AudioTarget(RATE, round(probe.seconds * RATE), 0, excerpt=probe.excerpt)
    return levels(_blocks(source, target, limits))


def read_through_sound(source: Source, probe: VideoProbe, limits: MediaLimits) -> None:
    """Reads what decoding a video's sound will read, which the probe has passed over."""
    length = round(probe.audio_seconds * RATE)
    target = AudioTarget(RATE, length, 0, with_video=True, excerpt=probe.excerpt)
    try:
        deque(_blocks(source, target, limits), 0)
    except MissingBytesError:
        raise
    except RequestError:  # damage counts only if the sound is asked for
        return


def samples(source: Source, target: AudioTarget, limits: MediaLimits) -> Samples:
    """The mono samples of which `decode` gives the features."""
    return np.concatenate([np.empty(0, np.float32), *_blocks(source, target, limits)])


def _tiles(
    source: Source, target: ImageTarget, limits: MediaLimits, page: int | None
) -> list[Pixels]:
    _check_present(source, "image")
    with blaming_the_file("image"), open_picture(source, limits) as picture:
        if picture is not None:
            if page:
                picture.seek(page)
            return list(images.decode(source, picture, target))
        if page is None:
            _check_image(source)
            return list(stills.decode(source, target, limits))
    with blaming_the_file("PDF"):
        return pdf.decode(source, page, target)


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
        whole_video = target.with_video and not target.excerpt
        origin = video.timeline_of(source, limits).origin if whole_video else None
        yield from audio.decode(source, target, origin, limits)


def _is_picture(source: Source) -> bool:
    try:
        with open_picture(source, _NO_PIXELS) as picture:
            return picture is not None
    except RequestError:  # only a picture has too many pixels, and it has not been decoded
        return True


def _check_image(source: Source) -> None:
    if (kind := kind_of(source)) == "pdf":
        raise misplaced_pdf()
    if kind != "image":
        raise invalid(f"the file is {kind}, not an image; send it as {kind}")


def _check_present(source: Source, name: str) -> None:
    """A spooled file that has gone is the server's fault, and raises OSError here."""
    if not size_of(source):
        raise invalid(f"the {name} is empty")
