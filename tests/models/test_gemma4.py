import json
import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.registry import family_of, planner_for
from omnipipe.protocol.errors import RequestError, StartError
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.protocol.units import GiB
from omnipipe.thinker.memory.estimate import ModelSize, estimate
from testbed import tiny
from testbed.planning import ask, at, attach, film, planner, text_of

PHOTO, PATCH = ImageProbe(1600, 1200), 48**2
sides = st.integers(1, 5000) | st.sampled_from([1, 100_000])


def media(attachment, checkpoint="gemma4", context_length=None, max_tokens=None):
    return ask(planner(checkpoint, context_length), attachment, max_tokens=max_tokens).prompt.media


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=300)
@given(sides, sides, st.sampled_from([("low", 70), ("auto", 280), ("high", 1120)]))
@example(700, 1000, ("low", 70))
@example(1400, 2000, ("auto", 280))
@example(2778, 100_000, ("low", 70))
def test_a_pictures_size_is_that_of_transformers(width, height, level):
    from transformers.models.gemma4.image_processing_gemma4 import get_aspect_ratio_preserving_size

    (medium,) = media(attach(ImageProbe(width, height), level[0]))
    assert medium.shape[1:3] == get_aspect_ratio_preserving_size(height, width, 16, 9 * level[1], 3)


@pytest.mark.parametrize(
    ("detail", "options", "expected"),
    [
        ("auto", {"image_max_pixels": 2000 * PATCH}, 266),
        ("auto", {"image_max_pixels": 265 * PATCH}, 130),
        ("auto", {"image_min_pixels": 267 * PATCH}, 540),
        ("high", {"image_max_pixels": 560 * PATCH}, 540),
    ],
)
def test_options_choose_among_the_trained_sizes(detail, options, expected):
    assert media(attach(PHOTO, detail, **options))[0].num_embeddings == expected


def test_only_a_default_size_gives_way_to_the_answer():
    assert media(attach(PHOTO), context_length=400, max_tokens=200)[0].num_embeddings == 130
    with pytest.raises(RequestError, match="maximum context length"):
        media(attach(PHOTO, "high"), context_length=1000)


@pytest.mark.parametrize(
    ("probe", "detail", "options", "frames", "tokens"),
    [
        (film(600), "auto", {}, 32, 66),
        (film(600), "high", {}, 32, 264),
        (film(600), "auto", {"video_fps": 0.1}, 60, 66),
        (film(600), "auto", {"video_max_frames": 100}, 100, 66),
        (film(40), "auto", {"video_max_frames": 100}, 40, 66),
        (film(600), "auto", {"video_total_pixels": 700 * PATCH}, 10, 66),
        (film(600), "auto", {"video_min_pixels": 100 * PATCH}, 32, 120),
        (FramesProbe(1280, 720, 5), "auto", {"video_fps": 10}, 5, 66),
    ],
)
def test_options_set_a_videos_frames(probe, detail, options, frames, tokens):
    (medium,) = media(attach(probe, detail, **options))
    assert [span.length for span in medium.spans] == [tokens] * frames


