"""What the conformance suite leaves out: many sizes, options, and other ways to save a LLaVA."""

import json
import random
import shutil

import pytest
import torch
import transformers

from omnipipe.media.probes import FramesProbe, ImageProbe
from omnipipe.models.common.weights import inventory
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.interfaces import arranged, count_embeddings
from omnipipe.models.registry import family_of, planner_for
from omnipipe.protocol.errors import RequestError, StartError
from testbed import tiny
from testbed.planning import ask, at, attach, film, planner, text_of

PHOTO = ImageProbe(1600, 1200)


def medium(name, *parts, **options):
    return ask(planner(name), *parts, **options).prompt.media[0]


def edited(tmp_path, name, **changes):
    """A tiny checkpoint without weights, whose config.json has other values."""
    ignore = shutil.ignore_patterns("model*")
    folder = shutil.copytree(tiny.checkpoint(name), tmp_path / name, ignore=ignore)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return at(folder)


@pytest.mark.parametrize("name", ["llava_next", "llava_next_video", "llava_onevision"])
def test_embeddings_are_the_processors_at_any_size(name):
    folder, draw = tiny.checkpoint(name), random.Random(8)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processing = family_of(at(folder)).processor(at(folder), 32768)
    side, skipped = (384, 0) if name == "llava_onevision" else (336, 1)
    sizes = [
        (round(2 ** draw.uniform(0, 13)), round(2 ** draw.uniform(0, 13))) for _ in range(1500)
    ]
    # Round sizes land exactly between patches, where rounding decides.
    sizes += [(56 * draw.randint(1, 60), 56 * draw.randint(1, 60)) for _ in range(1000)]
    for width, height in sizes:
        expected = processor._get_number_of_features(height, width, side, side) - skipped
        size = next(processing.sizes(attach(ImageProbe(width, height))))
        assert size.num_embeddings == expected, (width, height)


@pytest.mark.parametrize(
    ("name", "detail", "options", "tiles", "embeddings"),
    [
        ("llava", "high", {}, 1, 576),
        ("llava_next", "auto", {}, 5, 576 + 36 * 49),
        ("llava_next", "low", {}, 1, 577),
        ("llava_next", "auto", {"image_max_pixels": 3 * 336**2}, 3, 576 + 24 * 33),
        ("llava_next", "auto", {"image_max_pixels": 336**2}, 1, 577),
        ("llava_next", "low", {"image_min_pixels": 4 * 336**2}, 5, 576 + 36 * 49),
        ("llava_onevision", "auto", {}, 21, 729 + 70 * 94),
        ("llava_onevision", "low", {}, 1, 730),
    ],
)
def test_options_choose_the_tiles(name, detail, options, tiles, embeddings):
    found = medium(name, attach(PHOTO, detail, **options))
    assert (found.shape[0], found.num_embeddings) == (tiles, embeddings)


@pytest.mark.parametrize(
    ("name", "images", "option", "pixels"),
    [
        ("llava", 1, "image_max_pixels", 336**2 - 1),
        ("llava", 1, "image_min_pixels", 336**2 + 1),
        ("llava_next", 1, "image_min_pixels", 4 * 336**2 + 1),
        ("llava_onevision", 2, "image_min_pixels", 384**2 + 1),
    ],
)
def test_a_size_that_no_grid_has_is_refused(name, images, option, pixels):
    with pytest.raises(RequestError, match=f"{option} cannot be honoured"):
        medium(name, *[attach(PHOTO, **{option: pixels})] * images)


def test_images_get_fewer_tiles_to_fit_unless_detail_is_high():
    small = planner("llava_next", 4096)
    for count, tiles in ((2, [3, 3]), (5, [1, 1, 1, 1, 3])):
        media = ask(small, *[attach(PHOTO)] * count, max_tokens=400).prompt.media
        assert [each.shape[0] for each in media] == tiles
    with pytest.raises(RequestError, match="maximum context length"):
        ask(small, *[attach(PHOTO, "high")] * 2)


@pytest.mark.parametrize(
    ("name", "frames", "embeddings"),
    [
        ("llava", 3, 3 * 576),
        ("llava_next", 8, 8 * 577),
        ("llava_next_video", 32, 32 * 144),
        ("llava_onevision", 32, 32 * 196 + 1),
    ],
)
@pytest.mark.parametrize("probe", [film(60), FramesProbe(1280, 720, 100)])
def test_a_long_video_gets_the_default_frames(name, probe, frames, embeddings):
    found = medium(name, attach(probe))
    assert (found.shape[0], found.num_embeddings) == (frames, embeddings)


def test_a_video_before_an_image_follows_it_as_the_template_wants():
    media = ask(planner("llava_onevision"), attach(film(1)), attach(PHOTO)).prompt.media
    assert [each.kind for each in media] == ["image", "video"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("llava", "USER: <image>\nWhy? ASSISTANT:"),
        ("llava_next", "[INST] <image> \nWhy? [/INST]"),
        ("llava_onevision", "<|im_start|>user\n<image>\nWhy?<|im_end|>\n<|im_start|>assistant\n"),
    ],
)
def test_without_a_template_the_text_models_own_is_used(tmp_path, name, expected):
    checkpoint = edited(tmp_path, name)
    (checkpoint.folder / "chat_template.json").unlink()
    bare = planner_for(checkpoint)
    plan = ask(bare, "Why?", attach(PHOTO, "low"))
    text = text_of(bare, plan).replace("<image>" * plan.prompt.media[0].num_embeddings, "<image>")
    assert text.removeprefix("<s> ") == expected


