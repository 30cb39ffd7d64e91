"""Whatever has happened to a file, reading it gives the planned shape or a RequestError."""

import os
import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from omnipipe.media import reading
from omnipipe.media.targets import AudioTarget, ImageTarget, VideoTarget
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits
from testbed import decoded, samples

COPIES = int(os.environ.get("DAMAGED_COPIES", "40"))
LIMITS = MediaLimits(max_source_pixels=2_000_000, max_source_duration=60)
SIZE = (96, 64)


def animation(container):
    first, *rest = (Image.fromarray(samples.clock_face(n, n, SIZE)) for n in range(3))
    return samples.encoded(first, container, save_all=True, append_images=rest, duration=100)


def original(kind, container):
    if kind == "image":
        return samples.photo("cat", SIZE, container)
    if kind == "audio":
        return samples.tone(0.5, rate=48000, container=container)
    if container.isupper():
        return animation(container)
    return samples.clock_video(1, size=SIZE, sound=container != "avi", container=container)


def damaged(source, seed):
    chance = random.Random(seed)
    content = bytearray(source)

    def place():
        """Most of what a parser believes is near one end or the other."""
        near = int(len(content) * chance.random() ** 3)
        return chance.choice([near, near, len(content) - 1 - near])

    match seed % 4:
        case 0:
            del content[place() :]
        case 1:
            for _ in range(chance.randint(1, 8)):
                content[place()] = chance.randrange(256)
        case 2:
            at = place()
            content[at : at + 4] = chance.choice(
                [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\0\0"]
            )
        case 3:
            at = place()
            del content[at : at + chance.randint(1, 200)]
    return bytes(content)


def read(source, kind):
    reading.kind_of(source)
    found = decoded.probe(source, kind, LIMITS)
    if kind == "image":
        decoded.whole(source, ImageTarget(64, 64), LIMITS)
        return
    assert 0 < found.seconds <= 60.001
    if kind == "video":
        times = tuple(np.linspace(0, found.seconds, 4, endpoint=False).tolist())
        decoded.whole(source, VideoTarget(32, 32, times), LIMITS)
    if kind == "audio" or found.has_audio:
        count = max(160, round(found.seconds * 16000))
        target = AudioTarget(16000, count, 128, with_video=kind == "video")
        assert np.isfinite(decoded.whole(source, target, LIMITS)).all()


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("kind", "container"),
    [
        *[
            ("image", name)
            for name in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF", "AVIF")
        ],
        *[("video", name) for name in ("mp4", "webm", "matroska", "mpegts", "avi")],
        *[("video", name) for name in ("GIF", "WEBP", "PNG")],
        *[("audio", name) for name in ("wav", "flac", "mp3", "ogg", "webm", "ipod")],
    ],
)
def test_a_damaged_file_is_read_or_refused(kind, container):
    source = original(kind, container)
    outcomes = Counter()
    for seed in range(COPIES):
        try:
            read(damaged(source, seed), kind)
            outcomes["read"] += 1
        except RequestError as refusal:
            outcomes[refusal.code] += 1
    assert outcomes["invalid_media"]
    assert set(outcomes) <= {"read", "invalid_media", "limit_exceeded"}
