"""Images that only FFmpeg reads, such as OpenEXR, as a video of one frame."""

from collections.abc import Iterator

from omnipipe.media.image.pillow_decoder import tiled
from omnipipe.media.orientation import Pixels
from omnipipe.media.probes import ImageProbe, Source
from omnipipe.media.targets import ImageTarget, VideoTarget
from omnipipe.media.video import ffmpeg_decoder as video
from omnipipe.protocol.settings import MediaLimits


def probe(source: Source, limits: MediaLimits) -> ImageProbe:
    found = video.probe(source, limits)
    return ImageProbe(found.width, found.height, found.decoder_bytes)


def decode(source: Source, target: ImageTarget, limits: MediaLimits) -> Iterator[Pixels]:
    for rows, columns, fit, _ in target.views:
        size = columns * target.width, rows * target.height
        whole = VideoTarget(*size, (0.0,), target.filter, fit)
        (pixels,) = video.decode(source, whole, limits)
        yield tiled(pixels, rows, columns)
