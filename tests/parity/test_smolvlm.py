"""The real SmolVLM2 against transformers: the plan, and then both tiers on both engines."""

import base64
import json
import os
from functools import cache

import jsonschema
import numpy as np
import pytest
import torch

from omnipipe.checkpoint import obtain
from omnipipe.models.registry import planner_for
from omnipipe.protocol.settings import DEFAULT_MODEL, ModelSettings
from testbed import samples, sglang_cpu
from testbed.caller import Caller
from testbed.planning import published
from testbed.references import chats
from testbed.references.chats import TOLERANCE, Chat, footage, photo
from testbed.references.subjects import smolvlm
from testbed.samples import documents
from testbed.stack import Stack

pytestmark = pytest.mark.slow

FIRST_GENERATION = "HuggingFaceTB/SmolVLM-256M-Instruct"
TOKENS = 12

CHATS = {
    "an image": lambda: Chat((photo("cat"), "What animal is this?")),
    "an image in two tiles": lambda: Chat(
        (photo("rocket", size=(900, 400)), "What is this?"), image_max_pixels=2 * 512 * 512
    ),
    "images across turns": lambda: Chat(
        ("Look: ", photo("cat"), "What is it?"), ("A cat.",), (photo("coffee"), "And this?")
    ),
    "a short video": lambda: Chat((footage(2.0), "\nWhat happens?")),
    "a tiled image": lambda: Chat((photo("cat", detail="high"), "What is this?")),
    "a large photo": lambda: Chat((photo("astronaut", size=(4000, 3000)), "Who?")),
    "a large tiled photo": lambda: Chat((photo("coffee", (4000, 3000), "high"), "What?")),
    **smolvlm.CHATS,
}
# A tile costs seconds on a CPU, so the real weights answer these, and tests/conformance has more.
ANSWERED = list(CHATS)[:4]


@cache
def model(name):
    """A planner and an oracle."""
    return planner_for(published(name)), smolvlm.Oracle(published(name).folder)


@cache
def case(name):
    chat = CHATS[name]()
    plan = chat.plan(model(DEFAULT_MODEL)[0])
    return chat, plan, model(DEFAULT_MODEL)[1].read(chat, plan)


@cache
def real_weights():
    return obtain(ModelSettings(), weights=True).folder


def serving(engine):
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "2")}
    flags = [f"--engine={engine}", "--gpus=0"]
    return Stack(real_weights(), thinker=flags, env=sglang_cpu.environment() | threads)


def generate(weights, chat, plan):
    """Greedy tokens and their log-probabilities, given our pixels."""
    ids, pixels = torch.tensor([plan.prompt.token_ids]), np.concatenate(chat.pixels(plan))
    output = weights.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        pixel_values=torch.tensor(pixels).permute(0, 3, 1, 2)[None] / 127.5 - 1,
        max_new_tokens=TOKENS,
        do_sample=False,
        use_cache=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    token_ids = output.sequences[0, ids.shape[1] :].tolist()
    return token_ids, chats.table(torch.cat(output.logits), token_ids)


@pytest.fixture(scope="module")
def generated():
    weights = smolvlm.Oracle(real_weights()).model
    return {name: generate(weights, *case(name)[:2]) for name in ANSWERED}


@pytest.fixture(scope="module")
def on_transformers():
    with serving("transformers") as stack:
        yield stack


@pytest.fixture(scope="module")
def sglang():
    with serving("sglang") as stack:
        yield stack


@pytest.mark.parametrize("name", CHATS)
def test_ids_equal_the_processors_and_pixels_are_within_35_db(name):
    _, plan, reading = case(name)
    assert plan.prompt.token_ids == reading.ids
    assert plan.prompt.positions is None
    assert chats.psnr(*zip(*reading.pixels, strict=True)) >= 35


@pytest.mark.parametrize("name", ["an image", "images across turns", "a tiled image"])
def test_the_first_generation_gets_its_own_processors_ids(name):
    planner, oracle = model(FIRST_GENERATION)
    chat = CHATS[name]()
    plan = chat.plan(planner)
    assert plan.prompt.token_ids == oracle.read(chat, plan).ids


