"""A decoded FFmpeg frame to sRGB pixels of a given size."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from omnipipe.media import colour
from omnipipe.media.orientation import Pixels
from omnipipe.media.targets import Filter

KERNELS = {
    "bilinear": Interpolation.BILINEAR,
    "bicubic": Interpolation.BICUBIC,
    "lanczos": Interpolation.LANCZOS,
}
SUBSAMPLED = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p")
LARGE = 500_000
"""Results of this many pixels are worth the quicker way, which repeats each sample of colour."""


class Scaler:
    """Keeps FFmpeg's filter tables from one frame to the next."""

    def __init__(self, width: int, height: int, kernel: Filter) -> None:
        self._size = (width, height)
        self._kernel = KERNELS[kernel]
        self._resizer = VideoReformatter()
        self._converter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        if not colour.is_like_srgb(frame.color_primaries, frame.color_trc):
            deep = self._convert(frame, "rgb48le")
            return colour.to_srgb(deep, frame.color_primaries, frame.color_trc)
        if frame.format.has_palette or any(part.is_alpha for part in frame.format.components):
            return self._convert(self._over_white(frame), "rgb24")
        if self._keeps_its_colour_detail(frame):
            # Scaling the planes and converting them each have SIMD code; doing both has none.
            planes = self._resizer.reformat(
                frame, *self._size, interpolation=self._kernel, threads=1
            )
            rgb = self._converter.reformat(planes, format="rgb24", threads=1)
            return np.asarray(rgb.to_ndarray(), np.uint8)
        return self._convert(frame, "rgb24")

    def _keeps_its_colour_detail(self, frame: av.VideoFrame) -> bool:
        """Whether subsampled colour at the new size holds about all that the source has."""
        pixels = self._size[0] * self._size[1]
        stored = frame.width * frame.height
        return frame.format.name in SUBSAMPLED and pixels >= max(LARGE, stored / 2)

    def _convert(self, frame: av.VideoFrame, layout: str) -> NDArray[Any]:
        exact = Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
        return self._converter.reformat(
            frame,
            *self._size,
            layout,
            interpolation=self._kernel | exact | Interpolation.ACCURATE_RND,
            dst_color_range=ColorRange.JPEG,
            threads=1,
        ).to_ndarray()

    def _over_white(self, frame: av.VideoFrame) -> av.VideoFrame:
        rgba = self._resizer.reformat(frame, format="rgba", threads=1).to_ndarray()
        if rgba[..., 3].min() == 255:
            return frame
        picture = Image.fromarray(rgba)
        flat = Image.new("RGB", picture.size, "white")
        flat.paste(picture, mask=picture)
        return av.VideoFrame.from_ndarray(np.asarray(flat), "rgb24")
