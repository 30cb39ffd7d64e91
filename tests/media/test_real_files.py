"""Files from real cameras, phones and browsers, against what a person sees and hears in them."""

import json

import numpy as np
import pytest
from PIL import Image

from omnipipe.media import reading
from testbed import decoded, needs
from testbed.samples import quadrants, read_clock
from tests.media.asking import asked, inspected

MANIFEST = needs.ROOT.parent / "shared/media/manifest.json"
ENTRIES = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else []


def each(*kinds):
    entries = [entry for entry in ENTRIES if entry["kind"] in kinds]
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


@pytest.mark.slow
@each("image", "audio", "video")
def test_inspect_shows_what_a_person_sees_and_hears(entry, tiny_omni, tmp_path):
    report, frames, sound = inspected(path_of(entry), entry["kind"], tiny_omni, tmp_path)

    for name, within in (("width", 1), ("height", 1), ("seconds", 0.1)):
        assert report["source"].get(name) == pytest.approx(entry.get(name), abs=within)
    assert len(frames) == report["planned"].get("frames", 0)
    if "quadrants" in entry:
        shown, size = frames[0], (entry["width"], entry["height"])
        if min(size) <= 3:  # scaling has moved the line between the quarters
            shown = Image.fromarray(shown).resize(size, Image.Resampling.NEAREST)
        np.testing.assert_allclose(quadrants(shown), entry["quadrants"], atol=8)
    if "clock_start" in entry:
        for frame, time in zip(frames, report["planned"]["timestamps"], strict=True):
            assert read_clock(frame) == entry["clock_start"] + int(time + 0.002)
    if entry["kind"] == "audio":
        heard = sound[: round(entry["seconds"] * decoded.RATE)]
        assert decoded.rms(heard) == pytest.approx(entry["rms"], rel=0.05)
    elif entry.get("has_audio"):
        start, count = (round(entry[f"audio_{n}"] * decoded.RATE) for n in ("start", "seconds"))
        assert decoded.rms(sound[start:][:count]) == pytest.approx(entry["audio_rms"], rel=0.05)
    else:
        assert sound is None


@pytest.mark.slow
@each("image", "audio", "video")
def test_the_api_answers_about_it(entry, client):
    # Few pixels, for the thinker's sake: it runs on the CPU here.
    options = {"image_max_pixels": 2**18, "video_max_pixels": 2**17, "video_max_frames": 4}
    assert asked(client, path_of(entry), entry["kind"], **options).usage.completion_tokens == 2
