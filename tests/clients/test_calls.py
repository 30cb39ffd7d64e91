"""Voice frameworks hold live calls. Each program checks every event against OpenAI's types."""

import re

import pytest

from tests.clients.voice_agent import FORECAST, STORY, TRANSCRIPT

pytestmark = pytest.mark.parametrize("client", ["openai_realtime", "pipecat", "livekit"])


def test_a_tool_is_called_in_a_spoken_turn(outcome, client):
    call = outcome(client, "call_with_a_tool")
    assert call["errors"] == []
    assert call["cities"] == ["Oslo"]
    assert FORECAST in call["answers"]
    assert call["transcripts"] == [TRANSCRIPT] * 3


def test_the_model_remembers_only_what_was_heard_of_an_interrupted_answer(outcome, client):
    call = outcome(client, "call_with_a_tool")
    assert "conversation.item.truncated" in call["received"]
    (heard,) = re.fullmatch(r"You heard (\d+) words\.", call["answers"][-1]).groups()
    assert 0 < int(heard) < len(STORY) / 2


def test_a_real_talker_answers_three_turns(outcome, client):
    call = outcome(client, "call_with_the_tiny_model")
    assert call["errors"] == []
    assert call["spoken_responses"] >= 3
    assert "conversation.item.truncated" in call["received"]
