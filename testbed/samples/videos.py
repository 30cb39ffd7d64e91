"""Videos whose frames show their own time, and footage that is as hard to decode as a camera's."""

import contextlib
import io
import itertools
import os
from fractions import Fraction
from functools import cache

import av
import numpy as np

from testbed.samples.pictures import QUADRANT_COLOURS, picture, quartered
from testbed.samples.sounds import CODECS, sound_packets, tone_samples

INDEX_BITS = 16
SOUND_RATE = 48000
QUICK = {
    "libx264": {"preset": "veryfast"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "libsvtav1": {"preset": "11", "svtav1-params": "lp=1"},
}


def clock_face(seconds, index=0, size=(160, 96)):
    """Red and blue above; tens and units of seconds as greys below; `index` in a band of bits."""
    width, height = size
    greys = [(20 + 24 * digit,) * 3 for digit in divmod(int(seconds) % 100, 10)]
    pixels = np.array(quartered(width, height, (*QUADRANT_COLOURS[:2], *greys)))
    bits = index >> (np.arange(width) * INDEX_BITS // width) & 1
    pixels[height * 7 // 8 :] = 255 * bits[:, None]
    return pixels


def read_clock(pixels):
    """The whole seconds that a clock face shows, at any size."""
    height, width = pixels.shape[:2]
    tens, units = (pixels[height * 11 // 16, width * n // 4].mean() for n in (1, 3))
    return 10 * round((tens - 20) / 24) + round((units - 20) / 24)


def read_index(pixels):
    """Which frame of its video a clock face is."""
    height, width = pixels.shape[:2]
    centres = ((np.arange(INDEX_BITS) + 0.5) * width / INDEX_BITS).astype(int)
    bits = pixels[height * 15 // 16, centres].mean(axis=1) > 127
    return int(bits @ (1 << np.arange(INDEX_BITS)))


def video(
    frames,
    times=None,
    *,
    fps=10,
    container="mp4",
    codec=None,
    pixel_format="yuv420p",
    options=None,
    container_options=None,
    sounds=(),
    prepare=None,
):
    """A file of `frames` (RGB arrays or PyAV frames), shown at `times` or else at `fps`.

    `sounds` are (start in seconds, mono samples at SOUND_RATE); `prepare` may change the stream.
    """
    file = io.BytesIO()
    codec = codec or ("libvpx" if container == "webm" else "libx264")
    tick = 1 / Fraction(fps) if times is None else Fraction(1, 1000)
    stamps = itertools.count() if times is None else (round(time / tick) for time in times)
    frames = (
        av.VideoFrame.from_ndarray(np.ascontiguousarray(f)) if isinstance(f, np.ndarray) else f
        for f in frames
    )
    first = next(frames)
    with (
        _same_policy(),
        av.open(file, "w", container, container_options=container_options) as output,
    ):
        stream = output.add_stream(codec, Fraction(fps), QUICK.get(codec, {}) | (options or {}))
        stream.width, stream.height, stream.pix_fmt = first.width, first.height, pixel_format
        stream.codec_context.time_base = tick
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(stream)
        packets = []
        if sounds:
            track = output.add_stream(CODECS.get(container, "aac"), SOUND_RATE, layout="mono")
            for start, samples in sounds:
                packets += sound_packets(track, samples, start)
            packets += track.encode()
        for frame, stamp in zip(itertools.chain([first], frames), stamps, strict=False):
            frame.pts, frame.time_base, frame.pict_type = stamp, tick, 0
            packets += stream.encode(frame)
        packets += stream.encode()
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return file.getvalue()


@contextlib.contextmanager
def _same_policy():
    """As root, SVT-AV1 makes its caller real-time, which servers started later inherit and spin."""
    policy, parameters = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy, parameters)


def clock_video(seconds=4.0, fps=10, size=(160, 96), *, sound=False, hertz=440.0, **options):
    """Clock faces, with a tone throughout if `sound`. Takes the options of `video` too."""
    count = max(1, round(seconds * fps))
    if sound:
        options["sounds"] = [(0.0, tone_samples(seconds, hertz, SOUND_RATE))]
    return video((clock_face(n / fps, n, size) for n in range(count)), fps=fps, **options)


@cache
def footage(seconds=2.0, fps=10, size=(320, 180), name="cat"):
    """H.264 of a camera that wanders over a photograph."""
    width, height = size
    scene = np.asarray(picture(name, (width * 3 // 2, height * 3 // 2)))

    def view(time):
        x = round(width / 4 * (1 + np.sin(time / 2)))
        y = round(height / 4 * (1 + np.cos(time / 3)))
        return scene[y : y + height, x : x + width][:height, :width]

    return video((view(n / fps) for n in range(round(seconds * fps))), fps=fps)
