"""Sources through probe and decode, the way a plan takes them."""

import numpy as np

from omnipipe.media import reading
from omnipipe.media.targets import AudioTarget, ImageTarget, VideoTarget
from omnipipe.media.time_range import ALL
from omnipipe.protocol.settings import MediaLimits

LIMITS = MediaLimits()
RATE = 16000


def probe(source, kind, limits=LIMITS, time_range=ALL):
    return reading.probe(source, kind, limits, time_range)


def whole(source, target, limits=LIMITS):
    slices = list(reading.decode(source, target, limits))
    assert all(part.flags.c_contiguous for part in slices)
    data = np.concatenate(slices)
    assert data.shape == target.shape
    assert data.dtype == (np.float32 if isinstance(target, AudioTarget) else np.uint8)
    return data


def image(source, size=None, **options):
    found = probe(source, "image")
    return whole(source, ImageTarget(*size or (found.width, found.height), **options))[0]


def frames(source, times, size=None):
    found = probe(source, "video")
    return whole(source, VideoTarget(*size or (found.width, found.height), tuple(times)))


def heard(source, time_range=ALL):
    found = probe(source, "audio", time_range=time_range)
    target = AudioTarget(RATE, round(found.seconds * RATE), 128, excerpt=found.excerpt)
    return reading.samples(source, target, LIMITS)


def heard_with_video(source):
    found = probe(source, "video")
    count = round(max(found.seconds, found.audio_seconds) * RATE)
    return reading.samples(source, AudioTarget(RATE, count, 128, with_video=True), LIMITS)


def rms(samples):
    return float(np.sqrt(np.mean(np.square(samples))))


def psnr(ours, theirs):
    error = np.mean(np.square(ours.astype(np.float32) - np.asarray(theirs)))
    return 10 * np.log10(255**2 / max(error, 1e-9))