@pytest.mark.parametrize("name", ANSWERED)
def test_answers_over_http_are_the_references_greedy_tokens(generated, on_transformers, name):
    chat, plan, _ = case(name)
    answer = chat.ask(on_transformers, TOKENS)
    token_ids, logprobs = generated[name]
    assert answer.prompt_ids == plan.prompt.token_ids
    assert answer.token_ids == token_ids
    np.testing.assert_allclose(answer.logprobs, logprobs, atol=TOLERANCE, rtol=0)


@pytest.mark.sglang
@pytest.mark.parametrize("name", ["an image", "a short video"])
def test_sglang_answers_in_the_transformers_engines_words(on_transformers, sglang, name):
    chat, _, _ = case(name)
    answer, expected = chat.ask(sglang, TOKENS), chat.ask(on_transformers, TOKENS)
    assert name != "an image" or "cat" in answer.text.lower()
    assert answer.token_ids == expected.token_ids
    np.testing.assert_allclose(answer.logprobs, expected.logprobs, atol=TOLERANCE, rtol=0)


def answer_about(stack, part, question):
    messages = [{"role": "user", "content": [part, {"type": "text", "text": question}]}]
    reply = stack.client.chat.completions.create(
        model=stack.model, messages=messages, max_tokens=TOKENS, temperature=0
    )
    return reply.choices[0].message.content.lower()


def data_url(content):
    return "data:;base64," + base64.b64encode(content).decode()


def test_a_cat_that_shows_for_20_s_of_ten_minutes_is_seen_in_that_range(on_transformers):
    cat, coffee = (np.asarray(samples.picture(name, (320, 240))) for name in ("cat", "coffee"))
    url = data_url(samples.video((cat if 60 <= n < 80 else coffee for n in range(600)), fps=1))

    def seen(fragment="", **fields):
        part = {"type": "video_url", "video_url": {"url": url + fragment}, "max_frames": 3}
        return answer_about(on_transformers, part | fields, "What is shown? Answer briefly.")

    assert "cat" in seen(video_start=60, video_end=80)
    assert "cat" in seen("#t=01:00,01:20")
    assert "cat" not in seen()


def test_a_large_word_on_a_pdfs_second_page_is_read(on_transformers):
    for word in ("TIGER", "HOUSE"):
        content = documents.pdf(documents.page(), documents.word_page(word))
        part = {"type": "file", "file": {"filename": "a.pdf", "file_data": data_url(content)}}
        assert word.lower() in answer_about(on_transformers, part, "What word is written?")


def test_a_call_with_a_camera_names_what_the_newest_frame_shows(on_transformers):
    scenes = {"cat": "cat", "coffee": "coffee", "motorcycle": "motorcycle"}
    with Caller(on_transformers.url, temperature=0, max_output_tokens=TOKENS) as caller:
        for name, word in scenes.items():
            caller.show(samples.photo(name, (320, 240)))
            caller.write("What is in this image?")
            text = caller.respond().text.lower()
            print(repr(text))
            assert [each for each in scenes.values() if each in text] == [word]


SIGHTING = {
    "type": "object",
    "properties": {
        "animal": {"enum": ["bird", "cat", "dog", "horse"]},
        "count": {"type": "integer", "minimum": 1, "maximum": 9},
        "colour": {"type": "string", "maxLength": 12},
    },
    "required": ["animal", "count", "colour"],
    "additionalProperties": False,
}


@pytest.mark.sglang
def test_both_engines_keep_to_a_schema_and_give_the_same_hidden_states(on_transformers, sglang):
    embeddings = []
    for stack in (on_transformers, sglang):
        (choice,) = stack.client.chat.completions.create(
            model=stack.model,
            messages=CHATS["an image"]().messages(),
            max_tokens=60,
            temperature=0,
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "sighting", "schema": SIGHTING},
            },
            extra_body={"return_outputs": ["hidden_states"]},
        ).choices
        answer = json.loads(choice.message.content)
        jsonschema.validate(answer, SIGHTING)
        assert (answer["animal"], choice.finish_reason) == ("cat", "stop")
        packed = choice.outputs["hidden_states"]
        assert packed["shape"] == [64, 576]
        embeddings.append(np.frombuffer(base64.b64decode(packed["data"]), packed["dtype"]))
    np.testing.assert_allclose(*embeddings, rtol=0, atol=1e-4 * np.abs(embeddings[0]).max())