@pytest.mark.parametrize(
    ("checkpoint", "probe", "option"),
    [
        ("gemma4", PHOTO, {"image_max_pixels": 60 * PATCH}),
        ("gemma4", film(2), {"video_max_pixels": 60 * PATCH}),
        ("gemma4", film(2), {"video_total_pixels": 60 * PATCH}),
        ("gemma4", film(2, sound=True), {"video_position_id_per_seconds": 2}),
        ("gemma4", AudioProbe(1), {"audio_target_sr": 8000}),
        ("gemma4_moe", film(2, sound=True), {"use_audio_in_video": True}),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(checkpoint, probe, option):
    with pytest.raises(RequestError, match=f"{next(iter(option))} cannot be honoured"):
        media(attach(probe, **option), checkpoint)


def test_frames_follow_their_times():
    plan = ask(planner("gemma4"), attach(film(150), video_max_frames=2))
    frame = f"<|image>{'<|video|>' * 66}<image|>"
    assert f"user\n00:00 {frame} 01:15 {frame}<turn|>" in text_of(planner("gemma4"), plan)


@pytest.mark.parametrize("checkpoint", ["gemma4", "gemma4_unified"])
def test_a_long_sound_is_heard_to_its_end_in_clips(checkpoint):
    plan = ask(planner(checkpoint), attach(AudioProbe(70)))
    clips = "".join(f"<|audio>{'<|audio|>' * count}<audio|>" for count in (750, 750, 250))
    assert f"user\n{clips}<turn|>" in text_of(planner(checkpoint), plan)
    assert plan.decodings[0].target.samples == 70 * 16_000


def test_only_the_sizes_with_an_audio_config_hear():
    talking = film(2, sound=True)
    assert [each.kind for each in media(attach(talking))] == ["video", "audio"]
    assert [each.kind for each in media(attach(talking, use_audio_in_video=False))] == ["video"]
    assert [each.kind for each in media(attach(talking), "gemma4_moe")] == ["video"]
    with pytest.raises(RequestError, match="does not take audio; it takes text, image, video"):
        media(attach(AudioProbe(1)), "gemma4_moe")


def test_a_checkpoint_with_no_template_gets_the_same_prompt(copy_of):
    folder, parts = copy_of("gemma4").folder, (attach(PHOTO), " Why? ", attach(AudioProbe(1)))
    (folder / "chat_template.jinja").unlink()
    assert ask(planner_for(at(folder)), *parts).prompt == ask(planner("gemma4"), *parts).prompt


@pytest.mark.parametrize(
    ("file", "section", "change"),
    [
        ("processor_config.json", "feature_extractor", {"preemphasis": 0.97}),
        ("config.json", "text_config", {"use_bidirectional_attention": "vision"}),
    ],
)
def test_a_config_that_would_be_served_wrongly_is_refused(copy_of, file, section, change):
    copy = copy_of("gemma4")
    copy.edit(file, lambda config: config[section].update(change))
    with pytest.raises(StartError, match=next(iter(change))):
        planner_for(at(copy.folder))


def text(layers, period, hidden, inner, heads, kv_heads, **more):
    types = ["sliding_attention"] * (period - 1) + ["full_attention"]
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads}
    return sizes | {"layer_types": types * (layers // period), **more}


LARGER = {"attention_k_eq_v": True, "hidden_size_per_layer_input": 0}
EXPERTS = {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8}
EXPERTS |= {"moe_intermediate_size": 704, "num_global_key_value_heads": 2}
HEARING = {"model_type": "gemma4", "vision_config": {}, "audio_config": {}}
VISION = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "head_dim": 72}
VISION |= {"num_attention_heads": 16, "num_key_value_heads": 16}
SEEING = {"model_type": "gemma4", "vision_config": VISION}
PUBLISHED = {
    "E2B": (
        HEARING,
        text(35, 5, 1536, 6144, 8, 1, num_kv_shared_layers=20, use_double_wide_mlp=True),
        5.1,
    ),
    "E4B": (HEARING, text(42, 6, 2560, 10_240, 8, 2, num_kv_shared_layers=18), 7.9),
    "12B": (
        HEARING | {"model_type": "gemma4_unified"},
        text(48, 6, 3840, 15_360, 16, 8, attention_k_eq_v=True, num_global_key_value_heads=1),
        12.0,
    ),
    "26B-A4B": (SEEING, text(30, 6, 2816, 2112, 16, 8, **LARGER, **EXPERTS), 25.8),
    "31B": (
        SEEING,
        text(60, 6, 5376, 21_504, 32, 16, **LARGER, num_global_key_value_heads=4),
        31.3,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("size", PUBLISHED)
def test_each_published_size_is_counted_alike_as_published_and_as_saved_again(size, tmp_path):
    from omnipipe.models.gemma4.encoders import whole_config

    parts, text_config, billions = PUBLISHED[size]
    (tmp_path / "config.json").write_text(json.dumps(parts | {"text_config": text_config}))
    family = family_of(at(tmp_path))
    footprint = family.footprint(at(tmp_path))
    parameters = sum(map(math.prod, footprint.decoder.shapes.values()))
    assert round((parameters + footprint.encoders.parameters) / 1e9, 1) == billions
    whole_config(at(tmp_path)).save_pretrained(tmp_path / "saved")
    assert family.footprint(at(tmp_path / "saved")) == footprint


@pytest.mark.parametrize(
    ("size", "kib"), [("E2B", 42), ("E4B", 98), ("12B", 336), ("26B-A4B", 220), ("31B", 880)]
)
def test_each_published_size_fits_a_large_gpu_and_leaves_more_room_in_fp8(size, kib, tmp_path):
    parts, text_config, _ = PUBLISHED[size]
    found = []
    for more in ({}, {"quantization_config": {"quant_method": "fp8"}}):
        config = parts | {"text_config": text_config} | more
        (tmp_path / "config.json").write_text(json.dumps(config))
        found.append(estimate(ModelSize.of(at(tmp_path)), ThinkerSettings(), 80 * GiB))
    plain, packed = found
    assert plain.fits
    assert plain.gpus[0]["kv_cache"] == plain.kv_tokens * kib * 1024
    assert packed.kv_tokens > plain.kv_tokens


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma4", "gemma4_moe", "gemma4_unified"])
def test_one_that_transformers_has_saved_again_is_the_same_in_bfloat16(name, tmp_path):
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from omnipipe.models.common.weights import inventory
    from omnipipe.thinker.memory.reserve import blank

    published, shown = tiny.checkpoint(name), (attach(PHOTO), attach(film(2, sound=True)))
    for kind in (AutoModelForImageTextToText, AutoProcessor):
        kind.from_pretrained(published).save_pretrained(tmp_path)
    assert ask(planner_for(at(tmp_path)), *shown) == ask(planner(name), *shown)

    def logits(checkpoint):
        parts = (family := family_of(checkpoint)).torch_parts()
        inventory.check(checkpoint, parts.language_shapes(checkpoint))
        inventory.check_prefixes(checkpoint, family.tensor_prefixes)
        encoders = parts.encoders(ModuleLoader(checkpoint, "cpu", torch.bfloat16))
        language = parts.language_model(ModuleLoader(checkpoint, "cpu", torch.bfloat16))
        embeddings = [
            encoders.encode(kind, [blank(kind, shape) + 1])[0]
            for kind, shape in encoders.warm_up_shapes().items()
        ]
        ids = torch.arange(sum(map(len, embeddings)))
        per_layer, cache = language.embed_per_layer(ids), language.new_cache()
        return language.forward(torch.cat(embeddings), ids.expand(3, -1), per_layer, cache)

    assert torch.equal(logits(at(tmp_path)), logits(at(published)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma4", "gemma4_unified"])
def test_a_sounds_embeddings_do_not_depend_on_its_segments_or_on_the_batch(name):
    import torch

    checkpoint = at(tiny.checkpoint(name))
    encoders = (
        family_of(checkpoint).torch_parts().encoders(ModuleLoader(checkpoint, "cpu", torch.float32))
    )
    clip, bins = encoders.split_multiple("audio"), encoders.warm_up_shapes()["audio"][1]
    sound = torch.randn(clip + 41, bins, generator=torch.Generator().manual_seed(0))
    (whole,) = encoders.encode("audio", [sound])
    _, last, first = encoders.encode("audio", [sound[:41], sound[clip:], sound[:clip]])
    torch.testing.assert_close(torch.cat([first, last]), whole, atol=1e-4, rtol=0)
