import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omnipipe.media.probes import FramesProbe, ImageProbe, VideoProbe
from omnipipe.protocol.errors import RequestError
from testbed.planning import ask, attach, film, planner, text_of

TILE = 512 * 512
PHOTO = ImageProbe(4000, 3000)
sides = st.integers(1, 9000)


def plan(probe, detail="auto", **options):
    return ask(planner("smolvlm"), attach(probe, detail, **options), max_tokens=1)


def target(probe, detail="auto", **options):
    return plan(probe, detail, **options).decodings[0].target


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=400)
@given(sides, sides)
def test_high_detail_gives_the_tiles_that_transformers_gives(width, height):
    from transformers import SmolVLMImageProcessor

    reference = SmolVLMImageProcessor(
        size={"longest_edge": 2048}, max_image_size={"longest_edge": 512}
    )
    _, rows, columns = reference.get_number_of_image_patches(height, width)
    assert target(ImageProbe(width, height), "high").grids == ((rows, columns), (1, 1))


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.integers(1, 400) | st.integers(1, 200_000),
    st.sampled_from([10, 24, 25, 30, 30000 / 1001]),
    st.sampled_from([1, 2, 8, 64]),
)
def test_a_video_gets_the_frames_that_transformers_gives_it(frames, fps, most):
    from transformers import SmolVLMVideoProcessor
    from transformers.video_utils import VideoMetadata

    metadata = VideoMetadata(total_num_frames=frames, fps=fps, duration=frames / fps)
    expected = SmolVLMVideoProcessor().sample_frames(metadata, num_frames=most, fps=1)
    ours = target(VideoProbe(64, 64, frames / fps, frames, False), video_max_frames=most)
    np.testing.assert_allclose(ours.times, expected / fps)


@pytest.mark.parametrize(
    ("probe", "detail", "options", "grid"),
    [
        (PHOTO, "auto", {}, (1, 1)),
        (PHOTO, "low", {"image_max_pixels": 99 * TILE}, (1, 1)),
        (PHOTO, "high", {}, (3, 4)),
        (PHOTO, "high", {"image_max_pixels": 8 * TILE}, (2, 2)),
        (PHOTO, "auto", {"image_max_pixels": 9 * TILE}, (3, 3)),
        (PHOTO, "auto", {"image_min_pixels": TILE + 1}, (2, 2)),
        (ImageProbe(500, 400), "auto", {"image_max_pixels": 99 * TILE}, (1, 1)),
        (ImageProbe(400, 1000), "auto", {"image_max_pixels": 99 * TILE}, (2, 1)),
    ],
)
def test_an_image_is_one_tile_unless_more_are_asked_for(probe, detail, options, grid):
    assert target(probe, detail, **options).grids[0] == grid


@pytest.mark.parametrize(
    ("probe", "options", "frames"),
    [
        (film(0.2), {}, 1),
        (film(5), {}, 5),
        (film(600), {}, 8),
        (film(30), {"video_fps": 0.5}, 15),
        (film(600), {"video_fps": 1}, 64),
        (film(600), {"video_max_frames": 70}, 70),
        (film(600), {"video_total_pixels": 12 * TILE}, 12),
        (FramesProbe(64, 64, 5), {"video_fps": 30}, 5),
    ],
)
def test_a_video_is_eight_frames_unless_more_are_asked_for(probe, options, frames):
    assert target(probe, **options).shape == (frames, 512, 512, 3)


def test_frames_carry_their_times_as_text():
    text = text_of(planner("smolvlm"), plan(film(3725), video_max_frames=2))
    assert "series of two frames from a 1:02:05 [H:MM:SS] video" in text
    assert "Frame from 00:01:" in text
    assert "Frame from 62:04:" in text


def test_options_that_change_nothing_are_taken():
    options = {"video_max_pixels": TILE, "video_min_pixels": 1, "audio_target_sr": 8000}
    assert plan(film(5), use_audio_in_video=True, **options).prompt == plan(film(5)).prompt


@pytest.mark.parametrize(
    ("probe", "options"),
    [
        (PHOTO, {"image_max_pixels": TILE - 1}),
        (PHOTO, {"image_min_pixels": 12 * TILE + 1}),
        (film(5), {"video_min_pixels": TILE + 1}),
        (film(5), {"video_max_pixels": TILE - 1}),
        (film(5), {"video_total_pixels": TILE - 1}),
        (film(5), {"video_position_id_per_seconds": 13}),
        (film(5, sound=True), {"use_audio_in_video": True}),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(probe, options):
    with pytest.raises(RequestError, match=next(iter(options))) as refusal:
        plan(probe, **options)
    assert refusal.value.code == "unsupported_option"
