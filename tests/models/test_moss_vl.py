"""MOSS-VL without an engine. tests/conformance holds it to SGLang's own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe
from omnipipe.models.registry import planner_for
from omnipipe.prompt.conversation import RawPrompt
from omnipipe.protocol.errors import RequestError, StartError
from testbed.planning import ask, at, attach, film, planner, positions_of, text_of
from testbed.tiny.moss_vl import PICTURES


def moss(context_length=None):
    return planner("moss_vl", context_length)


def state_positions(prompt):
    return np.frombuffer(prompt.cross_attention_positions, "<f4").reshape(3, -1)


def test_a_frame_is_one_token_in_the_text_and_its_merged_patches_and_a_separator_as_states():
    plan = ask(moss(), attach(ImageProbe(96, 64)), attach(film(2, 64, 64)), "Well?")
    assert text_of(moss(), plan) == (
        "<|im_start|>user\n<|image_pad|><|vision_start|>"
        "<|time_start|>0.0 seconds<|time_end|><|image_pad|>"
        "<|time_start|>2.0 seconds<|time_end|><|image_pad|>"
        "<|vision_end|>Well?<|im_end|>\n<|im_start|>assistant\n"
    )
    image, video = plan.prompt.media
    assert [span.length for span in (*image.spans, *video.spans)] == [7, 5, 5]
    assert plan.prompt.length == len(plan.prompt.token_ids) + 17
    assert state_positions(plan.prompt)[:, :7].tolist() == [
        [3, 3, 3, 3, 3, 3, 6],
        [3, 3, 3, 4, 4, 4, 6],
        [3, 4, 5, 3, 4, 5, 6],
    ]
    assert positions_of(plan.prompt)[:, :5].tolist() == [[0, 1, 2, 6, 7]] * 3


sides = st.integers(1, 2500)
images = st.builds(ImageProbe, sides, sides)
videos = st.builds(film, st.floats(0.01, 4000), sides, sides)
lists = st.builds(FramesProbe, width=sides, height=sides, frames=st.integers(1, 9))


@settings(max_examples=30)
@given(st.lists(images | videos | lists, min_size=1, max_size=4), st.sampled_from([700, 8192]))
def test_any_mix_fits_the_context_embeddings_and_all_and_is_placed_frame_by_frame(probes, context):
    plan = ask(moss(context), *map(attach, probes), "Well?")
    prompt = plan.prompt
    assert len(prompt.token_ids) + prompt.num_embeddings + plan.max_tokens <= context
    grids = [(m.shape[1] // 32, m.shape[2] // 32) for m in prompt.media for _ in range(m.shape[0])]
    placeholder = moss().tokenizer.token_to_id("<|image_pad|>")
    tokens, embeddings, t = [], [], 0
    for token in prompt.token_ids:
        if token == placeholder:
            down, across = grids.pop(0)
            embeddings += [(t, t + y, t + x) for y in range(down) for x in range(across)]
            t += max(down, across)
            embeddings.append((t, t, t))
        tokens.append((t, t, t))
        t += 1
    assert not grids
    np.testing.assert_array_equal(positions_of(prompt).T, tokens)
    np.testing.assert_array_equal(state_positions(prompt).T, embeddings)


def test_embeddings_that_cannot_shrink_are_refused_with_their_count():
    with pytest.raises(RequestError, match="1025 for the image") as refusal:
        ask(moss(1030), attach(ImageProbe(1024, 1024), "high"))
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("seconds", "context", "options", "shape"),
    [
        (10, None, {}, (10, 704, 1280)),
        (10.1, None, {"video_fps": 2}, (21, 704, 1280)),
        (600, None, {}, (256, 384, 672)),
        (600, 32768, {}, (68, 256, 480)),
        (600, 32768, {"video_max_frames": 200}, (200, 128, 256)),
        (600, 32768, {"video_max_pixels": 921600}, (9, 704, 1280)),
        (600, None, {"video_total_pixels": 1_000_000}, (8, 256, 480)),
    ],
)
def test_frames_get_smaller_and_then_fewer(seconds, context, options, shape):
    (video,) = ask(moss(context), attach(film(seconds), **options)).prompt.media
    assert video.shape[:3] == shape


@pytest.mark.parametrize(
    ("probe", "options", "message"),
    [
        (AudioProbe(1.0), {}, "does not take audio"),
        (film(2, sound=True), {"use_audio_in_video": True}, "use_audio_in_video"),
        (film(2), {"video_position_id_per_seconds": 5}, "video_position_id_per_seconds"),
        (film(9), {"video_fps": 1, "video_total_pixels": 2048}, "video_total_pixels"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(probe, options, message):
    with pytest.raises(RequestError, match=message):
        ask(moss(), attach(probe, **options))


@pytest.mark.parametrize("seconds", [1, 3])
def test_a_written_out_prompt_takes_its_media_as_placeholders_or_as_its_own_ids(seconds):
    image, video = attach(ImageProbe(96, 64)), attach(film(seconds, 64, 64))
    prompt = ask(moss(), video, image, image, "Well?").prompt
    text = "<|im_start|>user\n<|video|><|image|><|image|>Well?<|im_end|>\n<|im_start|>assistant\n"
    for content in (text, prompt.token_ids):
        plan = moss().plan_raw(RawPrompt("prompt", content), [image, image, video], None, 16)
        assert plan.prompt == prompt


def test_a_checkpoint_that_was_saved_again_plans_by_its_own_settings(copy_of):
    copy = copy_of("moss_vl")
    for name in (
        "preprocessor_config.json",
        "video_preprocessor_config.json",
        "chat_template.json",
    ):
        (copy.folder / name).unlink()
    size = PICTURES | {"size": {"shortest_edge": 4096, "longest_edge": 128 * 128}}
    sections = {"image_processor": size, "video_processor": size | {"max_frames": 3}}
    copy.write("processor_config.json", sections)
    plan = ask(
        planner_for(at(copy.folder)), attach(ImageProbe(999, 999)), attach(film(9, 999, 999))
    )
    assert [medium.shape[:3] for medium in plan.prompt.media] == [(1, 128, 128), (3, 128, 128)]
    same = ask(moss(), attach(ImageProbe(128, 128)), attach(film(9, 128, 128), video_max_frames=3))
    assert plan.prompt.token_ids == same.prompt.token_ids


def test_a_checkpoint_whose_frames_come_in_pairs_is_refused(copy_of):
    copy = copy_of("moss_vl")
    copy.edit("config.json", lambda config: config["vision_config"].update(temporal_patch_size=2))
    with pytest.raises(StartError, match="temporal_patch_size"):
        planner_for(at(copy.folder))
