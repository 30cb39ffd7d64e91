"""The eight ways in which a picture can be stored, and turning it upright."""

from enum import IntEnum

import av
import numpy as np
from numpy.typing import NDArray

from omnipipe.media.ffmpeg.filters import filtered
from omnipipe.media.targets import Box

Pixels = NDArray[np.uint8]
"""Rows, columns, and red, green and blue."""


class Orientation(IntEnum):
    """EXIF's numbers, named for what a viewer must do."""

    KEEP = 1
    MIRROR = 2
    HALF_TURN = 3
    FLIP = 4
    TRANSPOSE = 5
    CLOCKWISE = 6
    TRANSVERSE = 7
    ANTICLOCKWISE = 8

    def size(self, width: int, height: int) -> tuple[int, int]:
        """The upright size for a stored one, and the other way round."""
        return (height, width) if self >= Orientation.TRANSPOSE else (width, height)

    def stored(self, crop: Box) -> Box:
        """Where a part of the upright picture is in the stored one, both in fractions."""
        left, top, right, bottom = crop
        if self >= Orientation.TRANSPOSE:
            left, top, right, bottom = top, left, bottom, right
        if self in _REVERSING_X:
            left, right = 1 - right, 1 - left
        if self in _REVERSING_Y:
            top, bottom = 1 - bottom, 1 - top
        return left, top, right, bottom

    def upright(self, pixels: Pixels) -> Pixels:
        if self in _FILTERS:
            # NumPy moves three-byte pixels several times more slowly than FFmpeg does.
            frame = filtered(av.VideoFrame.from_numpy_buffer(pixels, "rgb24"), *_FILTERS[self])
            pixels = np.asarray(frame.to_ndarray(), np.uint8)
        return pixels[::-1] if self in (Orientation.HALF_TURN, Orientation.FLIP) else pixels


_FILTERS = {
    Orientation.MIRROR: ("hflip", ""),
    Orientation.HALF_TURN: ("hflip", ""),
    Orientation.TRANSPOSE: ("transpose", "cclock_flip"),
    Orientation.CLOCKWISE: ("transpose", "clock"),
    Orientation.TRANSVERSE: ("transpose", "clock_flip"),
    Orientation.ANTICLOCKWISE: ("transpose", "cclock"),
}
# By whether a display matrix swaps the axes, and whether it reverses the stored x and y.
_BY_MATRIX = {
    (False, False, False): Orientation.KEEP,
    (False, True, False): Orientation.MIRROR,
    (False, True, True): Orientation.HALF_TURN,
    (False, False, True): Orientation.FLIP,
    (True, False, False): Orientation.TRANSPOSE,
    (True, False, True): Orientation.CLOCKWISE,
    (True, True, True): Orientation.TRANSVERSE,
    (True, True, False): Orientation.ANTICLOCKWISE,
}
_REVERSING_X = {each for (_, x, _), each in _BY_MATRIX.items() if x}
_REVERSING_Y = {each for (_, _, y), each in _BY_MATRIX.items() if y}


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """The nearest orientation to the frame's display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation.KEEP
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
    swapped = abs(b) > abs(a)
    x, y = (b, c) if swapped else (a, d)
    return _BY_MATRIX[swapped, x < 0, y < 0]
