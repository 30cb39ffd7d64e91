"""Sounds whose rate, channels or codec change part way."""

import numpy as np
import pytest

from omnipipe.media.time_range import TimeRange
from omnipipe.protocol.errors import RequestError
from testbed import decoded, samples
from testbed.decoded import RATE, heard, rms
from tests.media.audio.test_audio import TONE_RMS, pitch

PITCHES = (440, 880, 660)
JOINS = {
    "ADTS rises": ("adts", [("aac", 16000, 1), ("aac", 44100, 2)]),
    "ADTS falls and rises": ("adts", [("aac", 48000, 2), ("aac", 22050, 1), ("aac", 32000, 1)]),
    "ADTS channels": ("adts", [("aac", 44100, 1), ("aac", 44100, 2)]),
    "LATM": ("latm", [("aac", 24000, 1), ("aac", 48000, 1)]),
    "MP3": ("mp3", [("libmp3lame", 22050, 1), ("libmp3lame", 48000, 2)]),
    "AC-3": ("ac3", [("ac3", 32000, 1), ("ac3", 48000, 2)]),
    "E-AC-3": ("eac3", [("eac3", 48000, 2), ("eac3", 32000, 1)]),
    "MPEG-TS": ("mpegts", [("aac", 16000, 1), ("aac", 44100, 2)]),
    "FLAC": ("flac", [("flac", 16000, 1), ("flac", 44100, 2)]),
    "Opus channels": ("ogg", [("libopus", 48000, 1), ("libopus", 48000, 2), ("libopus", 48000, 1)]),
    "Ogg rates": ("ogg", [("flac", 44100, 1), ("flac", 16000, 1)]),
    "Ogg codecs": ("ogg", [("flac", 22050, 2), ("libopus", 48000, 1)]),
}


def joined(container, forms):
    return b"".join(
        samples.sound([samples.tone_samples(3, hertz, rate)] * channels, rate, container, codec)
        for hertz, (codec, rate, channels) in zip(PITCHES, forms, strict=False)
    )


@pytest.mark.parametrize(("container", "forms"), JOINS.values(), ids=JOINS)
def test_each_stretch_plays_for_its_own_time_at_its_own_pitch(container, forms):
    source = joined(container, forms)
    wave = heard(source)
    assert len(wave) / RATE == pytest.approx(3.05 * len(forms), abs=0.05 * len(forms) + 0.01)
    for number, hertz in enumerate(PITCHES[: len(forms)]):
        start, end = 3 * number + 0.3, 3 * number + 2.8
        for part in (
            wave[int(start * RATE) : int(end * RATE)],
            heard(source, TimeRange(start, end)),
        ):
            assert pitch(part) == pytest.approx(hertz, abs=2)
            assert rms(part) == pytest.approx(TONE_RMS, rel=0.06)


def test_a_chain_is_held_to_the_duration_limit_as_a_whole():
    limits = decoded.MediaLimits(max_source_duration=7)
    with pytest.raises(RequestError, match="max-source-duration"):
        decoded.probe(joined(*JOINS["Opus channels"]), "audio", limits)


def test_an_ogg_video_that_changes_form_is_not_called_damaged():
    def clip(hertz, rate):
        sounds = [(0, samples.tone_samples(2, hertz, 48000))]
        faces = [np.asarray(samples.quartered(*rate))] * 20
        return samples.video(faces, container="ogg", codec="libvpx", sounds=sounds)

    with pytest.raises(RequestError, match="joins streams of different forms"):
        decoded.probe(clip(440, (96, 64)) + clip(880, (64, 48)), "video")
