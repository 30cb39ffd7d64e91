"""The features that audio encoders take, mostly log-mel, computed as the samples arrive."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from omnipipe.media.targets import AudioTarget

Floats = NDArray[np.float32]
Bands = list[tuple[slice, slice, Floats]]
"""A filter bank without most of its zeros: the rows, the bins and the weights of each band."""
Padding = Literal["reflect", "constant"]

TOP_HERTZ = 8000
DECADES = 8
"""The range of power that is kept below the loudest bin of the whole sound."""
USM_FLOOR = 1e-3
BINS_PER_BAND = 16
BATCH = 256
"""Frames transformed at a time, few enough to stay in the processor's cache."""


def log_mel(blocks: Iterable[Floats], target: AudioTarget) -> Floats:
    """The features of exactly `target.samples` samples, as (frames, bins)."""
    match target.features:
        case "whisper":
            return _whisper(blocks, target)
        case "usm":
            return _usm(blocks, target)
        case "waveform":
            return _waveform(blocks, target)


def _whisper(blocks: Iterable[Floats], target: AudioTarget) -> Floats:
    features = np.empty(target.shape, np.float32)
    bands = _slaney_bands(target.rate, target.n_fft, target.bins)
    for rows, spectra in _spectra(blocks, target, target.n_fft, "reflect"):
        squares = spectra.view(np.float32)
        squares *= squares
        for parts, bins, weights in bands:
            np.matmul(squares[:, parts], weights, out=features[rows, bins])
    floor = max(float(features.max(initial=0)) / 10**DECADES, 1e-10)
    # NumPy has vector code for the natural logarithm on more processors than for log10.
    np.log(np.maximum(features, floor, out=features), out=features)
    features *= 1 / (4 * math.log(10))
    features += 1
    return features


def _usm(blocks: Iterable[Floats], target: AudioTarget) -> Floats:
    """It filters magnitudes rather than powers, and pads each window to a power of two."""
    features = np.empty(target.shape, np.float32)
    size = 1 << (target.n_fft - 1).bit_length()
    bands = _htk_bands(target.rate, size, target.bins)
    for rows, spectra in _spectra(blocks, target, size, "constant"):
        magnitudes = np.abs(spectra)
        for parts, bins, weights in bands:
            np.matmul(magnitudes[:, parts], weights, out=features[rows, bins])
    features += USM_FLOOR
    return np.log(features, out=features)


def _waveform(blocks: Iterable[Floats], target: AudioTarget) -> Floats:
    samples, done = np.empty(target.samples, np.float32), 0
    for block in blocks:
        samples[done : done + len(block)] = block
        done += len(block)
    return samples.reshape(target.shape)


def _spectra(
    blocks: Iterable[Floats], target: AudioTarget, size: int, padding: Padding
) -> Iterator[tuple[slice, NDArray[np.complex64]]]:
    """Batches of frames, each with its place among all. The next batch overwrites it."""
    # NumPy transforms in single precision only when it also divides by the length.
    window = (np.hanning(target.n_fft + 1)[:-1] * size).astype(np.float32)
    windowed = np.zeros((BATCH, size), np.float32)
    spectra = np.empty((BATCH, size // 2 + 1), np.complex64)
    done = 0
    for frames in _framed(blocks, target.n_fft, target.hop, padding):
        frames = frames[: target.shape[0] - done]
        count = len(frames)
        np.multiply(frames, window, out=windowed[:count, : target.n_fft])
        np.fft.rfft(windowed[:count], norm="forward", out=spectra[:count])  # type: ignore[arg-type]
        yield slice(done, done + count), spectra[:count]
        done += count


def _framed(blocks: Iterable[Floats], length: int, hop: int, padding: Padding) -> Iterator[Floats]:
    """Batches of overlapping frames, centred on every `hop`th sample."""
    enough = length + BATCH * hop
    pending = np.empty(0, np.float32)
    lead = length // 2
    for block in blocks:
        pending = np.concatenate([pending, block])
        if lead and len(pending) >= enough:
            pending, lead = np.pad(pending, (lead, 0), padding), 0
        while len(pending) >= enough:
            yield sliding_window_view(pending, length)[::hop][:BATCH]
            pending = pending[BATCH * hop :]
    if len(pending) > 1:
        last = sliding_window_view(np.pad(pending, (lead, length // 2), padding), length)[::hop]
        yield from (last[at : at + BATCH] for at in range(0, len(last), BATCH))


@cache
def _slaney_bands(rate: int, n_fft: int, bins: int) -> Bands:
    """Triangles of equal area, on a scale that is linear up to 1 kHz (15 mels).

    They have a row for each real and each imaginary part.
    """
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(TOP_HERTZ / 1000) / growth, bins + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * growth))
    bank = _triangles(rate, n_fft, corners) * 2 / (corners[2:] - corners[:-2])
    return _bands(bank.repeat(2, axis=0))


@cache
def _htk_bands(rate: int, n_fft: int, bins: int) -> Bands:
    """Triangles of equal height, on a scale that is logarithmic in 700 Hz plus the frequency."""
    return _bands(_triangles(rate, n_fft, np.geomspace(700, 700 + TOP_HERTZ, bins + 2) - 700))


def _triangles(rate: int, n_fft: int, corners: NDArray[np.float64]) -> NDArray[np.float64]:
    low, middle, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)[:, None]
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return np.asarray(np.maximum(triangles, 0))


def _bands(bank: NDArray[np.float64]) -> Bands:
    bands = []
    for first in range(0, bank.shape[1], BINS_PER_BAND):
        some_bins = slice(first, first + BINS_PER_BAND)
        used = np.flatnonzero(bank[:, some_bins].any(axis=1))
        parts = slice(used.min(initial=len(bank)), used.max(initial=0) + 1)
        bands.append((parts, some_bins, bank[parts, some_bins].astype(np.float32)))
    return bands
