"""Generated media for tests and benchmarks. Each function returns a file's bytes, or an array."""

from testbed.samples.pictures import (
    QUADRANT_COLOURS,
    collage,
    encoded,
    photo,
    picture,
    quadrants,
    quartered,
)
from testbed.samples.sounds import noise, noise_samples, sound, tone, tone_samples
from testbed.samples.videos import clock_face, clock_video, footage, read_clock, read_index, video

__all__ = [
    "QUADRANT_COLOURS",
    "clock_face",
    "clock_video",
    "collage",
    "encoded",
    "footage",
    "noise",
    "noise_samples",
    "photo",
    "picture",
    "quadrants",
    "quartered",
    "read_clock",
    "read_index",
    "sound",
    "tone",
    "tone_samples",
    "video",
]
