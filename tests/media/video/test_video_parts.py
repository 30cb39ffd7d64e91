"""Parts that are decoded apart give the pixels of the whole."""

from functools import cache

import numpy as np
import pytest

from omnipipe.media.targets import VideoTarget
from omnipipe.media.time_range import TimeRange
from omnipipe.media.video import parts, seeking
from testbed import decoded, samples
from testbed.decoded import LIMITS

TIMES = tuple(np.arange(0.1, 8, 0.7).tolist())
TARGET = VideoTarget(48, 32, TIMES)


@cache
def clip(container="mp4", codec="libx264", **options):
    options = {"g": "10", "sc_threshold": "0"} | options
    if codec == "libx265":
        options["x265-params"] = "log-level=none:pools=none:keyint=10:bframes=0"
    return samples.clock_video(8, 10, (64, 48), container=container, codec=codec, options=options)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "LEAST_STARTS", 1e-3)


@pytest.fixture
def packets(monkeypatch):
    """The number of each packet that is decoded as more than a header."""
    numbers, decode = [], seeking.Player.decode

    def counting(player, packet):
        if packet is not None and player.decoder.skip_frame != "ALL":
            numbers.append(packet.pts)
        return decode(player, packet)

    monkeypatch.setattr(seeking.Player, "decode", counting)
    return numbers


def skimmed(source, division):
    return np.array([frame for part in division.parts for frame in division.skim(source, part)])


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp4", "libx264", {}),
        ("mp4", "libx264", {"x264-params": "open-gop=1:b-adapt=0:bframes=3"}),
        ("mp4", "libx265", {}),
        ("mp4", "mpeg4", {"bf": "2"}),
        ("matroska", "libx264", {}),
        ("webm", "libvpx-vp9", {}),
        ("mpegts", "libx264", {}),
    ],
    ids=str,
)
def test_the_parts_decode_the_packets_and_give_the_pixels_of_the_whole(
    container, codec, options, packets
):
    source = clip(container, codec, **options)
    division = parts.divide(source, TARGET, LIMITS, workers=2)
    assert len(division.parts) > 2
    packets.clear()
    apart, decoded_apart = skimmed(source, division), packets.copy()
    packets.clear()
    assert np.array_equal(apart, decoded.whole(source, TARGET))
    assert decoded_apart == packets


@pytest.mark.usefixtures("small_parts")
def test_a_time_range_of_a_turned_video_with_repeated_frames_is_divided():
    options = {"g": "10", "sc_threshold": "0"}
    source = samples.clock_video(
        30, 10, (64, 48), options=options, prepare=lambda stream: stream.set_display_rotation(90)
    )
    excerpt = decoded.probe(source, "video", time_range=TimeRange(20, 28)).excerpt
    target = VideoTarget(24, 32, tuple(sorted(20 + time for time in TIMES * 2)), excerpt=excerpt)
    division = parts.divide(source, target, LIMITS, workers=3)
    assert len(division.parts) > 2
    assert np.array_equal(skimmed(source, division), decoded.whole(source, target))


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("source", [{"g": "1000"}, {"container": "h264"}], ids=str)
def test_a_video_with_one_keyframe_or_no_timestamps_is_one_part(source):
    assert parts.divide(clip(**source), TARGET, LIMITS, workers=2).parts == (range(len(TIMES)),)


def test_little_work_is_not_worth_a_second_part():
    assert len(parts.divide(clip(), TARGET, LIMITS, workers=8).parts) == 1


def test_a_picture_sent_as_video_is_not_divided():
    assert parts.divide(samples.photo(), VideoTarget(48, 32, (0,)), LIMITS, workers=2) is None
