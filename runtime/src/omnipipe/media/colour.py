"""Wide-gamut and HDR pixels to sRGB. Curves and primaries go by their numbers in ITU-T H.273."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from omnipipe.media.orientation import Pixels

Floats = NDArray[np.float32]

LINEAR, PQ, HLG = 8, 16, 18
REFERENCE_WHITE = 203
"""The nits of a sheet of paper in HDR (ITU-R BT.2408)."""
HLG_PEAK = 1000
KNEE = 0.6
"""Light below this share of reference white is kept as it is; all above shares what is left."""
BAND = 2**15
"""Pixels converted at a time, few enough to stay in the processor's cache."""

_D65 = (0.3127, 0.3290)
_SRGB = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_P3 = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
_WIDE = {9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)), 11: _P3, 12: _P3}


def is_like_srgb(primaries: int, transfer: int) -> bool:
    return primaries not in _WIDE and transfer not in (LINEAR, PQ, HLG)


def to_srgb(pixels: NDArray[np.uint16] | Pixels, primaries: int, transfer: int) -> Pixels:
    """Converts full-range RGB of 8 or 16 bits."""
    light_of = _light_table(transfer, np.iinfo(pixels.dtype).max)
    matrix = _to_srgb_primaries(primaries)
    result = np.empty(pixels.shape, np.uint8)
    rows = max(1, BAND // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        light = light_of.take(pixels[top : top + rows].reshape(-1, 3).T)
        if transfer == HLG:
            # An HLG signal is scene light, which a display raises to its system gamma of 1.2.
            light *= (np.array([0.2627, 0.6780, 0.0593], np.float32) @ light) ** np.float32(0.2)
            light *= HLG_PEAK / REFERENCE_WHITE
        light = matrix @ light
        if transfer in (PQ, HLG):
            light *= _dimming(light.max(axis=0))
        levels = _srgb_table().take((light * 65535).astype(np.int32), mode="clip")
        result[top : top + rows].reshape(-1, 3)[:] = levels.T
    return result


def _dimming(brightest: Floats) -> Floats:
    """Rolls highlights off smoothly towards white. One factor for all channels keeps the hue."""
    excess = np.maximum(brightest - KNEE, 0)
    rolled = KNEE + excess / (1 + excess / (1 - KNEE))
    return np.asarray(rolled / (KNEE + excess), np.float32)


@cache
def _light_table(transfer: int, top: int) -> Floats:
    """Linear light for each code: 1 is reference white, or for HLG the top of the signal."""
    signal = np.linspace(0, 1, top + 1)
    if transfer == PQ:
        root = signal ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
        light = ratio ** (8192 / 1305) * 10000 / REFERENCE_WHITE
    elif transfer == HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, upper)
    elif transfer == LINEAR:
        light = signal
    else:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return np.asarray(light, np.float32)


@cache
def _srgb_table() -> Pixels:
    light = np.linspace(0, 1, 65536)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(255 * signal), np.uint8)


@cache
def _to_srgb_primaries(primaries: int) -> Floats:
    matrix = np.linalg.solve(_to_xyz(_SRGB), _to_xyz(_WIDE.get(primaries, _SRGB)))
    return matrix.astype(np.float32)


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    points = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    return np.asarray(points[:, :3] * np.linalg.solve(points[:, :3], points[:, 3]))
