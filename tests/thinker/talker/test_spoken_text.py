"""What the talker is given of an answer, wherever its tokens happen to be cut."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.models.qwen3_omni.capabilities import CAPABILITIES
from omnipipe.thinker.talker.spoken_text import SpokenText

CALL = '<tool_call>\n{"name": "7", "arguments": {"8": "</tool_call>9"}}\n</tool_call>'


def spoken(pieces, reasoning=True, calls="many"):
    text = SpokenText(CAPABILITIES.unspoken(reasoning, calls), pieces.__getitem__)
    tokens = [each for token in range(len(pieces)) for each in text.add(token)] + text.flush()
    return "".join(pieces[token] for token in tokens)


@pytest.mark.parametrize(
    ("text", "options", "heard"),
    [
        (f"<think>\n1\n</think>\n\nSo.\n{CALL}\n{CALL}\nDone", {}, "So.Done"),
        (f"\n{CALL}\n{CALL}\n", {}, ""),
        (f"So.\n{CALL}\nDone", {"calls": "one"}, "So."),
        ("So.\n<tool_call>\n{", {}, "So."),
        ("<think>\n1", {}, ""),
        ("a <b>\n\n<tool c\n<tool_", {}, "a <b>\n\n<tool c\n<tool_"),
        (f"<think>{CALL}", {"reasoning": False, "calls": "none"}, f"<think>{CALL}"),
    ],
)
def test_only_content_is_spoken(text, options, heard):
    assert spoken(list(text), **options) == heard


@given(st.data())
def test_no_cut_loses_a_word_or_lets_a_part_through(data):
    """Content is in capitals, and what the parts hold in digits."""
    parts = st.sampled_from(["AB", " C", "\n", "<", "<think>\n1\n</think>", CALL])
    text = "".join(data.draw(st.lists(parts, max_size=8)))
    pieces, at = [], 0
    while at < len(text):
        pieces.append(text[at : (at := at + data.draw(st.integers(1, 8)))])
    heard = spoken(pieces)
    assert list(filter(str.isupper, heard)) == list(filter(str.isupper, text))
    assert not any(map(str.isdigit, heard))


def test_words_do_not_wait_for_the_next_token():
    text = SpokenText(CAPABILITIES.unspoken(True, "many"), ["Hi", ".\n", "", " you"].__getitem__)
    assert [text.add(token) for token in (0, 2, 1, 3)] == [[0], [2], [1], [3]]
