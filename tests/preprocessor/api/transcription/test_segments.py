"""Where a long recording is cut, and how its segments are written as subtitles."""

import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.media import reading
from omnipipe.media.audio.landmarks import excerpt_of
from omnipipe.media.audio.loudness import STEP
from omnipipe.media.audio.mel import log_mel
from omnipipe.media.targets import AudioTarget
from omnipipe.media.time_range import TimeRange
from omnipipe.preprocessor.api.transcription import subtitles
from omnipipe.preprocessor.api.transcription.segments import cut
from testbed import decoded, needs, samples

RATE = 16000
SPEECH = (
    "and so my fellow americans ask not what your country can do for you "
    "ask what you can do for your country"
)


def talk(seed, noise):
    """Levels of words in phrases, by a loud and a quiet speaker; and each word's steps.

    Every word has a silent closure in it, as `p` and `t` do, that is longer than the gap after it.
    """
    random = np.random.default_rng(seed)
    levels, words = [0.0] * random.integers(300), []
    for _ in range(random.integers(10, 60)):
        level = random.choice([0.2, 0.01])
        for _ in range(random.integers(1, 5)):
            word = level * random.uniform(0.5, 1, random.integers(25, 50))
            word[10:16] = 0
            words.append((len(levels), len(levels) + len(word)))
            levels += [*word, 0.0, 0.0]
        levels += [0.0] * random.choice([25, 40, 100, 4000], p=[0.5, 0.3, 0.17, 0.03])
    return np.hypot(levels, noise * random.uniform(0.8, 1.2, len(levels))).astype("f4"), words


@given(st.integers(0, 10_000), st.sampled_from([0, 0.001]), st.sampled_from([5, 12.345, 30]))
def test_every_word_is_whole_in_exactly_one_segment(seed, noise, longest):
    levels, words = talk(seed, noise)
    segments = cut(levels, len(levels) * STEP, longest)
    assert all(one.end <= other.start for one, other in pairwise(segments))
    assert all(each.end - each.start <= longest + 1e-6 for each in segments)
    for first, last in words:
        holding = [s for s in segments if s.start <= first * STEP and last * STEP <= s.end + 1e-6]
        assert len(holding) == 1


def test_sound_with_no_pause_is_covered_to_its_last_sample():
    segments = cut(np.full(9001, 0.1, "f4"), 90.004, 30)
    assert (segments[0].start, segments[-1].end) == (0, 90.004)
    assert all(one.end == other.start for one, other in pairwise(segments))
    assert all(3 < each.end - each.start <= 30 for each in segments)


def test_long_silences_are_left_out_and_the_times_are_those_of_the_sound():
    levels = np.full(30_000, 0.0005, "f4")
    levels[6000:8000] = levels[20_000:20_500] = 0.1
    times = [(each.start, each.end) for each in cut(levels, 300, 30)]
    assert np.array(times) == pytest.approx(np.array([(59.6, 80.4), (199.6, 205.4)]), abs=0.05)
    assert cut(np.zeros(30_000, "f4"), 300, 30) == [TimeRange(0, 30)]


def test_no_text_can_break_a_subtitle_file():
    cues = [
        (TimeRange(0, 1), " \n"),
        (TimeRange(59.9996, 3661.5), " a <b> &\n\n2 --> c"),
    ]
    assert subtitles.srt(cues) == "1\n00:01:00,000 --> 01:01:01,500\na <b> & 2 → c\n\n"
    assert subtitles.vtt(cues) == (
        "WEBVTT\n\n00:01:00.000 --> 01:01:01.500\na &lt;b&gt; &amp; 2 --&gt; c\n\n"
    )


@pytest.mark.slow
def test_whisper_hears_every_word_of_real_speech_once_across_the_cuts():
    path = needs.shared("media/audio/jfk.flac")
    import torch
    from transformers import AutoTokenizer, WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    tokenizer = AutoTokenizer.from_pretrained("openai/whisper-tiny")
    once = reading.samples(path, AudioTarget(RATE, 11 * RATE, 80), decoded.LIMITS)
    recording = samples.sound(np.tile(once, 3), RATE, "mp3")
    probe = decoded.probe(recording, "audio")

    def heard(segment):
        count = round((segment.end - segment.start) * RATE)
        target = AudioTarget(RATE, count, 80, excerpt=excerpt_of(probe, segment).excerpt)
        wave = reading.samples(recording, target, decoded.LIMITS)
        padding = np.zeros(30 * RATE - count, np.float32)  # Whisper takes exactly 30 s
        features = log_mel([wave, padding], AudioTarget(RATE, 30 * RATE, 80))
        ids = model.generate(torch.from_numpy(features).T[None], language="en", task="transcribe")
        return re.findall("[a-z]+", tokenizer.decode(ids[0], skip_special_tokens=True).lower())

    levels = reading.loudness(recording, probe, decoded.LIMITS)
    segments = cut(levels, probe.seconds, 9)
    assert len(segments) >= 4
    for at in (round(segment.end / STEP) for segment in segments[:-1]):
        assert levels[at - 5 : at + 5].max() < levels.max() / 10
    # A lost or doubled word would shift all after it. Whisper may hear one "ask" as "as".
    words = [word for segment in segments for word in heard(segment)]
    misheard = [pair for pair in zip(words, SPEECH.split() * 3, strict=True) if len(set(pair)) > 1]
    assert set(misheard) <= {("as", "ask")}
