"""The limits on a source hold to the pixel and the frame, and refusing costs next to nothing."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from omnipipe.media import reading
from omnipipe.media.targets import AudioTarget, ImageTarget, VideoTarget
from omnipipe.media.video import seeking
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB
from testbed import decoded, samples
from testbed.memory import allow_only, in_new_process
from testbed.samples import clock_video, encoded, quartered
from tests.media import editing

PIXELS = r"over the limit of [\d,]+ pixels \(the server's --max-source-pixels\)"
DURATION = r"over the limit of [\d.]+ s \(the server's --max-source-duration\)"


def assert_limit(source, kind, target, complaint, within, past):
    """Both probing and decoding, since a probe may come from a cache or from a false header."""
    decoded.probe(source, kind, within)
    decoded.whole(source, target, within)
    with pytest.raises(RequestError, match=complaint):
        decoded.probe(source, kind, past)
    with pytest.raises(RequestError, match=complaint):
        decoded.whole(source, target, past)


def pixel_limits(count):
    return PIXELS, MediaLimits(max_source_pixels=count), MediaLimits(max_source_pixels=count - 1)


def duration_limits(seconds):
    within, past = (MediaLimits(max_source_duration=seconds - less) for less in (0, 0.01))
    return DURATION, within, past


@pytest.mark.parametrize("container", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("size", [(96, 64), (97, 65)])
def test_an_image_of_just_the_most_pixels_passes(container, size):
    source = encoded(quartered(*size), container)
    assert_limit(source, "image", ImageTarget(32, 32), *pixel_limits(size[0] * size[1]))


@pytest.mark.parametrize("container", ["mp4", "webm", "mpegts", "h264"])
def test_a_video_of_just_the_most_pixels_passes(container):
    source = clock_video(1, size=(162, 98), container=container)
    assert_limit(source, "video", VideoTarget(32, 32, (0, 0.5)), *pixel_limits(162 * 98))


@pytest.mark.parametrize("container", ["mp4", "webm", "avi"])
@pytest.mark.parametrize("sound", [False, True])
def test_a_video_of_just_the_longest_duration_passes(container, sound):
    source = clock_video(3, container=container, sound=sound and container != "avi")
    assert_limit(source, "video", VideoTarget(32, 32, (0, 1)), *duration_limits(3))


def test_an_animation_of_just_the_longest_duration_passes():
    second = Image.new("RGB", (96, 64))
    source = encoded(quartered(), "WEBP", save_all=True, append_images=[second], duration=1500)
    assert_limit(source, "video", VideoTarget(32, 32, (0, 2)), *duration_limits(3))


@pytest.mark.parametrize("container", ["wav", "flac", "mp3", "ogg"])
def test_a_sound_of_just_the_longest_duration_passes(container):
    source = samples.tone(3, container=container)
    assert_limit(source, "audio", AudioTarget(16000, 48000, 128), *duration_limits(3))


def test_a_header_that_understates_the_duration_does_not_get_past_the_limit():
    source = editing.with_matroska_duration(clock_video(9, container="webm"), 1)
    with pytest.raises(RequestError, match=DURATION):
        decoded.probe(source, "video", MediaLimits(max_source_duration=5))


def growing(container, size):
    parts = [
        samples.video([np.zeros((height, width, 3), np.uint8)], [time], container=container)
        for time, (width, height) in enumerate([(64, 48), size])
    ]
    return editing.remuxed(parts, container)


@pytest.mark.parametrize("container", ["webm", "mpegts"])
@pytest.mark.parametrize("size", [(160, 96), (1280, 720)])
def test_frames_that_grow_past_the_limit_in_mid_stream_are_refused(container, size):
    limits, target = MediaLimits(max_source_pixels=10_000), VideoTarget(32, 32, (0, 1))
    with pytest.raises(RequestError, match=PIXELS):
        decoded.whole(growing(container, size), target, limits)


def test_frames_may_not_outgrow_the_memory_that_was_set_aside(monkeypatch):
    monkeypatch.setattr(seeking, "GROWTH_PIXELS", 10_000)
    with pytest.raises(RequestError, match="grow past 10,000 pixels in mid-stream"):
        decoded.frames(growing("webm", (1280, 720)), [0, 1])


def white_png(width, height, animated=False):
    """A real picture, at a bit a pixel. Decoded, it takes a byte a pixel."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    rows = zlib.compress((b"\0" + b"\xff" * -(-width // 8)) * height, 1)
    cleared_frame = b"fcTL" + struct.pack(">5I2H2B", 0, width, height, 0, 0, 1, 10, 1, 0)
    timing = (b"acTL" + struct.pack(">II", 1, 0), cleared_frame) if animated else ()
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, *timing, b"IDAT" + rows, b"IEND")))


def jpeg_declaring(width, height):
    source = encoded(quartered(), "JPEG")
    at = source.index(b"\xff\xc0") + 5
    return source[:at] + struct.pack(">HH", height, width) + source[at + 4 :]


def icon_holding(png):
    return struct.pack("<HHHBBBBHHII", 0, 1, 1, 16, 16, 0, 0, 1, 32, len(png), 22) + png


def slides(seconds):
    return samples.video([samples.clock_face(0)] * 3, [0, 1, seconds - 0.1], container="webm")


def silence(seconds):
    return samples.sound(np.zeros(round(seconds * 1000), np.float32), 1000, "flac")


def probed_in_little_memory(cases):
    reading.probe(samples.photo(), "image", decoded.LIMITS)
    reading.probe(clock_video(1), "video", decoded.LIMITS)
    allow_only(40 * MiB)
    outcomes = []
    for source, kind, limits in cases:
        try:
            outcomes.append(reading.probe(source, kind, limits))
        except RequestError as refusal:
            outcomes.append(refusal)
    return outcomes


def test_the_default_limits_are_decided_in_far_less_memory_than_decoding_takes():
    default, narrow = MediaLimits(), MediaLimits(max_source_pixels=8192 * 4352 - 1)
    large_frame = samples.video(
        [np.zeros((4352, 8192, 3), np.uint8)], options={"preset": "ultrafast"}
    )
    within = [
        (white_png(20000, 12500), "image", default),
        (jpeg_declaring(20000, 12500), "image", default),
        (slides(7200), "video", default),
        (silence(7200), "audio", default),
    ]
    too_large = [
        (white_png(20000, 12501), "image", default),
        (white_png(20000, 12501), "video", default),
        (white_png(20000, 12501, animated=True), "image", default),
        (icon_holding(white_png(20000, 12501)), "image", default),
        (jpeg_declaring(20001, 12500), "image", default),
        (large_frame, "video", narrow),
    ]
    too_long = [(slides(7200.1), "video", default), (silence(7200.1), "audio", default)]

    png, jpeg, video, sound, *refusals = in_new_process(
        probed_in_little_memory, within + too_large + too_long
    )

    assert png.width * png.height == jpeg.width * jpeg.height == 250_000_000
    assert video.seconds == sound.seconds == 7200
    complaints = [PIXELS] * len(too_large) + [DURATION] * len(too_long)
    for refusal, complaint in zip(refusals, complaints, strict=True):
        with pytest.raises(RequestError, match=complaint):
            raise refusal
        assert refusal.code == "limit_exceeded"
