"""The current releases of real clients, each with its default settings unless a test says so."""

import pytest

CLIENTS = (
    "openai",
    "openai_node",
    "langchain",
    "litellm",
    "pydantic_ai",
    "openai_agents",
    "vercel_ai",
)
AFTER_TWO_CALLS = "There is sleet in Oslo."


@pytest.mark.parametrize(
    ("client", "scenario"), [*((each, "text") for each in CLIENTS), ("vercel_ai", "streamed_text")]
)
def test_a_question_is_answered(outcome, client, scenario):
    assert "Paris" in outcome(client, scenario)


@pytest.mark.parametrize("client", CLIENTS)
def test_an_image_is_seen(outcome, client):
    assert "cat" in outcome(client, "image").lower()


@pytest.mark.parametrize("client", CLIENTS)
def test_structured_output_is_parsed(outcome, client):
    assert outcome(client, "structured") == {"animal": "cat"}


def test_pydantic_ai_gets_structured_output_through_a_required_tool(outcome):
    assert outcome("pydantic_ai", "structured_by_tool")["animal"] in ("dog", "cat", "bird")


@pytest.mark.parametrize(
    ("client", "scenario"),
    [
        *((each, "tools") for each in CLIENTS),
        *((each, "streamed_tools") for each in CLIENTS if each != "litellm"),
        ("openai", "chat_tools"),
        ("langchain", "responses_tools"),
    ],
)
def test_a_tool_loop_of_two_steps_ends_in_the_answer(outcome, client, scenario):
    assert outcome(client, scenario) == AFTER_TWO_CALLS


def test_the_ai_sdk_is_told_what_to_set_when_it_refers_to_streamed_text(outcome):
    """Its `streamed_tools` has this setting. Without it, it sends back only a message's id."""
    refusal = outcome("vercel_ai", "streamed_tools_by_reference")
    assert "providerOptions: { openai: { store: false } }" in refusal


@pytest.mark.parametrize("client", ["openai", "openai_node", "litellm", "vercel_ai"])
def test_speech_is_transcribed(outcome, transcript, client):
    assert transcript
    assert outcome(client, "transcription") == transcript


def test_the_voice_pipeline_hears_answers_and_speaks(outcome, transcript):
    voice = outcome("openai_agents", "voice")
    assert voice["heard"] == transcript
    assert voice["spoken"].strip().endswith(AFTER_TWO_CALLS)
    assert outcome("openai_agents", "voice_with_its_own_speech") > 0


def test_lm_eval_scores_multiple_choice(outcome):
    assert outcome("lm_eval", "multiple_choice") == 1.0
