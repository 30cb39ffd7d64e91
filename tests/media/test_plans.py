"""With a real model's plan: its times, its tokens and what decoding delivers all agree."""

import itertools
from bisect import bisect_right
from fractions import Fraction

import numpy as np
import pytest

from omnipipe.checkpoint import obtain
from omnipipe.media import reading
from omnipipe.models.registry import planner_for
from omnipipe.prompt.conversation import Attachment, Turn
from omnipipe.protocol.settings import MediaOptions, ModelSettings
from testbed import decoded, samples
from testbed.samples.videos import SOUND_RATE
from tests.media import editing
from tests.media.asking import asked, inspected
from tests.media.audio.test_audio import pitch, sounding
from tests.media.video.test_video import VARIABLE

pytestmark = pytest.mark.slow

STEADY = [n / 10 for n in range(40)]
FILM = Fraction(24000, 1001)


@pytest.fixture(scope="module")
def planner(tiny_omni):
    return planner_for(obtain(ModelSettings(source=str(tiny_omni)), weights=False))


def clip(starts=STEADY, sound=(0, 4), fps=10, **options):
    faces = [samples.clock_face(time, n) for n, time in enumerate(starts)]
    tone = samples.tone_samples(sound[1] - sound[0], rate=SOUND_RATE)
    return samples.video(faces, starts, fps=fps, sounds=[(sound[0], tone)], **options)


def unchanged(source):
    return source


@pytest.mark.parametrize(
    ("starts", "sound", "options", "edit"),
    [
        (STEADY, (1.5, 4), {}, unchanged),
        ([float(n / FILM) for n in range(96)], (0, 1.5), {"fps": FILM}, unchanged),
        (VARIABLE, (1, 3), {"fps": 25}, unchanged),
        (STEADY, (1, 3), {"container": "webm", "container_options": {"live": "1"}}, unchanged),
        (STEADY, (1, 3), {"container": "webm"}, lambda s: editing.with_matroska_duration(s, 1)),
        (STEADY, (1, 3), {}, lambda s: editing.with_mp4_durations_times(s, 5000)),
    ],
    ids=["constant", "fractional", "variable", "no duration", "too short", "too long"],
)
def test_a_video_is_delivered_as_planned(
    starts, sound, options, edit, tiny_omni, planner, client, tmp_path
):
    (path := tmp_path / "clip").write_bytes(edit(clip(starts, sound, **options)))

    report, frames, heard = inspected(path, "video", tiny_omni, tmp_path)
    answer = asked(client, path, "video")

    times = report["planned"]["timestamps"]
    assert len(times) == 8
    assert times[-1] > 3.8
    on_show = [bisect_right(starts, time + 0.002) - 1 for time in times]
    assert [samples.read_index(frame) for frame in frames] == on_show
    np.testing.assert_allclose(sounding(heard), sound, atol=0.05)
    height, width, _ = frames[0].shape
    seconds, rest = divmod(len(heard) // 160, 100)
    delivered = len(frames) // 2 * (height // 32) * (width // 32) + 13 * seconds - (-rest // 8)
    pads = map(planner.tokenizer.token_to_id, ("<|video_pad|>", "<|audio_pad|>"))
    assert report["tokens"] == delivered == sum(map(answer.prompt_token_ids.count, pads))
    assert answer.usage.completion_tokens == 2


def test_each_sound_stays_with_its_own_medium_in_any_order(planner):
    media = {
        "low": ("video", samples.clock_video(1, sound=True, hertz=300), 300),
        "high": ("video", samples.clock_video(2, sound=True, hertz=900), 900),
        "silent": ("video", samples.clock_video(1), None),
        "voice": ("audio", samples.tone(1, 600), 600),
    }
    attachments = [
        Attachment(name, name.encode(), decoded.probe(source, kind), MediaOptions())
        for name, (kind, source, _) in media.items()
    ]
    for order in itertools.permutations(attachments):
        plan = planner.plan([Turn("user", order)], None, 1)
        owners = sorted(
            (span.start, order.index(decoding.attachment))
            for decoding in plan.decodings
            for span in decoding.medium.spans
        )
        assert [owner for owner, _ in itertools.groupby(n for _, n in owners)] == [0, 1, 2, 3]
        pitches = {
            name: pitch(reading.samples(media[name][1], decoding.target, decoded.LIMITS))
            for decoding in plan.decodings
            if decoding.medium.kind == "audio" and (name := decoding.attachment.place)
        }
        assert pitches == pytest.approx({"low": 300, "high": 900, "voice": 600}, abs=2)
