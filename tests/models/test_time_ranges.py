"""A time range in each family's prompt: the frames that are chosen, and the times that are told."""

import re

import numpy as np
import pytest

from omnipipe.media.probes import FramesProbe
from omnipipe.media.time_range import TimeRange
from omnipipe.protocol.errors import RequestError
from testbed import decoded, samples, tiny
from testbed.planning import ask, attach, planner, text_of

FPS, SECONDS = 25, 90
RANGES = [(60, 80), (3.3, 9.9), (61.04, 70), (85, None), (None, 7)]


@pytest.fixture(scope="module")
def film():
    still = samples.clock_face(0, 0, (32, 32))
    sound = [(0, np.zeros(SECONDS * 48000, np.float32))]
    return samples.video([still] * FPS * SECONDS, fps=FPS, sounds=sound, options={"g": "50"})


def planned(family, film, start, end, **options):
    probe = decoded.probe(film, "video", time_range=TimeRange(start or 0, end or np.inf))
    return ask(planner(family), attach(probe, **options))


def frames_of(plan):
    return [round(time * FPS) for time in plan.decodings[0].target.times]


def qwens_frames(start, end):
    import torch
    from qwen_omni_utils.v2_5.vision_process import calculate_video_frame_range, smart_nframes

    part = {"video_start": start, "video_end": end}
    first, last, count = calculate_video_frame_range(part, FPS * SECONDS, FPS)
    return torch.linspace(first, last, smart_nframes(part, count, FPS)).round().long().tolist()


def times_in_reference(family, indices, pattern):
    """What transformers' processor writes, given the frames' numbers in the whole video."""
    from transformers import AutoProcessor
    from transformers.video_utils import VideoMetadata

    processor = AutoProcessor.from_pretrained(tiny.checkpoint(family))
    metadata = VideoMetadata(FPS * SECONDS, FPS, duration=SECONDS, frames_indices=indices)
    inputs = processor(
        text=[processor.video_token],
        videos=[[np.zeros((len(indices), 64, 64, 3), np.uint8)]],
        video_metadata=[metadata],
        do_sample_frames=False,
        return_tensors="pt",
    )
    return re.findall(pattern, processor.tokenizer.decode(inputs["input_ids"][0]))


@pytest.mark.parametrize("family", tiny.CHECKPOINTS)
def test_every_family_spends_its_frames_on_the_range(family, film):
    plan = planned(family, film, 60, 80)
    times = plan.decodings[0].target.times
    assert 60 <= times[0] <= 61
    assert 79 <= times[-1] <= 80.001 or len(times) == 1
    others = (
        ask(planner(family), attach(decoded.probe(film, "video"))),
        planned(family, film, 40, 60),
    )
    keys = [medium.key for each in (plan, *others) for medium in each.prompt.media]
    assert len(set(keys)) == len(keys)
    assert planned(family, film, 60, 80) == plan


@pytest.mark.slow
@pytest.mark.parametrize(("start", "end"), RANGES)
def test_qwen3_omni_gets_the_frames_and_the_sound_of_qwens_tools(film, start, end):
    plan = planned("qwen3_omni", film, start, end)
    pictures, sound = plan.decodings
    assert frames_of(plan) == qwens_frames(start, end)
    assert sound.target.excerpt.time_range.start == (start or 0)
    seconds = (end or SECONDS) - (start or 0)
    assert sound.target.samples == pytest.approx(16000 * seconds, abs=0.01 if end else 400)
    assert pictures.medium.spans[0].start < sound.medium.spans[0].start


@pytest.mark.slow
@pytest.mark.parametrize(("start", "end"), [(60, 80), (61.04, 70), (None, 7)])
@pytest.mark.parametrize(
    ("family", "pattern"),
    [("qwen3_vl", r"<[\d.]+ seconds>"), ("smolvlm", r"from a [\d:]+|Frame from [\d:]+")],
)
def test_timestamps_are_the_references(film, family, pattern, start, end):
    plan = planned(family, film, start, end)
    ours = re.findall(pattern, text_of(planner(family), plan))
    assert len(ours) > 4
    assert ours == times_in_reference(family, frames_of(plan), pattern)


@pytest.mark.parametrize("family", ["gemma3", "moss_vl"])
def test_other_families_that_tell_times_count_from_the_start_of_the_video(film, family):
    plan = planned(family, film, 60, 80)
    told = re.findall(r"(\d+\.\d) s", text_of(planner(family), plan))
    assert told == [f"{number / FPS:.1f}" for number in frames_of(plan)]


def test_a_list_of_frames_has_ranges_at_its_rate():
    def listed(start, end):
        probe = FramesProbe(64, 64, 20, TimeRange(start, end))
        return ask(planner("qwen3_vl"), attach(probe, video_fps=2))

    assert listed(2.9, 4.5).decodings[0].target.indices == (6, 7, 8, 9)
    assert "<3.2 seconds>" in text_of(planner("qwen3_vl"), listed(2.9, 4.5))
    with pytest.raises(RequestError, match="only 10 s long"):
        listed(10, 12)
