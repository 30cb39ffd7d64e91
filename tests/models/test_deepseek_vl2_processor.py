"""What DeepSeek-VL2's plans do that SGLang, its oracle in the conformance suite, has no say in."""

import pytest

from omnipipe.media.probes import ImageProbe
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.models.registry import family_of, planner_for
from omnipipe.prompt.conversation import Turn
from omnipipe.protocol.errors import RequestError, StartError
from testbed import tiny
from testbed.planning import ask, at, attach, film, planner, text_of
from testbed.tiny.deepseek_vl2 import BOS, EOS

TILE = 384 * 384


@pytest.fixture(scope="module")
def deepseek():
    return planner("deepseek_vl2")


def large(detail="auto", **options):
    return attach(ImageProbe(2000, 2000), detail, **options)


def grids(plan):
    return [medium.arrangement for medium in plan.prompt.media]


@pytest.mark.parametrize(
    ("image", "grid", "tiles", "embeddings"),
    [
        (large(), (3, 3), 10, 2017),
        (large("low"), (1, 1), 1, 421),
        (large(image_max_pixels=5 * TILE), (2, 2), 5, 1023),
        (attach(ImageProbe(384, 384), "high"), (1, 1), 1, 421),
        (attach(ImageProbe(300, 100), image_min_pixels=2 * TILE), (1, 2), 3, 631),
        (attach(ImageProbe(60000, 1)), (1, 1), 1, 421),
        (attach(ImageProbe(3400, 380)), (9, 1), 10, 1989),
    ],
)
def test_the_picture_and_its_options_choose_the_grid(deepseek, image, grid, tiles, embeddings):
    plan = ask(deepseek, image)
    (medium,) = plan.prompt.media
    assert (medium.arrangement, medium.shape[0], medium.spans[0].length) == (
        grid,
        tiles,
        embeddings,
    )
    assert all(min(view.inner) > 0 for view in plan.decodings[0].target.views)


@pytest.mark.parametrize(
    "option", [{"image_max_pixels": TILE - 1}, {"image_min_pixels": 10 * TILE}]
)
def test_a_size_that_no_grid_has_is_refused(deepseek, option):
    with pytest.raises(RequestError, match=f"{next(iter(option))} cannot be honoured"):
        ask(deepseek, large(**option))


def test_default_grids_shrink_to_leave_room_for_an_answer_but_high_detail_does_not(deepseek):
    assert grids(ask(deepseek, large(), large("high"), max_tokens=500)) == [(2, 2), (3, 3)]
    with pytest.raises(RequestError, match="maximum context length is 4096"):
        ask(deepseek, large("high"), large("high"), max_tokens=500)


def test_past_two_images_only_a_minimum_tiles_one(deepseek):
    plan = ask(deepseek, large(), large("high"), large(image_min_pixels=4 * TILE))
    assert grids(plan) == [(1, 1), (1, 1), (2, 2)]


@pytest.mark.parametrize(("options", "frames"), [({}, 2), ({"video_max_frames": 9}, 9)])
def test_a_video_is_untiled_frames_within_a_quarter_of_the_context(deepseek, options, frames):
    (medium,) = ask(deepseek, attach(film(60), **options)).prompt.media
    assert medium.shape == (frames, 384, 384, 3)
    assert [span.length for span in medium.spans] == [421] * frames


def test_roles_are_written_by_name_in_any_order(deepseek):
    said = {"system": "Be brief.", "assistant": "Hello.", "user": "Hi."}
    plan = deepseek.plan([Turn(role, (text,)) for role, text in said.items()], None, 16)
    expected = f"{BOS}Be brief.\n\n<|Assistant|>: Hello.{EOS}<|User|>: Hi.\n\n<|Assistant|>:"
    assert text_of(deepseek, plan) == expected


def test_a_tools_result_is_refused(deepseek):
    with pytest.raises(RequestError, match="it has no tool role"):
        deepseek.plan([Turn("tool", ("4",))], None, 16)


def test_grounding_tags_may_be_typed_and_are_shown_but_roles_and_images_are_not(deepseek):
    ids = ask(deepseek, "<|ref|>A cat<|/ref|> <image><|User|>").prompt.token_ids
    words = ("<|ref|>", "<|/ref|>", "<image>", "<|User|>")
    assert [ids.count(deepseek.tokenizer.token_to_id(word)) for word in words] == [1, 1, 0, 1]
    assert deepseek.tokenizer.decode(ids).startswith(": <|ref|>A cat<|/ref|>")


@pytest.mark.parametrize(
    ("filename", "change", "message"),
    [
        ("config.json", {"projector_config": {"projector_type": "linear"}}, "as DeepSeek-OCR does"),
        ("config.json", {"tile_tag": "1D"}, "tile_tag"),
        ("processor_config.json", {"candidate_resolutions": [[384, 500]]}, "must be whole tiles"),
        ("tokenizer.json", {"added_tokens": []}, "lacks the token <image>"),
    ],
)
def test_a_checkpoint_of_another_kind_is_refused_at_start(copy_of, filename, change, message):
    copy = copy_of("deepseek_vl2")
    copy.edit(filename, lambda content: content.update(change))
    with pytest.raises(StartError, match=message):
        planner_for(at(copy.folder))


@pytest.mark.parametrize("name", ["deepseek_vl2", "deepseek_vl2_plain"])
def test_the_inventory_lists_exactly_the_language_models_tensors(name):
    checkpoint = at(tiny.checkpoint(name))
    headers = StoredWeights(checkpoint).headers.items()
    saved = {name: header.shape for name, header in headers if name.startswith("language.")}
    assert family_of(checkpoint).torch_parts().language_shapes(checkpoint) == saved
