"""A decoded FFmpeg frame to sRGB pixels of a given size."""

from typing import Any

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from omnipipe.media import colour, fitting
from omnipipe.media.ffmpeg.filters import filtered
from omnipipe.media.orientation import Pixels
from omnipipe.media.targets import WHOLE, Box, Filter

KERNELS = {
    "bilinear": Interpolation.BILINEAR,
    "bicubic": Interpolation.BICUBIC,
    "lanczos": Interpolation.LANCZOS,
}
SUBSAMPLED = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p")
UNSPECIFIED = 2
MATRICES = (1, 4, 5, 6, 7, 9)
"""The ITU-T H.273 matrices that FFmpeg converts. Any other is nearly always a false label."""
BAND_ROWS = 128
LARGE = 500_000
"""Results of this many pixels are worth the quicker way, which repeats each sample of colour."""


class FrameScaler:
    """Keeps FFmpeg's filter tables from one frame to the next."""

    def __init__(self, width: int, height: int, kernel: Filter) -> None:
        self._size = (width, height)
        self._kernel = KERNELS[kernel]
        self._resizer = VideoReformatter()
        self._converter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        if frame.colorspace not in MATRICES and not frame.format.is_rgb:
            frame.colorspace = UNSPECIFIED
        if frame.interlaced_frame:
            frame = filtered(frame, "field")  # one moment, rather than two woven together
        clear = frame.format.has_palette or any(part.is_alpha for part in frame.format.components)
        if not colour.is_like_srgb(frame.color_primaries, frame.color_trc):
            deep = self._convert(frame, "rgba64le" if clear else "rgb48le")
            pixels = colour.to_srgb(deep[..., :3], frame.color_primaries, frame.color_trc)
            return _blended(pixels, (deep[..., 3] >> 8).astype(np.uint8)) if clear else pixels
        if clear:
            return self._convert(self._over_white(frame), "rgb24")
        if self._keeps_its_colour_detail(frame):
            # Scaling the planes and converting them each have SIMD code; doing both has none.
            planes = self._resizer.reformat(
                frame, *self._size, interpolation=self._kernel, threads=1
            )
            return self._rgb_in_bands(planes)
        return self._convert(frame, "rgb24")

    def _keeps_its_colour_detail(self, frame: av.VideoFrame) -> bool:
        """Whether subsampled colour at the new size holds about all that the source has."""
        pixels = self._size[0] * self._size[1]
        stored = frame.width * frame.height
        even = self._size[0] % 2 == self._size[1] % 2 == 0
        return frame.format.name in SUBSAMPLED and even and pixels >= max(LARGE, stored / 2)

    def _rgb_in_bands(self, frame: av.VideoFrame) -> Pixels:
        """Copying bands into NumPy's huge pages costs less than FFmpeg's page faults."""
        result = np.empty((frame.height, frame.width, 3), np.uint8)
        planes = [_rows_of(plane) for plane in frame.planes]
        steps = [BAND_ROWS * len(plane) // frame.height for plane in planes]
        for number, top in enumerate(range(0, frame.height, BAND_ROWS)):
            parts = (plane[number * n :][:n] for plane, n in zip(planes, steps, strict=True))
            band = av.VideoFrame.from_dlpack(tuple(parts), frame.format.name)
            band.colorspace, band.color_range = frame.colorspace, frame.color_range
            rgb = self._converter.reformat(band, format="rgb24", threads=1)
            result[top : top + BAND_ROWS] = rgb.to_ndarray()
        return result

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


class PartScaler:
    """Scales a part of each frame, given in fractions."""

    def __init__(self, width: int, height: int, kernel: Filter, crop: Box) -> None:
        self._size, self._crop = (width, height), crop
        self._part = FrameScaler(width, height, kernel)
        self._whole = FrameScaler(*fitting.uncropped(crop, width, height), kernel)

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        if self._crop == WHOLE:
            return self._part(frame)
        exact = fitting.is_between_pixels(self._crop, frame.width, frame.height)
        if exact or fitting.waste(self._crop) > fitting.MOST_WASTE:
            return self._part(_cut(frame, self._crop))
        whole, (width, height) = self._whole(frame), self._size
        left = min(round(self._crop[0] * whole.shape[1]), whole.shape[1] - width)
        top = min(round(self._crop[1] * whole.shape[0]), whole.shape[0] - height)
        return np.ascontiguousarray(whole[top : top + height, left : left + width])


def _cut(frame: av.VideoFrame, crop: Box) -> av.VideoFrame:
    left, top, right, bottom = map(round, fitting.in_pixels(crop, frame.width, frame.height))
    # The filter keeps the part within the frame.
    part = f"{max(right - left, 1)}:{max(bottom - top, 1)}:{left}:{top}:exact=1"
    return filtered(frame, "crop", part)


def _blended(pixels: Pixels, opacity: NDArray[np.uint8]) -> Pixels:
    flat = Image.new("RGB", opacity.shape[::-1], "white")
    flat.paste(Image.fromarray(pixels), mask=Image.fromarray(opacity))
    return np.asarray(flat)


def _rows_of(plane: VideoPlane) -> NDArray[np.uint8]:
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
    return rows[: plane.height, : plane.width]
