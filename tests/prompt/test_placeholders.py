"""A prompt that a client wrote out plans as the conversation that it spells."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.prompt.conversation import RawPrompt
from omnipipe.protocol.errors import RequestError
from testbed.planning import ask, attach, film, planner, text_of

IMAGE = attach(ImageProbe(64, 64), digest=b"image", place="image_data[0]")
WIDE = attach(ImageProbe(1200, 64), "high", b"wide")
MEDIA = {
    "qwen3_omni": [
        IMAGE,
        WIDE,
        attach(film(2, 64, 64), digest=b"silent"),
        attach(film(3, 64, 64, sound=True), digest=b"loud"),
        attach(AudioProbe(1), digest=b"sound"),
        attach(AudioProbe(0.01), digest=b"click"),
    ],
    "smolvlm": [IMAGE, WIDE, attach(film(3, 64, 64), digest=b"silent")],
}
QWEN = {
    "image": "<|vision_start|><|image_pad|><|vision_end|>",
    "video": "<|vision_start|><|video_pad|><|vision_end|>",
    "audio": "<|audio_start|><|audio_pad|><|audio_end|>",
}


def raw_prompt(planning, content, *media, max_tokens=None):
    by_kind = sorted(media, key=lambda medium: medium.kind)
    return planning.plan_raw(RawPrompt("input_ids", content), by_kind, max_tokens, 2048)


def ids_of(planning, *tokens):
    return [planning.tokenizer.token_to_id(token) for token in tokens]


def spelt(family, parts):
    """The conversation's text, with one placeholder for each medium."""
    if family == "qwen3_omni":
        text = "".join(p if isinstance(p, str) else QWEN[p.kind] for p in parts)
        return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    text = "".join(p if isinstance(p, str) else f"<{p.kind}>" for p in parts)
    return f"<|im_start|>User:{'' if text.startswith('<image') else ' '}{text}" + (
        "<end_of_utterance>\nAssistant:"
    )


@pytest.mark.parametrize("family", MEDIA)
@given(st.data())
def test_single_and_expanded_placeholders_give_the_conversations_prompt(family, data):
    parts = data.draw(st.lists(st.sampled_from([*MEDIA[family], "Hi.\n"]), min_size=1, max_size=4))
    planning, media = planner(family), [part for part in parts if not isinstance(part, str)]
    expected = ask(planning, *parts)
    for content in (spelt(family, parts), text_of(planning, expected), expected.prompt.token_ids):
        assert raw_prompt(planning, content, *media).prompt == expected.prompt


@pytest.mark.parametrize("medium", MEDIA["qwen3_omni"], ids=lambda medium: medium.digest.decode())
def test_ids_that_came_back_can_be_followed_by_a_single_placeholder(medium):
    planning = planner("qwen3_omni")
    earlier = raw_prompt(planning, QWEN[medium.kind], medium).prompt.token_ids
    single = ids_of(planning, *QWEN[medium.kind].replace("><", "> <").split())
    both = raw_prompt(planning, earlier + single, medium, medium)
    assert both.prompt == raw_prompt(planning, QWEN[medium.kind] * 2, medium, medium).prompt


def test_ids_are_never_tokenised_again():
    planning = planner("qwen3_omni")
    unmerged = ids_of(planning, *"user")
    plan = raw_prompt(planning, [*unmerged, *ids_of(planning, "<|image_pad|>"), *unmerged], IMAGE)
    assert plan.prompt.token_ids == [*unmerged, *ids_of(planning, "<|image_pad|>") * 4, *unmerged]


def test_a_medium_that_was_shrunk_to_fit_is_known_at_that_size():
    planning, large = planner("qwen3_omni", 512), attach(ImageProbe(2000, 2000))
    shrunk = raw_prompt(planning, QWEN["image"], large).prompt
    assert raw_prompt(planner("qwen3_omni"), shrunk.token_ids, large).prompt == shrunk


@pytest.mark.parametrize(
    ("count", "media", "message"),
    [
        (0, [IMAGE], "image_data[0]: the prompt has no <|image_pad|> left for this image"),
        (1, [], "input_ids: the prompt has 1 of <|image_pad|> at token 1, and no image is left"),
        (3, [IMAGE], "image_data[0]: the prompt has 3 of <|image_pad|> at token 1, which do not"),
        (5, [IMAGE], "image_data[0]: the prompt has 5 of <|image_pad|> at token 1, which do not"),
    ],
)
def test_placeholders_that_do_not_fit_the_media_are_refused(count, media, message):
    planning = planner("qwen3_omni")
    with pytest.raises(RequestError) as refusal:
        raw_prompt(planning, ids_of(planning, "a", *["<|image_pad|>"] * count, "b"), *media)
    assert str(refusal.value).startswith(message)


def test_too_many_ids_are_refused_with_their_count():
    with pytest.raises(RequestError, match=r"^input_ids: .* 510 for text, 3 for the completion"):
        raw_prompt(planner("qwen3_omni", 512), [1] * 510, max_tokens=3)
