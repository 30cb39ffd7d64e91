"""A part of a video or a sound is what the whole has at those times, and is found cheaply."""

from fractions import Fraction
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from omnipipe.media import reading
from omnipipe.media.audio import landmarks, tracks
from omnipipe.media.ffmpeg.clock import Clock
from omnipipe.media.targets import AudioTarget, VideoTarget
from omnipipe.media.time_range import TimeRange
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits
from testbed import decoded, samples
from testbed.decoded import LIMITS, RATE
from testbed.samples.videos import SOUND_RATE
from tests.media import editing
from tests.media.audio.test_audio import sounding

SIZE = (64, 48)
SHORT_GROUPS = {"g": "25"}
VIDEOS = {
    "MP4": {"options": SHORT_GROUPS},
    "open groups": {"options": {"g": "25", "x264-params": "open-gop=1:scenecut=0:b-adapt=0"}},
    "one keyframe": {"options": {"g": "999", "sc_threshold": "0"}},
    "fragments": {"options": SHORT_GROUPS, "container_options": {"movflags": "frag_keyframe"}},
    "Matroska": {"container": "matroska", "options": SHORT_GROUPS},
    "live WebM": {"container": "webm", "options": SHORT_GROUPS, "container_options": {"live": "1"}},
    "MPEG-TS": {"container": "mpegts", "options": SHORT_GROUPS},
    "FLV": {"container": "flv", "options": SHORT_GROUPS},
}


@cache
def clock(name="MP4"):
    """30 s at 10 frames a second, with a tone from 21 s to 22 s."""
    tone = samples.tone_samples(30, rate=SOUND_RATE)
    tone[: 21 * SOUND_RATE] = tone[22 * SOUND_RATE :] = 0
    return samples.clock_video(30, size=SIZE, sounds=[(0, tone)], **VIDEOS[name])


def seen(source, time_range):
    """The probe of the range, and the number of each of its frames."""
    found = decoded.probe(source, "video", time_range=time_range)
    times = found.excerpt.first_frame + np.arange(found.frames) * found.seconds / found.frames
    target = VideoTarget(*SIZE, tuple(times.tolist()), excerpt=found.excerpt)
    return found, [samples.read_index(frame) for frame in decoded.whole(source, target)]


def sound_of(source, found):
    target = AudioTarget(
        RATE, round(found.audio_seconds * RATE), 128, 400, 160, True, found.excerpt
    )
    return reading.samples(source, target, LIMITS)


@pytest.mark.parametrize("name", VIDEOS)
def test_a_range_has_its_own_frames_and_sound(name):
    source = clock(name)
    for start, end, first, last in [(20, 23, 200, 230), (0, 1, 0, 10), (19.85, 99, 199, 299)]:
        found, numbers = seen(source, TimeRange(start, end))
        assert numbers == list(range(first, last + 1))
        assert found.excerpt.whole_seconds == pytest.approx(30, abs=0.01)
        assert found.audio_seconds == pytest.approx(min(end, 30) - start, abs=0.05)
        edges = [21 - start, 22 - start] if start else []
        np.testing.assert_allclose(sounding(sound_of(source, found)), edges, atol=0.05)


def test_formats_without_timestamps_and_animations_have_ranges_too():
    faces = [samples.clock_face(0, n, SIZE) for n in range(40)]
    first, *rest = map(Image.fromarray, faces)
    animations = (
        samples.encoded(first, name, save_all=True, append_images=rest, duration=100)
        for name in ("WEBP", "GIF")
    )
    for source in (samples.video(faces, container="avi"), *animations):
        assert seen(source, TimeRange(2, 2.5))[1] == list(range(20, 26))


def test_time_counts_from_the_first_frame_and_through_joined_recordings():
    faces = [samples.clock_face(0, n, SIZE) for n in range(200)]
    late = samples.video(faces, 7 + np.arange(200) / 10, options=SHORT_GROUPS)
    assert seen(late, TimeRange(15, 15.2))[1] == [150, 151, 152]
    joined = clock("MPEG-TS") * 2
    found, numbers = seen(joined, TimeRange(50, 53))
    assert numbers == list(range(200, 231))
    np.testing.assert_allclose(sounding(sound_of(joined, found)), [1, 2], atol=0.1)


def test_a_range_that_begins_in_a_slide_shows_that_slide():
    slides = samples.video([samples.clock_face(0, n, SIZE) for n in range(6)], fps=Fraction(1, 10))
    assert seen(slides, TimeRange(12, 14))[1] == [1]
    assert seen(slides, TimeRange(12, 39))[1] == [1, 2, 3]
    assert seen(clock(), TimeRange(20.01, 20.02))[1] == [200]


