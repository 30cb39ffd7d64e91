"""Tones and noise of any length, in any container."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np

CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "webm": "libopus",
}
LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}


def tone_samples(seconds=1.0, hertz=440.0, rate=16000, level=0.3):
    times = np.arange(round(seconds * rate)) / rate
    return (level * np.sin(2 * np.pi * hertz * times)).astype(np.float32)


def noise_samples(seconds=1.0, seed=0, rate=16000):
    """Noise whose loudness wanders, so that no two stretches of it look alike to a model."""
    random = np.random.default_rng(seed)
    count = round(seconds * rate)
    knots = random.uniform(0.01, 0.2, int(seconds * 5) + 2)
    loudness = np.interp(np.arange(count) * 5 / rate, np.arange(len(knots)), knots)
    return (loudness * random.standard_normal(count)).clip(-1, 1).astype(np.float32)


def sound_packets(stream, samples, start=0.0):
    """Encodes `samples`, mono or (channels, count), from `start` seconds on. Does not flush."""
    samples = np.atleast_2d(samples).astype(np.float32)
    for at in range(0, samples.shape[1], 4096):
        block = np.ascontiguousarray(samples[:, at : at + 4096])
        frame = av.AudioFrame.from_ndarray(block, "fltp", LAYOUTS[len(samples)])
        frame.sample_rate = stream.rate
        frame.time_base = Fraction(1, stream.rate)
        frame.pts = round(start * stream.rate) + at
        yield from stream.encode(frame)


def sound(samples, rate=16000, container="wav", codec=None, options=None):
    """A file of `samples`, mono or (channels, count). `container` is an FFmpeg muxer's name."""
    file = io.BytesIO()
    layout = LAYOUTS[len(np.atleast_2d(samples))]
    with av.open(file, "w", container, container_options=options) as output:
        stream = output.add_stream(codec or CODECS.get(container, "aac"), rate, layout=layout)
        if codec == "wmav2":
            stream.bit_rate = 128_000  # it has no default
        for packet in sound_packets(stream, samples):
            output.mux(packet)
        output.mux(stream.encode())
    return file.getvalue()


@cache
def tone(seconds=1.0, hertz=440.0, rate=16000, container="wav"):
    return sound(tone_samples(seconds, hertz, rate), rate, container)


@cache
def noise(seconds=1.0, seed=0, rate=16000, container="wav"):
    return sound(noise_samples(seconds, seed, rate), rate, container)
