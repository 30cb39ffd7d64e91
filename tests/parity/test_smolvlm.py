"""The real SmolVLM2 against transformers: the plan, and then both tiers on both engines."""

import base64
import json
from functools import cache

import jsonschema
import numpy as np
import pytest
import torch

from omnipipe.checkpoint import obtain
from omnipipe.families.planner import Planner
from omnipipe.families.registry import family_of
from omnipipe.protocol.settings import DEFAULT_MODEL, ModelSettings
from tests import samples, tiny
from tests.families.planning import at, positions_of, published
from tests.parity import chats
from tests.parity.chats import Chat, File
from tests.parity.smolvlm_oracle import Oracle, our_pixels

pytestmark = pytest.mark.slow

FIRST_GENERATION = "HuggingFaceTB/SmolVLM-256M-Instruct"
TOLERANCE = 1e-3
TOKENS = 12


def photo(name, detail="auto", size=None):
    return File("image", samples.photo(name, size), detail)


def footage(seconds):
    return File("video", samples.footage(seconds))


CHATS = {
    "an image": lambda: Chat((photo("cat"), "What animal is this?")),
    "an image in two tiles": lambda: Chat(
        (photo("rocket", size=(900, 400)), "What is this?"), image_max_pixels=2 * 512 * 512
    ),
    "images across turns": lambda: Chat(
        ("Look: ", photo("cat"), "What is it?"), ("A cat.",), (photo("coffee"), "And this?")
    ),
    "a short video": lambda: Chat((footage(2.0), "\nWhat happens?")),
    "a tiled image": lambda: Chat((photo("cat", "high"), "What is this?")),
    "tiled images across turns": lambda: Chat(
        (photo("astronaut", "high"), "\n"), ("Yes.",), ("1 ", photo("coffee", "high", (333, 901)))
    ),
    "a large photo": lambda: Chat((photo("astronaut", size=(4000, 3000)), "Who?")),
    "a large tiled photo": lambda: Chat((photo("coffee", "high", (4000, 3000)), "What?")),
    "a video": lambda: Chat(("Watch.  ", footage(13.0), "\n\nWhat happens?")),
}
# A tile costs seconds on a CPU, so the real weights answer these, and the tiny ones all the rest.
ANSWERED = list(CHATS)[:4]


@cache
def model(name):
    """A planner and an oracle."""
    checkpoint = at(tiny.checkpoint("smolvlm")) if name == "tiny" else published(name)
    return Planner(checkpoint), Oracle(checkpoint.folder)


@cache
def case(name, checkpoint=DEFAULT_MODEL):
    chat = CHATS[name]()
    plan = chat.plan(model(checkpoint)[0])
    return chat, plan, our_pixels(chat, plan)


@cache
def real_weights():
    return obtain(ModelSettings(), weights=True).folder


@pytest.fixture(scope="module")
def generated():
    oracle = Oracle(real_weights())
    cases = {name: case(name) for name in ANSWERED}
    return {
        name: oracle.generate(plan.prompt.token_ids, pixels, TOKENS)
        for name, (_, plan, pixels) in cases.items()
    }


@pytest.fixture(scope="module")
def embedded():
    with chats.serving(real_weights(), "transformers") as stack:
        yield stack


@pytest.fixture(scope="module")
def sglang():
    with chats.serving(real_weights(), "sglang") as stack:
        yield stack


@pytest.mark.parametrize("name", CHATS)
def test_ids_equal_the_processors_and_pixels_are_within_35_db(name):
    chat, plan, pixels = case(name)
    ids, reference = model(DEFAULT_MODEL)[1].process(chat)
    assert plan.prompt.token_ids == ids
    assert plan.prompt.positions is None
    assert pixels.shape == reference.shape
    assert chats.psnr(pixels, reference) >= 35


@pytest.mark.parametrize("name", ["an image", "images across turns", "a tiled image"])
def test_the_first_generation_gets_its_own_processors_ids(name):
    planner, oracle = model(FIRST_GENERATION)
    chat = CHATS[name]()
    assert chat.plan(planner).prompt.token_ids == oracle.process(chat)[0]


@pytest.mark.parametrize("name", ["tiled images across turns", "a video"])
def test_many_tiles_and_frames_give_the_references_log_probabilities(name):
    chat, plan, pixels = case(name, "tiny")
    oracle, checkpoint = model("tiny")[1], at(tiny.checkpoint("smolvlm"))
    assert plan.prompt.token_ids == oracle.process(chat)[0]
    token_ids, expected = oracle.generate(plan.prompt.token_ids, pixels, 1)

    family = family_of(checkpoint)
    towers = family.towers(checkpoint, "cpu", torch.float32)
    language = family.language(checkpoint, "cpu", torch.float32)
    embeddings = language.embed(torch.tensor(plan.prompt.token_ids)).clone()
    data = torch.tensor(pixels).split([medium.shape[0] for medium in plan.prompt.media])
    for medium, rows in zip(
        plan.prompt.media, towers.encode(chat.files[0].kind, data), strict=True
    ):
        for span in medium.spans:
            embeddings[span.start :][: span.length] = rows[span.row :][: span.length]
    positions = torch.tensor(positions_of(plan.prompt))
    logits = language.forward(embeddings, positions, None, language.new_cache())
    found = chats.table(logits[None], token_ids)
    np.testing.assert_allclose(found, expected, atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("name", ANSWERED)
def test_answers_over_http_are_the_references_greedy_tokens(generated, embedded, name):
    chat, plan, _ = case(name)
    answer = chat.ask(embedded, TOKENS)
    token_ids, logprobs = generated[name]
    assert answer.prompt_ids == plan.prompt.token_ids
    assert answer.token_ids == token_ids
    np.testing.assert_allclose(answer.logprobs, logprobs, atol=TOLERANCE, rtol=0)


@pytest.mark.sglang
@pytest.mark.parametrize("name", ["an image", "a short video"])
def test_sglang_answers_in_the_embedded_engines_words(embedded, sglang, name):
    chat, _, _ = case(name)
    answer, expected = chat.ask(sglang, TOKENS), chat.ask(embedded, TOKENS)
    assert name != "an image" or "cat" in answer.text.lower()
    assert answer.token_ids == expected.token_ids
    np.testing.assert_allclose(answer.logprobs, expected.logprobs, atol=TOLERANCE, rtol=0)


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
def test_both_engines_keep_to_a_schema_and_give_the_same_hidden_states(embedded, sglang):
    rows = []
    for stack in (embedded, sglang):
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
        rows.append(np.frombuffer(base64.b64decode(packed["data"]), packed["dtype"]))
    np.testing.assert_allclose(*rows, rtol=0, atol=1e-4 * np.abs(rows[0]).max())
