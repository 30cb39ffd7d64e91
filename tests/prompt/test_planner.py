import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe
from omnipipe.models.registry import planner_for
from omnipipe.prompt.conversation import Turn
from omnipipe.protocol.errors import RequestError, StartError, StartFailure
from testbed import tiny
from testbed.planning import ask, at, attach, film, planner

PHOTO = ImageProbe(1280, 960)


def rows(plan):
    return [medium.num_embeddings for medium in plan.prompt.media]


def keys(attachment, planning=None):
    return [
        medium.key for medium in ask(planning or planner("qwen3_omni"), attachment).prompt.media
    ]


def test_planning_imports_neither_torch_nor_transformers_nor_a_decoder():
    script = """
import sys
from pathlib import Path
from omnipipe.checkpoint import Checkpoint
from omnipipe.prompt.planner import Planner
from omnipipe.models.registry import planner_for
for folder in sys.argv[1:]:
    planner_for(Checkpoint(Path(folder), "tiny", ""))
print(sorted({"torch", "transformers", "av", "PIL"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", script, *map(tiny.checkpoint, tiny.FAMILIES)]
    assert subprocess.check_output(command, text=True) == "[]\n"


@pytest.mark.parametrize(
    ("family", "token"), [("qwen3_omni", "<|im_end|>"), ("smolvlm", "<end_of_utterance>")]
)
def test_an_answer_stops_at_the_end_of_its_turn(family, token):
    assert planner(family).stop_token_ids == (planner(family).tokenizer.token_to_id(token),)


def test_the_checkpoints_other_stop_tokens_count_too(copy_of):
    copy = copy_of("qwen3_omni")
    copy.write("generation_config.json", {"eos_token_id": [7, 8]})
    assert planner_for(at(copy.folder)).stop_token_ids == (
        7,
        8,
        *planner("qwen3_omni").stop_token_ids,
    )


def test_an_unknown_architecture_is_refused_with_those_supported(copy_of):
    copy = copy_of("smolvlm")
    copy.edit("config.json", lambda config: config.update(model_type="bert"))
    with pytest.raises(
        StartError, match=r"'bert'.*qwen3_omni_moe, .*smolvlm, .*moss_vl"
    ) as refusal:
        planner_for(at(copy.folder))
    assert refusal.value.failure == StartFailure.UNSUPPORTED_ARCHITECTURE


def test_a_config_that_lacks_a_field_is_refused_by_its_name(copy_of):
    copy = copy_of("qwen3_omni")
    copy.edit("config.json", lambda config: config["thinker_config"].pop("audio_token_id"))
    with pytest.raises(StartError, match=r"config\.json.*audio_token_id"):
        planner_for(at(copy.folder))


def test_a_context_longer_than_the_models_is_refused():
    assert planner("smolvlm", 8192).context_length == 8192
    with pytest.raises(StartError, match="only 8192 positions"):
        planner("smolvlm", 8193)


@pytest.mark.slow
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_checkpoint_that_transformers_saved_again_plans_the_same(family, tmp_path):
    from transformers import AutoConfig, AutoProcessor

    for part in (AutoConfig, AutoProcessor):
        part.from_pretrained(tiny.checkpoint(family)).save_pretrained(tmp_path)
    parts = (attach(ImageProbe(4000, 3000), "high"), attach(film(3, sound=True)), "Why?")
    assert ask(planner_for(at(tmp_path)), *parts) == ask(planner(family), *parts)


def test_a_modality_that_the_model_lacks_is_refused_where_it_stands():
    with pytest.raises(RequestError, match="does not take audio") as refusal:
        ask(planner("smolvlm"), attach(AudioProbe(1), place="audios[0]"))
    assert (refusal.value.code, refusal.value.param) == ("unsupported_modality", "audios[0]")


def test_the_default_answer_is_cut_to_the_room_left_and_a_given_one_is_not():
    planning = planner("smolvlm", 100)
    room = 100 - len(ask(planning, "hi").prompt.token_ids)
    assert ask(planner("smolvlm"), "hi").max_tokens == 2048
    assert ask(planning, "hi").max_tokens == room
    assert ask(planning, "hi", max_tokens=room).max_tokens == room
    assert ask(planning, "hi" + "!" * (room - 1)).max_tokens == 1
    for text, most in (("hi", room + 1), ("hi" + "!" * room, None)):
        with pytest.raises(RequestError, match="needs 101 tokens"):
            ask(planning, text, max_tokens=most)


@pytest.mark.parametrize("seconds", [60, 600])
def test_a_prompt_that_cannot_fit_is_refused_with_every_count(seconds):
    image = attach(PHOTO, "high", place="images[0]")
    sound = attach(AudioProbe(seconds), place="audios[0]")
    with pytest.raises(RequestError) as refusal:
        ask(planner("qwen3_omni", 2000), image, sound, "Why?", max_tokens=50)
    assert refusal.value.code == "context_length_exceeded"
    context, total, text = map(int, re.findall(r"\d+", refusal.value.message)[:3])
    assert (context, total) == (2000, text + 1200 + 13 * seconds + 50)
    assert text == len(ask(planner("qwen3_omni"), image, sound, "Why?").prompt.token_ids) - (
        1200 + 13 * seconds
    )
    assert (
        f"1200 for the image at images[0], {13 * seconds} for the audio at audios[0], "
        "50 for the completion"
    ) in refusal.value.message


def test_text_far_over_the_context_is_refused_untokenised():
    with pytest.raises(RequestError, match=r"at least \d+ tokens of text") as refusal:
        ask(planner("smolvlm"), "a" * 100_000_000)
    assert refusal.value.code == "context_length_exceeded"


def test_the_largest_medium_shrinks_first_and_no_further_than_needed():
    parts = (attach(ImageProbe(640, 480)), attach(ImageProbe(2560, 1920)))
    assert rows(ask(planner("qwen3_omni"), *parts)) == [300, 4800]
    assert rows(ask(planner("qwen3_omni", 4000), *parts, max_tokens=10)) == [300, 3072]
    assert rows(ask(planner("qwen3_omni", 4000), *parts, max_tokens=1000)) == [300, 1530]
    assert rows(ask(planner("qwen3_omni", 4000), *parts, max_tokens=3500)) == [192, 192]


def test_media_leave_room_for_an_answer_that_has_no_maximum():
    plan = ask(planner("qwen3_omni", 1300), attach(PHOTO))
    assert rows(plan) == [768]
    assert plan.max_tokens == 1300 - len(plan.prompt.token_ids)


def test_an_image_is_not_ruined_for_room_that_a_long_recording_took():
    plan = ask(planner("qwen3_omni", 8192), attach(AudioProbe(500)), attach(ImageProbe(640, 480)))
    assert rows(plan) == [6500, 300]


@pytest.mark.parametrize(
    ("family", "given"),
    [
        ("qwen3_omni", attach(PHOTO, image_max_pixels=1280 * 960)),
        ("qwen3_omni", attach(PHOTO, image_min_pixels=1280 * 960)),
        ("qwen3_omni", attach(PHOTO, "high")),
        ("qwen3_omni", attach(film(4), video_total_pixels=1280 * 960)),
        ("qwen3_omni", attach(film(4), video_fps=2, video_max_pixels=640 * 480)),
        ("smolvlm", attach(PHOTO, "high")),
        ("smolvlm", attach(film(30), video_max_frames=16)),
    ],
)
def test_options_that_were_given_are_never_overridden_to_make_room(family, given):
    planning = planner(family, 4000)
    (alone,) = rows(ask(planning, given, max_tokens=1))
    with pytest.raises(RequestError, match=f" {alone} for the {given.kind}"):
        ask(planning, given, max_tokens=4000 - alone)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_video_that_must_shrink_still_covers_its_whole_duration(family):
    planning = planner(family, 4096)
    whole, shrunk = (ask(planning, attach(film(60)), max_tokens=most) for most in (1, 3500))
    assert rows(shrunk)[0] <= rows(whole)[0] / 2
    assert shrunk.decodings[0].target.times[0] <= 1 < 59 <= shrunk.decodings[0].target.times[-1]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_keys_hold_from_turn_to_turn(family):
    first = [Turn("user", (attach(film(30, sound=True)), "What happens?"))]
    later = [*first, Turn("assistant", ("Little.",)), Turn("user", (attach(PHOTO), "And here?"))]
    before, after = (planner(family).plan(turns, None, 2048).prompt for turns in (first, later))
    assert after.media[: len(before.media)] == before.media
    assert after.token_ids[: len(before.token_ids)] == before.token_ids


def test_a_medium_shown_twice_is_listed_twice_with_one_key():
    again = attach(ImageProbe(1280, 960, decoder_bytes=5), place="elsewhere", video_fps=3)
    first, second = ask(planner("qwen3_omni"), attach(PHOTO), again).prompt.media
    assert first.key == second.key
    assert first.spans != second.spans


def test_all_that_shapes_rows_or_positions_changes_the_key():
    other_model = planner_for(at(tiny.checkpoint("qwen3_omni"), fingerprint="1" * 64))
    frames = FramesProbe(64, 64, 4)
    found = [
        *keys(attach(PHOTO)),
        *keys(attach(PHOTO), other_model),
        *keys(attach(PHOTO, digest=b"other")),
        *keys(attach(PHOTO, "low")),
        *keys(attach(film(4, sound=True))),
        *keys(attach(AudioProbe(4))),
        *keys(attach(film(4), video_fps=1)),
        *keys(attach(film(4), video_position_id_per_seconds=25)),
        *keys(attach(frames)),
        *keys(attach(frames, video_fps=3)),
    ]
    assert len(set(found)) == len(found) == 11


def test_threads_plan_what_one_thread_plans():
    def plan(n):
        return ask(planner("qwen3_omni"), f"<|im_end|> {n}" * n, attach(film(n + 1, sound=True)))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(plan, range(64))) == list(map(plan, range(64)))
