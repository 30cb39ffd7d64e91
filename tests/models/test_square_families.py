"""What holds alike for Gemma 3 and Janus, in which a video takes an image's placeholder."""

import pytest

from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.registry import family_of, planner_for
from omnipipe.prompt.conversation import RawPrompt, Turn
from omnipipe.protocol.errors import RequestError, StartError
from testbed import tiny
from testbed.planning import ask, at, attach, film, planner, text_of

IMAGE = attach(ImageProbe(64, 64), digest=b"image")
WIDE = attach(ImageProbe(1200, 400), "high", b"wide")
VIDEO = attach(film(2, 64, 48), digest=b"video")
PLACEHOLDERS = {"gemma3": "<start_of_image>", "janus": "<image_placeholder>"}


@pytest.fixture(params=PLACEHOLDERS)
def family(request):
    return request.param


def raw_prompt(family, content, *media):
    return planner(family).plan_raw(RawPrompt("text", content), media, None, 2048)


def test_without_a_template_the_familys_own_gives_the_same_prompt(copy_of, family, caplog):
    folder = copy_of(family).folder
    next(folder.glob("chat_template.*")).unlink()
    turns = [
        Turn("system", ("Be brief.\n",)),
        Turn("user", (IMAGE, " What is this? ", "Say. ")),
        Turn("assistant", ()),
        Turn("user", (" And ", VIDEO, IMAGE)),
    ]
    assert planner_for(at(folder)).plan(turns, 1, 1) == planner(family).plan(turns, 1, 1)
    assert "has no chat template" in caplog.text


@pytest.mark.parametrize("media", [(IMAGE,), (WIDE, IMAGE), (VIDEO,), (IMAGE, VIDEO, WIDE)])
def test_a_prompt_that_is_already_expanded_plans_as_it_was(family, media):
    plan = ask(planner(family), "Look.", *media)
    assert raw_prompt(family, plan.prompt.token_ids, *media) == plan
    assert raw_prompt(family, text_of(planner(family), plan), *media) == plan


def test_single_placeholders_are_expanded_after_one_bos(family):
    planning = planner(family)
    text = f"a{PLACEHOLDERS[family]}b{PLACEHOLDERS[family]}c"
    plan = raw_prompt(family, text, IMAGE, VIDEO)
    bos = ask(planning, "a").prompt.token_ids[0]
    assert [medium.kind for medium in plan.prompt.media] == ["image", "video"]
    assert plan.prompt.token_ids[0] == bos
    assert plan.prompt.token_ids.count(bos) == 1


def test_embeddings_that_fit_no_medium_are_refused(family):
    plan = ask(planner(family), IMAGE)
    ids, start = plan.prompt.token_ids, plan.prompt.media[0].spans[0].start
    with pytest.raises(RequestError, match=r"do not fit the \d+ tokens of this image"):
        raw_prompt(family, ids[:start] + ids[start + 1 :], IMAGE)


def test_a_typed_placeholder_stays_text(family):
    planning = planner(family)
    plan = ask(planning, PLACEHOLDERS[family])
    assert planning.tokenizer.token_to_id(PLACEHOLDERS[family]) not in plan.prompt.token_ids


def test_sound_is_refused(family):
    with pytest.raises(RequestError, match="does not take audio"):
        ask(planner(family), attach(AudioProbe(1)))


@pytest.mark.slow
def test_a_checkpoint_that_transformers_has_saved_again_is_the_same_model(family, tmp_path):
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from omnipipe.models.common.weights import inventory

    published = tiny.checkpoint(family)
    for kind in (AutoModelForImageTextToText, AutoProcessor):
        kind.from_pretrained(published).save_pretrained(tmp_path)
    assert ask(planner_for(at(tmp_path)), WIDE, VIDEO) == ask(planner(family), WIDE, VIDEO)

    def logits(checkpoint):
        parts = family_of(checkpoint)
        inventory.check(checkpoint, parts.torch_parts().language_shapes(checkpoint))
        encoders = parts.torch_parts().encoders(ModuleLoader(checkpoint, "cpu", torch.float32))
        language = parts.torch_parts().language_model(
            ModuleLoader(checkpoint, "cpu", torch.float32)
        )
        (embeddings,) = encoders.encode(
            "image", [torch.ones(encoders.warm_up_shapes()["image"], dtype=torch.uint8)]
        )
        return language.forward(
            embeddings[:4], torch.arange(4.0).expand(3, 4), None, language.new_cache()
        )

    assert torch.equal(logits(at(tmp_path)), logits(at(published)))


def test_janus_has_its_system_prompt_only_if_its_processor_says_so(copy_of):
    copy = copy_of("janus")
    copy.write("processor_config.json", {})
    for planning, expected in ((planner("janus"), True), (planner_for(at(copy.folder)), False)):
        assert ("vision assistant" in text_of(planning, ask(planning, "Hi"))) == expected


def test_janus_in_its_original_layout_is_refused_with_the_converted_ones_name(copy_of):
    copy = copy_of("janus")
    copy.write("config.json", {"model_type": "multi_modality"})
    with pytest.raises(StartError, match="deepseek-community/Janus-Pro"):
        planner_for(at(copy.folder))
