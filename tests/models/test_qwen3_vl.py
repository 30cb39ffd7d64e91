"""What is particular to Qwen3-VL. tests/conformance holds it to transformers."""

import re

import pytest

from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe
from omnipipe.models.registry import planner_for
from omnipipe.prompt.conversation import RawPrompt
from omnipipe.protocol.errors import RequestError, StartError
from testbed import tiny
from testbed.planning import ask, at, attach, film, planner, positions_of, text_of
from tests.models.test_inventory import check, refusal, without
from tests.models.test_weights import load, rewrite

STACK = "model.language_model.layers.1.mlp.experts.down_proj"


def plan(probe, *detail, context_length=None, **options):
    return ask(planner("qwen3_vl", context_length), attach(probe, *detail, **options))


def times(planned):
    return re.findall(r"<([\d.]+) seconds>", text_of(planner("qwen3_vl"), planned))


@pytest.mark.parametrize(
    ("seconds", "shape", "embeddings"),
    [
        (10, (20, 640, 1152), 7200),
        (60, (120, 320, 608), 11400),
        (600, (768, 128, 224), 10752),
    ],
)
def test_a_long_video_gets_smaller_frames_within_the_checkpoints_budget(seconds, shape, embeddings):
    (medium,) = plan(film(seconds)).prompt.media
    assert (medium.shape[:3], medium.num_embeddings) == (shape, embeddings)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0.2, 10, 60, 600, 7200])
@pytest.mark.parametrize("size", [(1280, 720), (1080, 1920), (100, 70)])
def test_long_and_large_videos_get_the_processors_frames_sizes_and_times(seconds, size):
    from transformers import AutoProcessor
    from transformers.video_utils import VideoMetadata

    processor = AutoProcessor.from_pretrained(tiny.checkpoint("qwen3_vl"))
    probe, videos = film(seconds, *size), processor.video_processor
    indices = videos.sample_frames(VideoMetadata(probe.frames, fps=30))
    capped = {"cap_pixels_per_frame": True}
    planned = plan(probe)
    assert [round(30 * time) for time in planned.decodings[0].target.times] == indices.tolist()
    patches = videos.get_num_of_video_patches(len(indices), *size[::-1], capped)
    assert planned.prompt.media[0].num_embeddings == patches // 4
    assert times(planned) == [f"{t:.1f}" for t in processor._calculate_timestamps(indices, 30)]


def test_in_a_short_context_frames_get_fewer_before_they_get_tiny():
    (medium,) = plan(film(600), context_length=8192).prompt.media
    assert medium.shape[:3] == (146, 128, 224)


def test_a_list_of_frames_is_timed_by_the_given_rate_and_its_last_frame_repeated():
    planned = plan(FramesProbe(64, 64, 5), video_fps=0.5)
    assert planned.decodings[0].target.indices == (0, 1, 2, 3, 4, 4)
    assert times(planned) == ["1.0", "5.0", "8.0"]


def test_text_between_pictures_counts_on_from_their_longer_side():
    prompt = plan(film(2, 96, 64)).prompt
    first, second = prompt.media[0].spans
    between, positions = second.start - first.start - first.length, positions_of(prompt)
    assert positions[:, second.start].tolist() == [positions[0, first.start] + 3 + between] * 3


def test_a_prompt_that_a_client_expanded_is_planned_the_same():
    media = [attach(film(3, 96, 64)), attach(ImageProbe(300, 200))]
    expected = ask(planner("qwen3_vl"), *media).prompt
    expanded = RawPrompt("input_ids", expected.token_ids)
    assert planner("qwen3_vl").plan_raw(expanded, media, None, 1).prompt == expected


def test_without_a_template_the_familys_own_gives_the_same_prompt(copy_of):
    folder, parts = copy_of("qwen3_vl").folder, (attach(film(2)), "Why?", attach(ImageProbe(9, 9)))
    (folder / "chat_template.json").unlink()
    assert ask(planner_for(at(folder)), *parts) == ask(planner("qwen3_vl"), *parts)


@pytest.mark.parametrize(
    ("probe", "options", "said"),
    [
        (AudioProbe(1), {}, "does not take audio"),
        (film(2, sound=True), {"use_audio_in_video": True}, "use_audio_in_video"),
        (film(2), {"video_position_id_per_seconds": 2}, "video_position_id_per_seconds"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(probe, options, said):
    with pytest.raises(RequestError, match=said):
        plan(probe, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (without(STACK), "lack 1 tensors"),
        (lambda tensors: tensors | {STACK: tensors[STACK][:2].clone()}, "in the shape"),
    ],
)
def test_stacked_experts_that_sglang_would_skip_or_misread_are_named(copy_of, change, said):
    folder = copy_of("qwen3_vl_moe").folder
    check(folder)
    rewrite(folder, change)
    assert re.search(f"{said}.*{STACK}|{STACK} {said}", refusal(folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "prefixes"),
    [("encoders", ("model.visual.",)), ("language_model", ("model.language_model.", "lm_head."))],
)
def test_each_half_loads_from_its_own_weights_alone(copy_of, part, prefixes):
    folder = copy_of("qwen3_vl_moe").folder
    rewrite(folder, lambda all_: {n: t for n, t in all_.items() if n.startswith(prefixes)})
    load(part, folder)
    with pytest.raises(StartError, match=r"lack \d+ tensors"):
        load("language_model" if part == "encoders" else "encoders", folder)
