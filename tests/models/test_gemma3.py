import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from omnipipe.media.probes import ImageProbe
from omnipipe.models.registry import family_of, planner_for
from omnipipe.prompt.conversation import Turn
from omnipipe.protocol.errors import RequestError
from testbed.planning import ask, at, attach, film, planner, text_of

WIDE = ImageProbe(4000, 1000)
VIEW = 896**2
sides = st.integers(1, 3000)


def views(planning, attachment, max_tokens=None):
    (medium,) = ask(planning, attachment, max_tokens=max_tokens).prompt.media
    return medium.num_embeddings // 256


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150)
@given(sides, sides)
@example(600, 500)
@example(599, 500)
@example(511, 256)
@example(256, 510)
def test_crops_are_those_of_transformers(width, height):
    from transformers import Gemma3ImageProcessorPil

    numbered = np.arange(width * height, dtype=np.int32).reshape(1, height, width)
    theirs = Gemma3ImageProcessorPil().pan_and_scan(numbered, 256, 4, 1.2)
    (decoding,) = ask(planner("gemma3"), attach(ImageProbe(width, height), "high")).decodings
    boxes = [np.rint(np.multiply(fit.crop, (width, height) * 2)) for fit in decoding.target.fits]
    ours = [(top * width + left, bottom - top, right - left) for left, top, right, bottom in boxes]
    assert ours[1:] == [(crop[0, 0, 0], *crop.shape[1:]) for crop in theirs]


@pytest.mark.parametrize(
    ("detail", "options", "expected"),
    [
        ("auto", {}, 1),
        ("auto", {"image_max_pixels": 9 * VIEW}, 1),
        ("auto", {"image_min_pixels": VIEW + 1}, 3),
        ("high", {}, 5),
        ("high", {"image_max_pixels": 4 * VIEW}, 4),
        ("high", {"image_max_pixels": 2 * VIEW}, 1),
    ],
)
def test_options_set_the_number_of_views(detail, options, expected):
    assert views(planner("gemma3"), attach(WIDE, detail, **options)) == expected


@pytest.mark.parametrize("option", [{"image_max_pixels": VIEW - 1}, {"image_min_pixels": 6 * VIEW}])
def test_pixels_that_no_number_of_views_has_are_refused(option):
    with pytest.raises(RequestError, match=f"{next(iter(option))} cannot be honoured"):
        ask(planner("gemma3"), attach(WIDE, **option))


def test_a_checkpoints_own_pan_and_scan_is_a_default_that_gives_way(copy_of):
    copy = copy_of("gemma3")
    scanning = {"do_pan_and_scan": True, "pan_and_scan_max_num_crops": 3}
    copy.edit("preprocessor_config.json", lambda config: config.update(scanning))
    planning = planner_for(at(copy.folder), 2048)
    assert views(planning, attach(WIDE)) == 4
    assert views(planning, attach(WIDE, "low")) == 1
    assert views(planning, attach(WIDE), max_tokens=1100) == 3


def test_frames_follow_their_times():
    planning = planner("gemma3")
    text = text_of(planning, ask(planning, attach(film(3, fps=10))))
    image = f"\n\n<start_of_image>{'<image_soft_token>' * 256}<end_of_image>\n\n"
    assert "".join(f"Frame at {time} s:{image}" for time in (0.0, 1.4, 2.9)) in text


def test_roles_in_any_order_are_taken():
    planning = planner("gemma3")
    turns = [Turn("system", ("A.", "B.")), Turn("user", ("C.",)), Turn("user", ("D.",))]
    assert text_of(planning, planning.plan(turns, 1, 1)) == (
        "<bos><start_of_turn>user\nA.\nB.\n\nC.\n\nD.<end_of_turn>\n<start_of_turn>model\n"
    )


@pytest.mark.slow
def test_what_a_published_config_leaves_out_is_read_as_transformers_reads_it(copy_of):
    from transformers import Gemma3Config

    from omnipipe.models.gemma3 import config

    copy = copy_of("gemma3")
    copy.write("config.json", {"model_type": "gemma3", "text_config": {}, "vision_config": {}})
    checkpoint, theirs = at(copy.folder), Gemma3Config()
    ours, text = family_of(checkpoint).dimensions(checkpoint), theirs.text_config
    assert (ours.context_length, ours.vocab_size, ours.hidden_size, ours.hidden_layer) == (
        *(text.max_position_embeddings, text.vocab_size, text.hidden_size),
        text.num_hidden_layers // 2,
    )
    assert config.model(checkpoint).image_token_index == theirs.image_token_id
