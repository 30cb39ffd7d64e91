"""Sources through probe and decode, the way a plan takes them."""

import numpy as np

from omnipipe.media import reading
from omnipipe.media.targets import AudioTarget, ImageTarget, VideoTarget
from omnipipe.protocol.settings import MediaLimits

LIMITS = MediaLimits()
RATE = 16000


def probe(source, kind, limits=LIMITS):
    return reading.probe(source, kind, limits)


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


def heard(source):
    seconds = probe(source, "audio").seconds
    return reading.samples(source, AudioTarget(RATE, round(seconds * RATE), 128), LIMITS)


def heard_with_video(source):
    found = probe(source, "video")
    count = round(max(found.seconds, found.audio_seconds) * RATE)
    return reading.samples(source, AudioTarget(RATE, count, 128, with_video=True), LIMITS)


def rms(samples):
    return float(np.sqrt(np.mean(np.square(samples))))


def psnr(ours, theirs):
    error = np.mean(np.square(ours.astype(np.float32) - np.asarray(theirs)))
    return 10 * np.log10(255**2 / max(error, 1e-9))
