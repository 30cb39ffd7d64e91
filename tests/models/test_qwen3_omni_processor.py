import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, VideoProbe
from omnipipe.protocol.errors import RequestError
from testbed.planning import ask, attach, film, planner, positions_of

PATCH = 32 * 32
sides = st.integers(1, 300) | st.integers(1, 9000)


def plan(probe, detail="auto", **options):
    return ask(planner("qwen3_omni"), attach(probe, detail, **options))


def shape(probe, detail="auto", **options):
    return plan(probe, detail, **options).prompt.media[0].shape


def times(plan):
    """The distinct temporal positions of a video's pictures, from its first."""
    starts = [at for s in plan.prompt.media[0].spans for at in range(s.start, s.start + s.length)]
    found = np.unique(positions_of(plan.prompt)[0, starts])
    return found - found[0]


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=400)
@given(sides, sides, st.sampled_from([(3136, 12845056), (65536, 1003520), (3136, 262144)]))
def test_an_image_gets_the_size_that_transformers_gives_it(width, height, bounds):
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

    assume(max(width, height) <= 200 * min(width, height))
    least, most = bounds
    options = {} if most == 12845056 else {"image_min_pixels": least, "image_max_pixels": most}
    expected = smart_resize(height, width, 32, least, most)
    assert shape(ImageProbe(width, height), **options)[1:3] == expected


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(2, 480), st.sampled_from([24, 25, 30, 30000 / 1001]), sides, sides)
def test_a_short_video_gets_the_frames_that_qwens_utilities_give_it(frames, fps, width, height):
    from qwen_omni_utils.v2_5.vision_process import smart_nframes, smart_resize

    assume(min(width, height) > 16 and max(width, height) <= 100 * min(width, height))
    expected = (
        smart_nframes({}, frames, fps),
        *smart_resize(height, width, 32, 128 * PATCH, 768 * PATCH),
    )
    assert shape(VideoProbe(width, height, frames / fps, frames, False))[:3] == expected


@pytest.mark.slow
def test_audio_of_any_length_gets_the_embeddings_that_transformers_gives_it():
    from transformers.models.qwen3_omni_moe import processing_qwen3_omni_moe as reference

    for frames in (*range(2, 320), 4500, 60001):
        (medium,) = plan(AudioProbe(frames / 100)).prompt.media
        assert medium.shape == (frames, 128)
        assert medium.num_embeddings == reference._get_feat_extract_output_lengths(frames)


@pytest.mark.parametrize(
    ("probe", "expected"),
    [
        (ImageProbe(1, 1), (1, 64, 64, 3)),
        (ImageProbe(250_000_000, 1), (1, 32, 800, 3)),
        (ImageProbe(50, 20000), (1, 9984, 64, 3)),
        (film(0.04, 320, 320), (2, 384, 384, 3)),
        (VideoProbe(320, 320, 0.0, 1, False), (2, 384, 384, 3)),
        (AudioProbe(0.001), (2, 128)),
    ],
)
def test_the_tiny_the_thin_and_the_brief_are_not_refused(probe, expected):
    assert shape(probe) == expected


def test_low_detail_is_at_most_512_pixels_square():
    assert shape(ImageProbe(4000, 4000), "low") == (1, 512, 512, 3)
    assert shape(ImageProbe(320, 320), "low") == (1, 320, 320, 3)


@pytest.mark.parametrize(
    ("seconds", "options", "expected"),
    [
        (10, {}, (20, 640, 1152)),
        (60, {}, (120, 384, 704)),
        (600, {}, (272, 256, 480)),
        (600, {"video_fps": 1}, (600, 160, 288)),
        (600, {"video_fps": 4}, (768, 128, 256)),
        (600, {"video_max_frames": 17}, (16, 640, 1152)),
        (600, {"video_max_frames": 1}, (2, 640, 1152)),
        (600, {"video_max_pixels": 1280 * 720}, (36, 704, 1280)),
        (600, {"video_min_pixels": 256 * PATCH}, (124, 384, 704)),
        (10, {"video_max_pixels": 64 * PATCH}, (20, 192, 320)),
        (10, {"video_total_pixels": 2560 * PATCH}, (20, 384, 672)),
        (10, {"video_total_pixels": 512 * PATCH}, (8, 256, 480)),
    ],
)
def test_frames_get_smaller_then_fewer_unless_an_option_fixes_them(seconds, options, expected):
    assert shape(film(seconds), **options)[:3] == expected


def test_positions_use_the_real_rate_when_a_cap_lowers_it():
    np.testing.assert_allclose(times(plan(film(10))), 13 * np.arange(10))
    np.testing.assert_allclose(times(plan(film(10), video_max_frames=8)), 32.5 * np.arange(4))
    paced = plan(film(10), video_position_id_per_seconds=25)
    np.testing.assert_allclose(times(paced), 25 * np.arange(10))


def test_a_list_of_frames_is_shown_whole_at_the_given_rate():
    planned = plan(FramesProbe(64, 64, 5), video_fps=4)
    assert planned.decodings[0].target.indices == (0, 1, 2, 3, 4, 4)
    np.testing.assert_allclose(times(planned), [0, 6.5, 13])
    thinned = plan(FramesProbe(64, 64, 10), video_max_frames=4)
    assert thinned.decodings[0].target.indices == (0, 3, 6, 9)
    np.testing.assert_allclose(times(thinned), [0, 32.5])


def test_a_videos_sound_is_heard_between_its_pictures_unless_declined():
    pictures, sound = plan(film(3, sound=True)).prompt.media
    assert [(span.length, span.row) for span in sound.spans] == [(13, 0), (13, 13), (13, 26)]
    assert [span.start for span in sound.spans] == [s.start + s.length for s in pictures.spans]
    assert plan(film(3, sound=True), use_audio_in_video=False).prompt == plan(film(3)).prompt
    assert plan(film(3), use_audio_in_video=True).prompt == plan(film(3)).prompt


def test_sound_that_outlasts_the_picture_is_not_cut():
    assert plan(VideoProbe(64, 64, 1.0, 1, True, 60.0)).prompt.media[1].num_embeddings == 60 * 13


def test_options_that_change_nothing_are_taken():
    same = plan(film(5, sound=True), video_seconds_per_chunk=0.5, audio_target_sr=16000)
    assert same.prompt == plan(film(5, sound=True)).prompt


@pytest.mark.parametrize(
    ("probe", "options"),
    [
        (AudioProbe(1), {"audio_target_sr": 44100}),
        (film(1, sound=True), {"audio_target_sr": 8000}),
        (ImageProbe(64, 64), {"image_max_pixels": PATCH - 1}),
        (ImageProbe(64, 64), {"image_min_pixels": 9000, "image_max_pixels": 8000}),
        (film(1), {"video_min_pixels": 9000, "video_max_pixels": 8000}),
        (film(60), {"video_total_pixels": 1000 * PATCH, "video_fps": 2, "video_min_pixels": 10**5}),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(probe, options):
    with pytest.raises(RequestError, match=next(iter(options))) as refusal:
        plan(probe, **options)
    assert refusal.value.param == "messages[0].content[0]"
