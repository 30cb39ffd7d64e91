"""Conversations that a chat template could lose words of, and prompts that are too long."""

from itertools import product

import pytest

from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.prompt.conversation import RawPrompt, TemplateInputs, Turn
from omnipipe.protocol.errors import RequestError
from testbed import tiny
from testbed.planning import ask, attach, film, planner, text_of

IMAGE, TOOL = attach(ImageProbe(64, 64)), '{"type": "function", "function": {"name": "f"}}'
CONTINUING = TemplateInputs(begins="continuing")


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_no_order_of_roles_loses_a_word(name):
    for roles in (r for n in (1, 2, 3) for r in product(("system", "user", "assistant"), repeat=n)):
        turns = [Turn(role, (f"word{index}",)) for index, role in enumerate(roles)]
        text = text_of(planner(name), planner(name).plan(turns, 1, 1))
        assert [turn.parts[0] in text for turn in turns] == [True] * len(turns), roles


def test_system_messages_alone_become_the_users_words_where_they_would_be_lost():
    gemma, turns = planner("gemma3"), [Turn("system", ("a",)), Turn("system", ("b",))]
    assert gemma.plan(turns, 1, 1) == gemma.plan([Turn("user", ("a\n\nb",))], 1, 1)


@pytest.mark.parametrize("name", ["qwen3_omni", "qwen3_vl", "gemma3", "smolvlm", "llava"])
def test_media_outside_user_turns_are_kept_or_refused_in_plain_words(name):
    planning = planner(name)
    tools = [(), (TOOL,)] if planning.takes_tools else [()]
    for role, parts, offered in product(("system", "assistant"), [(IMAGE,), ("a", IMAGE)], tools):
        turns = [Turn(role, parts), Turn("user", ("b",))]
        try:
            outcome = len(planning.plan(turns, 1, 1, TemplateInputs(offered)).prompt.media)
        except RequestError as error:
            outcome = error.message.rpartition("; ")[2]
        assert outcome in (1, "put them in user turns"), (role, parts, offered)


@pytest.mark.parametrize("name", tiny.CHECKPOINTS)
def test_a_continued_prompt_ends_in_the_final_messages_words(name):
    turns = [Turn("user", (IMAGE, "Hi")), Turn("assistant", ("\ud801 It is",))]
    text = text_of(planner(name), planner(name).plan(turns, 1, 1, CONTINUING))
    assert text.endswith(" It is")


@pytest.mark.parametrize(("name", "end"), [("qwen3_omni", "It is "), ("gemma3", "It is")])
def test_a_final_space_stays_unless_the_template_trims_messages(name, end):
    turns = [Turn("user", ("Hi",)), Turn("assistant", ("It is ",))]
    assert text_of(planner(name), planner(name).plan(turns, 1, 1, CONTINUING)).endswith(end)


@pytest.mark.parametrize("name", ["qwen3_omni", "gemma3"])
def test_continuing_an_empty_message_is_beginning_an_answer(name):
    question = Turn("user", ("Hi",))
    continued = planner(name).plan([question, Turn("assistant", ("",))], 1, 1, CONTINUING)
    assert continued == planner(name).plan([question], 1, 1)


def test_reasoning_that_the_final_message_leaves_open_goes_on():
    for said, opening in (("<think>\nHm", "<think>"), ("<think>a</think>b", "")):
        turns = [Turn("user", ("<think>",)), Turn("assistant", (said,))]
        assert planner("qwen3_omni").plan(turns, 1, 1, CONTINUING).opening == opening


def test_a_prompt_with_no_generation_prompt_ends_with_its_last_turn():
    omni, turns = planner("qwen3_omni"), [Turn("user", ("Hi",))]
    plan = omni.plan(turns, 1, 1, TemplateInputs(begins="closed"))
    assert text_of(omni, plan).endswith("Hi<|im_end|>\n")


WORDS = ("use_audio_in_video", "video_start", "audio_start", "video_fps", "image", "text", "compl")


@pytest.mark.parametrize(
    ("parts", "max_tokens", "advised"),
    [
        ([attach(film(7200, sound=True))], None, {"use_audio_in_video", "video_start"}),
        (
            [
                attach(
                    film(7200, sound=True),
                    use_audio_in_video=False,
                    video_fps=10,
                    video_max_pixels=10**6,
                )
            ],
            None,
            {"video_start", "video_fps"},
        ),
        ([attach(AudioProbe(7200)), IMAGE], 10, {"audio_start"}),
        ([attach(ImageProbe(4000, 3000), image_max_pixels=10**7)] * 9, None, {"image"}),
        (["word " * 70_000, IMAGE], None, {"text"}),
        (["Hi"], 70_000, {"compl"}),
    ],
)
def test_a_refusal_for_length_advises_only_what_would_help(parts, max_tokens, advised):
    with pytest.raises(RequestError) as refusal:
        ask(planner("qwen3_omni"), *parts, max_tokens=max_tokens)
    advice = refusal.value.message.partition("To make it fit")[2]
    assert {word for word in WORDS if word in advice} == advised


def test_a_refusal_for_length_counts_a_pdfs_pages_together():
    pages = [attach(ImageProbe(2048, 2048, page=n), image_min_pixels=2**22) for n in range(20)]
    with pytest.raises(
        RequestError, match=r"text, 81920 for the PDF at \S+, at least.*fewer pages"
    ):
        ask(planner("qwen3_omni"), *pages)


def test_a_refusal_for_length_names_only_fields_that_the_route_has():
    omni, sound = planner("qwen3_omni"), attach(AudioProbe(7200), place="file")
    with pytest.raises(RequestError, match=r"^file: .*\. Cut it$") as refusal:
        omni.plan([Turn("user", (sound,))], None, 1, TemplateInputs(), "file", "Cut it")
    assert "messages" not in str(refusal.value)
    with pytest.raises(RequestError, match=r"part of the audio with #t=60,80"):
        omni.plan_raw(RawPrompt("text", "<|audio_pad|>"), [sound], None, 1)
