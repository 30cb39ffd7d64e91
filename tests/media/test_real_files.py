"""Files from real cameras, phones and browsers, against what a person sees and hears in them."""

import json

import numpy as np
import pytest

from omnipipe.media import reading
from tests import needs
from tests.media import decoded
from tests.samples import quadrants, read_clock

MANIFEST = needs.ROOT.parent / "shared/media/manifest.json"
ENTRIES = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else []


def each(kind):
    entries = [entry for entry in ENTRIES if entry["kind"] == kind]
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["file"])


def path_of(entry):
    return needs.shared("media") / entry["file"]


@each("image")
def test_an_image_has_its_true_size_and_colours(entry):
    pixels = decoded.image(path_of(entry))
    assert pixels.shape == (entry["height"], entry["width"], 3)
    np.testing.assert_allclose(quadrants(pixels), entry["quadrants"], atol=2)
    assert reading.kind_of(path_of(entry)) == "image"


@each("audio")
def test_a_sound_has_its_true_length_and_level(entry):
    samples = decoded.heard(path_of(entry))
    assert len(samples) / decoded.RATE == pytest.approx(entry["seconds"], abs=0.03)
    assert decoded.rms(samples) == pytest.approx(entry["rms"], rel=0.05)


@each("video")
def test_a_video_has_its_true_size_timing_colours_and_sound(entry):
    path = path_of(entry)
    found = decoded.probe(path, "video")
    assert (found.width, found.height) == pytest.approx((entry["width"], entry["height"]), abs=1)
    assert (found.frames, found.has_audio) == (entry["frames"], entry["has_audio"])
    assert found.seconds == pytest.approx(entry["seconds"], abs=0.01)

    times = [0, *np.arange(0.25, found.seconds, 0.5)]
    frames = decoded.frames(path, times)
    if "quadrants" in entry:
        np.testing.assert_allclose(quadrants(frames[0]), entry["quadrants"], atol=4)
    if "clock_start" in entry:
        assert [read_clock(frame) for frame in frames] == [
            entry["clock_start"] + int(time) for time in times
        ]
    if entry["has_audio"]:
        start = round(entry["audio_start"] * decoded.RATE)
        samples = decoded.heard_with_video(path)
        end = start + round(entry["audio_seconds"] * decoded.RATE)
        assert found.audio_seconds == pytest.approx(end / decoded.RATE, abs=0.05)
        assert decoded.rms(samples[start:end]) == pytest.approx(entry["audio_rms"], rel=0.05)
        assert not samples[: max(start - 800, 0)].any()
