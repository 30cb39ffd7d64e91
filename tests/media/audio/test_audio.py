import io
import struct

import av
import numpy as np
import pytest

from omnipipe.media import reading
from omnipipe.media.targets import AudioTarget
from omnipipe.protocol.errors import RequestError
from testbed import decoded, samples
from testbed.decoded import LIMITS, RATE, heard, rms
from testbed.samples import clock_video, sound, tone_samples
from testbed.samples.videos import SOUND_RATE
from tests.media import editing

TONE_RMS = 0.3 / np.sqrt(2)


def pitch(wave):
    return np.abs(np.fft.rfft(wave)).argmax() * RATE / len(wave)


def sounding(wave):
    """When sound starts and stops, in seconds."""
    loud = np.abs(wave[: len(wave) // 80 * 80]).reshape(-1, 80).max(axis=1) > 0.1
    return np.flatnonzero(np.diff(loud, prepend=False, append=False)) * 80 / RATE


def assert_is_the_tone(source, seconds, within):
    wave = heard(source)
    assert len(wave) / RATE == pytest.approx(seconds, abs=within)
    assert pitch(wave) == pytest.approx(440, abs=2)
    assert rms(wave[RATE // 4 : -RATE // 4]) == pytest.approx(TONE_RMS, rel=0.06)


@pytest.mark.parametrize(
    ("container", "codec", "rate", "within"),
    [
        *[("wav", f"pcm_{form}", 22050, 0) for form in ("u8", "s16le", "s24le", "s32le", "s64le")],
        *[("wav", f"pcm_{form}", 8000, 0) for form in ("f32le", "f64le", "mulaw", "alaw")],
        ("wav", "adpcm_ima_wav", 11025, 0.2),
        ("aiff", "pcm_s16be", 96000, 0),
        ("caf", "pcm_s16le", 192000, 0),
        ("flac", "flac", 44100, 0),
        ("mp3", "libmp3lame", 44100, 0),
        ("mp3", "libmp3lame", 8000, 0),
        ("ogg", "libopus", 48000, 0),
        ("ogg", "flac", 16000, 0),
        ("webm", "libopus", 48000, 0.002),
        ("ipod", "aac", 44100, 0.03),
        ("ipod", "alac", 44100, 0),
        ("adts", "aac", 48000, 0.05),
        ("matroska", "aac", 44100, 0.03),
        ("mpegts", "mp2", 48000, 0.03),
        ("ac3", "ac3", 48000, 0.04),
        ("asf", "wmav2", 44100, 0.1),
    ],
    ids=str,
)
def test_every_format_gives_its_length_pitch_and_level(container, codec, rate, within):
    source = sound(tone_samples(2, rate=rate), rate, container, codec)
    assert reading.kind_of(source) == "audio"
    assert_is_the_tone(source, 2, within)


@pytest.mark.parametrize("container", ["wav", "flac", "ipod"])
@pytest.mark.parametrize(("count", "used"), [(2, 1), (6, 2), (8, 7)])
def test_channels_are_averaged(container, count, used):
    channels = np.zeros((count, 2 * 48000), np.float32)
    channels[used] = tone_samples(2, rate=48000)
    wave = heard(sound(channels, 48000, container))
    assert rms(wave) == pytest.approx(TONE_RMS / count, rel=0.05)


def test_what_the_new_rate_cannot_hold_is_removed():
    assert rms(heard(samples.tone(1, 9000, 48000))[400:-400]) < 1e-4


@pytest.mark.parametrize("seconds", [0.005, 0.05, 45])
@pytest.mark.parametrize("container", ["wav", "mp3", "ogg"])
def test_neither_short_nor_long_sounds_are_cut(container, seconds):
    assert len(heard(samples.tone(seconds, container=container))) == round(seconds * RATE)


def with_wav_length(source, length):
    size = struct.pack("<I", length)
    at = source.index(b"data") + 4
    return source[:4] + size + source[8:at] + size + source[at + 4 :]


def with_flac_length(source, count):
    return source[:22] + struct.pack(">I", count) + source[26:]


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_wav_length(samples.tone(2), 0xFFFFFFFF),
        lambda: with_wav_length(samples.tone(2), 0x7FFFFFF0),
        lambda: with_wav_length(samples.tone(2), 0),
        lambda: with_flac_length(samples.tone(2, container="flac"), 0),
        lambda: with_flac_length(samples.tone(2, container="flac"), 4000),
        lambda: with_flac_length(samples.tone(2, container="flac"), 2**31),
        lambda: sound(tone_samples(2), RATE, "mp3", options={"write_xing": "0"}),
        lambda: sound(tone_samples(2), RATE, "webm", options={"live": "1"}),
        lambda: editing.with_matroska_duration(samples.tone(2, container="webm"), 90000),
    ],
    ids=["piped", "WAV over", "WAV 0", "FLAC 0", "FLAC under", "FLAC over", "MP3", "live", "WebM"],
)
def test_a_missing_or_wrong_duration_changes_nothing(make):
    assert_is_the_tone(make(), 2, 0.1)


@pytest.mark.parametrize(
    ("container", "rates"),
    [("mp3", (44100, 44100)), ("mp3", (44100, 22050)), ("ogg", (48000,) * 2)],
)
def test_files_joined_end_to_end_play_in_turn(container, rates):
    first, second = (
        samples.tone(2, hz, rate, container) for hz, rate in zip((440, 880), rates, strict=True)
    )
    wave = heard(first + second)
    assert len(wave) / RATE == pytest.approx(4, abs=0.2)
    assert (pitch(wave[:RATE]), pitch(wave[-RATE:])) == pytest.approx((440, 880), abs=2)


def test_cover_art_is_not_video():
    file = io.BytesIO()
    with av.open(file, "w", "mp3") as output:
        track = output.add_stream("libmp3lame", RATE, layout="mono")
        cover = output.add_stream("png", width=96, height=64, pix_fmt="rgb24")
        output.mux(cover.encode(av.VideoFrame.from_image(samples.quartered())))
        output.mux([*samples.sounds.sound_packets(track, tone_samples(2)), *track.encode()])
    assert reading.kind_of(file.getvalue()) == "audio"
    assert_is_the_tone(file.getvalue(), 2, 0)


def test_a_video_can_be_sent_as_audio_if_it_has_any():
    assert_is_the_tone(clock_video(2, sound=True), 2, 0.03)
    with pytest.raises(RequestError, match="no audio track"):
        decoded.probe(clock_video(1), "audio")


def test_samples_that_are_not_numbers_do_not_reach_the_model():
    wave = tone_samples()
    wave[100:104] = np.nan, np.inf, -np.inf, 1e38
    source = sound(wave, RATE, "wav", "pcm_f32le")
    assert np.isfinite(decoded.whole(source, AudioTarget(RATE, RATE, 128))).all()


def test_a_wav_without_samples_is_refused():
    with pytest.raises(RequestError, match="no samples"):
        decoded.probe(samples.tone()[:78], "audio")


def test_a_small_shortfall_is_padded_and_a_large_difference_refused():
    def planned(seconds):
        return reading.samples(samples.tone(2), AudioTarget(RATE, int(seconds * RATE), 128), LIMITS)

    np.testing.assert_allclose(sounding(planned(2.25)), [0, 2])
    assert len(planned(2.25)) == 2.25 * RATE
    with pytest.raises(RequestError, match=r"ends at 2\.0 s of the 3\.0 s planned"):
        planned(3)
    with pytest.raises(RequestError, match=r"longer than the 1\.0 s"):
        planned(1)


def test_a_brief_loss_is_silence_and_a_long_one_refused():
    source = samples.tone(4, rate=48000, container="ipod")
    edges = sounding(heard(editing.wiped(source, 1, 1.4)))
    np.testing.assert_allclose(edges, [0, 1, 1.4, 4], atol=0.05)
    with pytest.raises(RequestError, match=r"2\.0 s of it cannot be decoded"):
        heard(editing.wiped(source, 1, 3))


@pytest.mark.parametrize("container", ["mp4", "webm", "matroska", "mpegts"])
@pytest.mark.parametrize(
    ("first_frame", "stretches", "edges"),
    [
        (0, [(0, 4)], [0, 4]),
        (0, [(1.5, 4)], [1.5, 4]),
        (0, [(0, 1.5)], [0, 1.5]),
        (0, [(0, 6)], [0, 6]),
        (5, [(6, 7)], [1, 2]),
        (2, [(0, 3)], [0, 1]),
    ],
    ids=["together", "late", "ends early", "outlasts", "both late", "starts first"],
)
def test_sound_stays_within_50_ms_of_the_picture(container, first_frame, stretches, edges):
    tones = [(start, tone_samples(end - start, rate=SOUND_RATE)) for start, end in stretches]
    faces = [samples.clock_face(0)] * 40
    source = samples.video(
        faces, first_frame + np.arange(40) / 10, container=container, sounds=tones
    )
    assert decoded.probe(source, "video").audio_seconds == pytest.approx(edges[-1], abs=0.05)
    np.testing.assert_allclose(sounding(decoded.heard_with_video(source)), edges, atol=0.05)


@pytest.mark.parametrize("container", ["webm", "matroska", "mpegts"])
def test_a_muted_stretch_does_not_pull_later_sound_forward(container):
    def mute(packet):
        return (
            None
            if packet.stream.type == "audio" and 1 < packet.pts * packet.time_base < 3
            else packet
        )

    source = editing.remuxed(
        [clock_video(sound=True, container=container, options={"bf": "0"})], container, mute
    )
    np.testing.assert_allclose(sounding(decoded.heard_with_video(source)), [0, 1, 3, 4], atol=0.05)
