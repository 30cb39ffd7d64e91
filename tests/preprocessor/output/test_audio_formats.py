import io
from typing import get_args

import av
import numpy as np
import pytest

from omnipipe.preprocessor.output import audio_formats

RATE = 24_000
FILES = [form for form in get_args(audio_formats.Format) if form != "pcm16"]
TONE = (0.5 * np.sin(2 * np.pi * 440 * np.arange(3 * RATE) / RATE)).astype(np.float32)


def played(content):
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(io.BytesIO(content)) as file:
        frames = [out for f in (*file.decode(audio=0), None) for out in resampler.resample(f)]
    return np.concatenate([np.zeros(0), *(frame.to_ndarray()[0] for frame in frames)])


@pytest.mark.parametrize("form", FILES)
def test_each_format_plays_as_the_waveform(form):
    heard = played(audio_formats.encode(TONE, RATE, form))
    if form == "aac":  # its container cannot say how much is the encoder's padding
        heard = heard[1024 : 1024 + len(TONE)]
    assert len(heard) == len(TONE)
    assert np.std(heard - TONE) < (1e-4 if form in ("wav", "flac") else 0.03)


@pytest.mark.parametrize("form", FILES)
def test_an_answer_with_nothing_to_say_is_a_file_of_silence(form):
    assert not played(audio_formats.encode(TONE[:0], RATE, form)).round(3).any()


def test_samples_past_full_scale_are_clipped():
    content = audio_formats.encode(np.array([2, -2, np.nan, 0.5], np.float32), RATE, "pcm16")
    assert np.frombuffer(content, "<i2").tolist() == [32767, -32767, 0, 16384]
