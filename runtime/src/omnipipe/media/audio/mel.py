"""Whisper's log-mel features, computed as the samples arrive."""

import math
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from omnipipe.media.targets import AudioTarget

Floats = NDArray[np.float32]

TOP_HERTZ = 8000
DECADES = 8
"""The range of power that is kept below the loudest bin of the whole sound."""
BINS_PER_BAND = 16
BATCH = 256
"""Frames transformed at a time, few enough to stay in the processor's cache."""


def log_mel(blocks: Iterable[Floats], target: AudioTarget) -> Floats:
    """The features of exactly `target.samples` samples, as (frames, bins)."""
    features = np.empty(target.shape, np.float32)
    # NumPy transforms in single precision only when it also divides by the length.
    window = (np.hanning(target.n_fft + 1)[:-1] * target.n_fft).astype(np.float32)
    bands = _bands(target.rate, target.n_fft, target.bins)
    windowed = np.empty((BATCH, target.n_fft), np.float32)
    spectra = np.empty((BATCH, target.n_fft // 2 + 1), np.complex64)
    done = 0
    for frames in _framed(blocks, target.n_fft, target.hop):
        frames = frames[: len(features) - done]
        count = len(frames)
        np.multiply(frames, window, out=windowed[:count])
        np.fft.rfft(windowed[:count], norm="forward", out=spectra[:count])  # type: ignore[arg-type]
        squares = spectra[:count].view(np.float32)
        squares *= squares
        for parts, bins, weights in bands:
            np.matmul(squares[:, parts], weights, out=features[done : done + count, bins])
        done += count
    floor = max(float(features.max(initial=0)) / 10**DECADES, 1e-10)
    # NumPy has vector code for the natural logarithm on more processors than for log10.
    np.log(np.maximum(features, floor, out=features), out=features)
    features *= 1 / (4 * math.log(10))
    features += 1
    return features


def _framed(blocks: Iterable[Floats], length: int, hop: int) -> Iterator[Floats]:
    """Batches of overlapping frames, centred on every `hop`th sample, the ends mirrored."""
    enough = length + BATCH * hop
    pending = np.empty(0, np.float32)
    lead = length // 2
    for block in blocks:
        pending = np.concatenate([pending, block])
        if lead and len(pending) >= enough:
            pending, lead = np.pad(pending, (lead, 0), "reflect"), 0
        while len(pending) >= enough:
            yield sliding_window_view(pending, length)[::hop][:BATCH]
            pending = pending[BATCH * hop :]
    if len(pending) > 1:
        last = sliding_window_view(np.pad(pending, (lead, length // 2), "reflect"), length)[::hop]
        yield from (last[at : at + BATCH] for at in range(0, len(last), BATCH))


@cache
def _bands(rate: int, n_fft: int, bins: int) -> list[tuple[slice, slice, Floats]]:
    """The filter bank without most of its zeros, with a row for each real and imaginary part."""
    bank = _filter_bank(rate, n_fft, bins).repeat(2, axis=0)
    bands = []
    for first in range(0, bins, BINS_PER_BAND):
        some_bins = slice(first, first + BINS_PER_BAND)
        used = np.flatnonzero(bank[:, some_bins].any(axis=1))
        parts = slice(used.min(initial=len(bank)), used.max(initial=0) + 1)
        bands.append((parts, some_bins, bank[parts, some_bins].copy()))
    return bands


def _filter_bank(rate: int, n_fft: int, bins: int) -> Floats:
    """Slaney's triangles of equal area, on a scale that is linear up to 1 kHz (15 mels)."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(TOP_HERTZ / 1000) / growth, bins + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * growth))
    low, middle, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)[:, None]
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return np.asarray(np.maximum(triangles, 0) * 2 / (high - low), np.float32)
