"""Cutting a long recording into segments at its pauses.

Segments never overlap, so no word is heard twice. Only silence is left out between them.
"""

import asyncio
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from omnipipe.media.audio.loudness import STEP
from omnipipe.media.probes import AudioProbe
from omnipipe.media.time_range import TimeRange
from omnipipe.preprocessor.request_media import RequestMedia
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.prompt.conversation import Attachment, Turn

_PAUSE_WIDTHS = (0.04, 0.12, 0.3, 0.6)
"""Seconds. The closure of a `p` or a `t` is quiet at the first width only, and a pause at all."""
_MARGIN = 0.4
"""Seconds of silence that stay with a segment, for the soft ends of words."""
_INAUDIBLE = 1e-4
"""-80 dB: three steps of 16-bit sound."""
_QUIET_SHARE = 1 / 30
"""A level within 30 dB of the recording's loud parts is never silence, however steady it is."""


@dataclass
class Segmenter:
    """Splits a transcription's request. The reply then reads the times from here."""

    longest: float
    duration: float = 0.0
    segments: list[TimeRange] = field(default_factory=list)

    async def __call__(
        self, turns: list[Turn], media: RequestMedia, pool: Pool
    ) -> list[list[Turn]]:
        *context, last = turns
        recording, *instruction = last.parts
        assert isinstance(recording, Attachment) and isinstance(recording.probe, AudioProbe)
        self.duration = recording.probe.seconds
        if self.duration <= self.longest:
            self.segments = [TimeRange(0.0, self.duration)]
            return [turns]
        levels = await media.loudness(recording)
        self.segments = await asyncio.to_thread(cut, levels, self.duration, self.longest)
        excerpts = (media.excerpt(recording, segment) for segment in self.segments)
        return [[*context, replace(last, parts=(each, *instruction))] for each in excerpts]


def cut(levels: NDArray[np.float32], duration: float, longest: float) -> list[TimeRange]:
    """At least one segment, none longer than `longest`. `levels` has the RMS of each STEP."""
    power = np.square(np.nan_to_num(levels, posinf=1.0), dtype=np.float64)
    smooth = np.sqrt(_mean_around(power, _PAUSE_WIDTHS[0]))
    floor, loud = np.percentile(smooth, (5, 95))
    silence = max(_INAUDIBLE, min(2 * floor, loud * _QUIET_SHARE))
    sounds = np.flatnonzero(smooth > silence)
    if not len(sounds):
        return [TimeRange(0.0, min(duration, longest))]
    # Near 1 for any speech, so that a soft speaker's words never beat a loud speaker's pauses.
    speech = power / (power + max(silence, 2 * floor) ** 2)
    cost = np.sum([_mean_around(speech, width) for width in _PAUSE_WIDTHS], axis=0)

    most, margin = int(longest / STEP), round(_MARGIN / STEP)
    finish = min(len(levels), sounds[-1] + 1 + margin)
    segments, at = [], 0
    while at <= sounds[-1]:
        start = max(at, sounds[np.searchsorted(sounds, at)] - margin)
        if finish - start <= most:
            at = finish
        else:
            latest = min(start + most, finish - most // 8)  # leave no scrap for the last one
            at = latest - int(np.argmin(cost[latest : start + most // 3 : -1]))
        end = min(at, sounds[np.searchsorted(sounds, at) - 1] + 1 + margin)
        # The last STEP of a recording is seldom a whole one.
        until = duration if end == len(levels) else min(duration, round(end * STEP, 3))
        segments.append(TimeRange(float(round(start * STEP, 3)), float(until)))
    return segments


def _mean_around(values: NDArray[np.float64], seconds: float) -> NDArray[np.float64]:
    width = round(seconds / STEP)
    return np.convolve(values, np.full(width, 1 / width), "same")
