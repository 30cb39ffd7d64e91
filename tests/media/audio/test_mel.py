"""Our features against transformers', and what a real speech model makes of them."""

import re

import numpy as np
import pytest

from omnipipe.media import reading
from omnipipe.media.audio.mel import log_mel
from omnipipe.media.targets import AudioTarget
from testbed import decoded, needs, samples
from testbed.decoded import RATE

pytestmark = pytest.mark.slow

WORDS = (
    "and so my fellow americans ask not what your country can do for you "
    "ask what you can do for your country"
)


def reference(wave, bins):
    """Called as Qwen3-Omni's processor calls it."""
    from transformers import WhisperFeatureExtractor

    extract = WhisperFeatureExtractor(feature_size=bins)
    return extract(wave, sampling_rate=RATE, padding=True, truncation=False).input_features[0].T


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("count", [201, 800, 41_159, 41_360, 41_361, 82_399, 35 * RATE + 7])
def test_features_match_transformers_at_any_length(count, bins):
    wave = samples.noise_samples(count / RATE)
    source = samples.sound(wave, RATE, "wav", "pcm_f32le")
    ours = decoded.whole(source, AudioTarget(RATE, count, bins))
    np.testing.assert_allclose(ours, reference(wave, bins), atol=1e-4)


@pytest.mark.parametrize("level", [0, 1e-5, 0.9])
def test_features_match_transformers_at_any_loudness(level):
    wave = np.concatenate([np.zeros(3 * RATE, np.float32), samples.tone_samples(1, level=level)])
    ours = log_mel([wave], AudioTarget(RATE, len(wave), 128))
    np.testing.assert_allclose(ours, reference(wave, 128), atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_features_do_not_depend_on_how_the_samples_arrive(seed):
    wave = samples.noise_samples(6)
    cuts = np.sort(np.random.default_rng(seed).integers(0, len(wave), 10**seed // 10 + 1))
    target = AudioTarget(RATE, len(wave), 128)
    whole = log_mel([wave], target)
    np.testing.assert_allclose(log_mel(np.split(wave, cuts), target), whole, atol=1e-6)


@pytest.fixture(scope="module")
def speech():
    """The recording, mono, at a rate of the caller's choice."""
    path = needs.shared("media/audio/jfk.flac")
    return lambda rate: reading.samples(path, AudioTarget(rate, 11 * rate, 80), decoded.LIMITS)


@pytest.fixture(scope="module")
def transcribe(speech):
    import torch
    from transformers import AutoTokenizer, WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    tokenizer = AutoTokenizer.from_pretrained("openai/whisper-tiny")

    def words(source):
        count = round(decoded.probe(source, "audio").seconds * RATE)
        wave = reading.samples(source, AudioTarget(RATE, count, 80), decoded.LIMITS)
        silence = np.zeros(30 * RATE - count, np.float32)  # Whisper takes exactly 30 s
        features = log_mel([wave, silence], AudioTarget(RATE, 30 * RATE, 80))
        ids = model.generate(torch.from_numpy(features).T[None], language="en", task="transcribe")
        text = tokenizer.decode(ids[0], skip_special_tokens=True).lower()
        return " ".join(re.findall("[a-z]+", text))

    return words


@pytest.mark.parametrize(
    "form",
    [
        lambda speech: needs.shared("media/audio/jfk.flac"),
        lambda speech: samples.sound(speech(48000), 48000, "webm", options={"live": "1"}),
        lambda speech: samples.sound(speech(8000), 8000, "wav", "pcm_mulaw"),
        lambda speech: samples.sound(speech(44100) * [[0], [1]], 44100),
    ],
    ids=["FLAC", "Opus in WebM", "8 kHz mu-law", "right channel only"],
)
def test_whisper_transcribes_what_we_decode(form, speech, transcribe):
    assert transcribe(form(speech)) == WORDS


@pytest.mark.parametrize("count", [161, 320, 321, 41_120, 41_121, 82_399, 35 * RATE + 7])
def test_usm_features_match_transformers_at_any_length(count):
    from transformers import Gemma4AudioFeatureExtractor

    wave = samples.noise_samples(count / RATE)
    wave[count // 2 : count // 2 + RATE] = 0
    theirs = Gemma4AudioFeatureExtractor()([wave], truncation=False)
    ours = log_mel(np.array_split(wave, 7), AudioTarget(RATE, count, 128, 320, features="usm"))
    expected = theirs.input_features[0][theirs.input_features_mask[0]]
    np.testing.assert_allclose(ours, expected, atol=1e-3)


def test_a_waveform_is_its_samples_in_rows_and_then_silence():
    wave = samples.noise_samples(0.1)
    source = samples.sound(wave, RATE, "wav", "pcm_f32le")
    ours = decoded.whole(source, AudioTarget(RATE, 1920, 640, hop=640, features="waveform"))
    np.testing.assert_array_equal(ours, np.pad(wave, (0, 320)).reshape(3, 640))
