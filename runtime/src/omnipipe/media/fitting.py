"""Cropping a picture before it is scaled, and padding it afterwards."""

import numpy as np
from numpy.typing import NDArray

from omnipipe.media.targets import WHOLE, Box, Fit

MOST_WASTE = 3
"""A picture is scaled whole and then cut only if that makes at most this many times the pixels."""


def in_pixels(crop: Box, width: float, height: float) -> Box:
    left, top, right, bottom = crop
    return left * width, top * height, right * width, bottom * height


def uncropped(crop: Box, width: int, height: int) -> tuple[int, int]:
    """The size of the whole picture, if this part of it has the size given."""
    left, top, right, bottom = crop
    return round(width / (right - left)), round(height / (bottom - top))


def waste(crop: Box) -> float:
    left, top, right, bottom = crop
    return 1.0 if crop == WHOLE else 1 / ((right - left) * (bottom - top))


def is_between_pixels(crop: Box, width: int, height: int) -> bool:
    return all(abs(edge - round(edge)) < 0.01 for edge in in_pixels(crop, width, height))


def suits_ffmpeg(crop: Box, width: int, height: int) -> bool:
    """FFmpeg cuts only between pixels, either the picture's or those of the scaled whole."""
    return waste(crop) <= MOST_WASTE or is_between_pixels(crop, width, height)


def padded(pixels: NDArray[np.uint8], fit: Fit) -> NDArray[np.uint8]:
    if not any(fit.margins):
        return pixels
    left, top, right, bottom = fit.margins
    height, width, _ = pixels.shape
    canvas = np.empty((top + height + bottom, left + width + right, 3), np.uint8)
    # A line at a time, since NumPy is slow to repeat three bytes.
    line = np.tile(np.array(fit.colour, np.uint8), (canvas.shape[1], 1))
    canvas[:top] = canvas[top + height :] = line
    beside = canvas[top : top + height]
    beside[:, :left], beside[:, left + width :] = line[:left], line[:right]
    beside[:, left : left + width] = pixels
    return canvas