def test_a_file_that_was_cut_off_has_the_ranges_that_are_left():
    source = editing.remuxed([clock("Matroska")], "matroska")
    assert seen(source[: len(source) * 2 // 3], TimeRange(10, 10.1))[1] == [100, 101]


@pytest.mark.parametrize("name", ["MP4", "Matroska"])
def test_a_range_of_a_long_video_reads_few_of_its_packets(name, monkeypatch):
    still = samples.clock_face(0, 0, (32, 32))
    options = VIDEOS[name] | {"options": {"g": "25", "preset": "ultrafast"}}
    silence = [(0, np.zeros(120 * SOUND_RATE, np.float32))]
    source = samples.video([still] * 3000, fps=25, sounds=silence, **options)
    placed, place = [], Clock.place
    monkeypatch.setattr(Clock, "place", lambda *arguments: placed.append(1) or place(*arguments))
    found, _ = seen(source, TimeRange(100, 101))
    sound_of(source, found)
    assert 0 < len(placed) < 1000  # of 8,600


SOUNDS = [("wav", 44100), ("flac", 16000), ("mp3", 22050), ("ogg", 48000), ("ipod", 16000)]
SOUNDS += [("adts", 16000), ("webm", 48000), ("mpegts", 16000), ("ac3", 32000)]


@pytest.mark.parametrize(("container", "rate"), SOUNDS)
def test_adjacent_parts_of_a_sound_add_up_to_the_whole(container, rate, monkeypatch):
    monkeypatch.setattr(landmarks, "SPACING", 3)
    seeks, seek = [], tracks._packets_from
    monkeypatch.setattr(tracks, "_packets_from", lambda *a: seeks.append(seek(*a)) or seeks[-1])
    times = np.arange(14 * rate) / rate
    chirp = 0.3 * np.sin(2 * np.pi * (100 + 40 * times) * times)
    source = samples.sound(chirp, rate, container, "ac3" if container == "ac3" else None)

    cuts = [0, 0.37, 6.5, 9.01, 12, 99]
    parts = [decoded.heard(source, TimeRange(a, b)) for a, b in pairwise(cuts)]

    whole = decoded.heard(source)
    assert sum(map(len, parts)) == len(whole)
    slack = RATE // 1000 if container == "webm" else 0  # its times are whole milliseconds
    for part, cut in zip(parts, cuts, strict=False):
        part = part[: len(part) - slack]
        starts = range(max(0, round(cut * RATE) - slack), round(cut * RATE) + slack + 1)
        # A shift of one sample would give 0.01 or more.
        assert min(decoded.rms(whole[at:][: len(part)] - part) for at in starts) < 0.005
    assert len(seeks) == 3
    assert all(seeks)


def test_a_part_of_a_part_counts_from_that_parts_start():
    source = samples.noise(8)
    outer = decoded.probe(source, "audio", time_range=TimeRange(2, 6))
    inner = landmarks.excerpt_of(outer, TimeRange(1, 99))
    assert inner == decoded.probe(source, "audio", time_range=TimeRange(3, 6))


def test_loudness_shows_where_a_pause_is():
    wave = samples.tone_samples(8, 500)
    wave[5 * RATE : 11 * RATE // 2] = 0
    source = samples.sound(wave)
    found = decoded.probe(source, "audio", time_range=TimeRange(4, 7))
    levels = reading.loudness(source, found, LIMITS)
    assert np.flatnonzero(levels < 0.01).tolist() == list(range(100, 150))
    assert (len(levels), levels[0]) == (300, pytest.approx(0.3 / np.sqrt(2), rel=0.01))


@pytest.mark.parametrize("name", ["MP4", "Matroska", "MPEG-TS"])
@pytest.mark.parametrize("kind", ["video", "audio"])
@pytest.mark.parametrize("start", [31, 1e300])
def test_a_range_after_the_end_is_told_the_length(name, kind, start):
    with pytest.raises(RequestError, match=f"but the {kind} is only 30(.0.)? s long") as refusal:
        decoded.probe(clock(name), kind, time_range=TimeRange(start))
    assert refusal.value.code == "invalid_time_range"


@pytest.mark.parametrize("kind", ["video", "audio"])
def test_the_duration_limit_is_on_the_whole_source(kind):
    with pytest.raises(RequestError, match="max-source-duration"):
        decoded.probe(clock(), kind, MediaLimits(max_source_duration=20), TimeRange(1, 2))