@pytest.mark.parametrize("name", ["llava", "llava_next", "llava_next_video", "llava_onevision"])
@pytest.mark.parametrize("text", [{}, {"model_type": "mistral"}, {"model_type": "qwen2"}])
def test_what_a_config_leaves_out_is_transformers_default(tmp_path, name, text):
    checkpoint = edited(tmp_path, name)
    sparse = {"model_type": name, "text_config": text, "vision_config": {}}
    (checkpoint.folder / "config.json").write_text(json.dumps(sparse))
    family, whole = (
        family_of(checkpoint),
        transformers.AutoConfig.from_pretrained(checkpoint.folder),
    )
    ours, theirs = family.dimensions(checkpoint), whole.text_config
    window = getattr(theirs, "sliding_window", None)
    assert ours.context_length == (window or theirs.max_position_embeddings)
    assert (ours.vocab_size, ours.hidden_size) == (theirs.vocab_size, theirs.hidden_size)
    size = next(family.processor(checkpoint, 4096).sizes(attach(PHOTO, "low")))
    (encoder_input,), vision = size.write().inputs, whole.vision_config
    assert encoder_input.token_id == whole.image_token_index
    assert size.num_embeddings == (vision.image_size // vision.patch_size) ** 2 + (name != "llava")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vision_config": {"model_type": "pixtral"}}, "vision encoder is 'pixtral'"),
        ({"text_config": {"model_type": "gemma"}}, "text model is 'gemma'"),
        ({"vision_feature_select_strategy": "full"}, "vision_feature_select_strategy"),
        ({"image_grid_pinpoints": [[100, 672]]}, "image_grid_pinpoints"),
    ],
)
def test_a_llava_of_other_parts_is_refused_at_start(tmp_path, changes, cause):
    with pytest.raises(StartError, match=cause):
        planner_for(edited(tmp_path, "llava_next", **changes))


@pytest.mark.parametrize("original_format", [True, False])
@pytest.mark.parametrize("name", ["llava_next_video", "llava_onevision"])
def test_one_that_transformers_has_saved_again_is_the_same(tmp_path, name, original_format):
    folder = tiny.checkpoint(name)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    model.save_pretrained(tmp_path, save_original_format=original_format)
    transformers.AutoProcessor.from_pretrained(folder).save_pretrained(tmp_path)

    def seen(checkpoint):
        family = family_of(checkpoint)
        inventory.check(checkpoint, family.torch_parts().language_shapes(checkpoint))
        prompt = ask(
            planner_for(checkpoint), attach(PHOTO, "low"), attach(film(0.5)), "Why?"
        ).prompt
        encoders = family.torch_parts().encoders(ModuleLoader(checkpoint, "cpu", torch.float32))
        language = family.torch_parts().language_model(
            ModuleLoader(checkpoint, "cpu", torch.float32)
        )
        last = []
        for each in prompt.media:
            (embeddings,) = encoders.encode(
                each.kind, [torch.full(each.shape, 90, dtype=torch.uint8)]
            )
            last.append(arranged(encoders, each.kind, embeddings, each.arrangement)[-2:])
        positions = torch.arange(4.0).expand(3, -1)
        logits = language.forward(torch.cat(last), positions, None, language.new_cache())
        return prompt, family.dimensions(checkpoint), logits.tolist()

    assert seen(at(tmp_path)) == seen(at(folder))


@pytest.mark.parametrize(
    ("name", "kind", "tiles", "arrangement"),
    [
        ("llava", "image", 1, (1,)),
        ("smolvlm", "image", 1, (1,)),
        ("llava_next", "image", 5, (2, 2)),
        ("llava_next", "video", 5, (2, 2, 48, 36, 48, 36)),
        ("llava_next", "image", 4, (2, 2, 48, 36, 48, 36)),
        ("llava_next", "image", 101, (10, 10, 48, 36, 48, 36)),
        ("llava_next", "image", 5, (2, 2, 49, 36, 49, 36)),
        ("llava_next", "image", 5, (2, 2, 48, 36, 48, 37)),
        ("llava_next", "image", 5, (2, 2, 48, 36, 0, 36)),
    ],
)
def test_encoders_refuse_an_arrangement_that_does_not_fit(name, kind, tiles, arrangement):
    checkpoint = at(tiny.checkpoint(name))
    encoders = (
        family_of(checkpoint)
        .torch_parts()
        .encoders(ModuleLoader(checkpoint, "meta", torch.float32))
    )
    shape = (tiles, *encoders.warm_up_shapes()["image"][1:])
    with pytest.raises(ValueError, match="arrange"):
        count_embeddings(encoders, kind, shape, arrangement)


@pytest.mark.parametrize("size", [(5000, 1), (1, 5000)])
def test_a_sliver_that_covers_no_patch_has_its_planned_embeddings(size):
    checkpoint = at(tiny.checkpoint("llava_next"))
    encoders = (
        family_of(checkpoint).torch_parts().encoders(ModuleLoader(checkpoint, "cpu", torch.float32))
    )
    found = medium("llava_next", attach(ImageProbe(*size)))
    assert (
        count_embeddings(encoders, "image", found.shape, found.arrangement) == found.num_embeddings
    )
    embeddings = torch.zeros(encoders.num_embeddings("image", found.shape), encoders.width("image"))
    assert len(arranged(encoders, "image", embeddings, found.arrangement)) == found.num_embeddings
