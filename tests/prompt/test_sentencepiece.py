"""Tokenizers like Gemma's, Llama's and Mistral's, from a prompt's ids to an answer's text."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omnipipe.media.targets import ImageTarget
from omnipipe.models.llava.tokenizer import read_tokenizer
from omnipipe.preprocessor.output import detokenizer
from omnipipe.prompt.assembly import Draft
from omnipipe.prompt.replacement import EmbeddingRun, EncoderInput, PromptReplacement
from omnipipe.prompt.tokenizer import PromptTokenizer
from omnipipe.protocol.exchange import End, Tokens
from testbed.planning import at
from testbed.tiny.parts import files

STYLES = {
    "gemma": ("gemma3", "never", {}),
    "llama": ("llava", "first", {}),
    "old llama": ("llava_next", "always", {}),
    "old llama, which transformers rebuilds": ("llava_next_video", "always", {"legacy": False}),
}
WORDS = (" ", "  ", "\n", "\n\n", "What", " is", "USER:", "é", "猫", "▁", "<image>", "</s>", "<b>")
texts = st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=8).map("".join)
briefly = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.fixture(scope="module", params=STYLES)
def folder(request, tmp_path_factory):
    model_type, prefix, config = STYLES[request.param]
    folder = tmp_path_factory.mktemp("sentencepiece")
    files.write_sentencepiece(folder, ["<image>"], prefix, ["<b>", "▁▁", "\n\n"], **config)
    files.write_json(folder / "config.json", {"model_type": model_type})
    return folder


@pytest.fixture(scope="module")
def ours(folder):
    return PromptTokenizer(at(folder), (), read=read_tokenizer)


@pytest.fixture(scope="module")
def theirs(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def drafted(vocabulary, before, between, after):
    encoder_input = EncoderInput(
        "image", ImageTarget(1, 1), vocabulary.tokenizer.token_to_id("<image>")
    )
    replacement = PromptReplacement(
        (EmbeddingRun(0, 2), between, EmbeddingRun(0, 1)), (encoder_input,)
    )
    return Draft([before, after], [replacement], vocabulary).token_ids


@briefly
@given(before=texts, between=texts, after=texts)
def test_ids_around_embeddings_equal_those_of_transformers(ours, theirs, before, between, after):
    whole = f"{before}<image><image>{between}<image>{after}"
    assert drafted(ours, before, between, after) == theirs.encode(whole)


@briefly
@given(text=texts)
def test_typed_control_tokens_stay_text(ours, theirs, text):
    assert ours.encode([ours.guard(text)]) == [theirs.encode(text, split_special_tokens=True)]


def test_a_prompt_with_its_own_bos_gets_no_other(ours, theirs):
    assert ours.encode(["<s>What"]) == [theirs.encode("<s>What", add_special_tokens=False)]


def test_a_prompt_of_ids_gets_no_bos(ours):
    assert drafted(ours, [7], "", [8])[0] == 7


def test_a_control_token_takes_the_white_space_that_it_is_said_to(tmp_path):
    files.write_sentencepiece(tmp_path, ["<image>"], "first")
    config = at(tmp_path).json("tokenizer_config.json")
    *_, image = config["added_tokens_decoder"].values()
    image.update(lstrip=True, rstrip=True)
    files.write_json(tmp_path / "tokenizer_config.json", config)
    vocabulary = PromptTokenizer(at(tmp_path), ())
    assert vocabulary.encode(["a \n<image>\n b"]) == vocabulary.encode(["a<image>b"])


def streamed(vocabulary, ids, **options):
    writer = detokenizer.Detokenizer(
        detokenizer.TokenBytes(vocabulary.tokenizer), (), (), **options
    )
    events = [*(Tokens([token]) for token in ids), End("length")]
    return "".join(writer.write(event).text for event in events)


@briefly
@given(text=texts)
def test_an_answer_streams_as_transformers_decodes_it(ours, theirs, text):
    ids = theirs.encode(text)
    assert streamed(ours, ids) == theirs.decode(ids, skip_special_tokens=True)


def test_a_completion_keeps_the_space_before_its_first_word(ours):
    assert streamed(ours, [ours.tokenizer.token_to_id("▁the")], continues=True) == " the"


def test_logprobs_have_the_bytes_that_tokens_stand_for(ours):
    vocabulary, token_of = detokenizer.TokenBytes(ours.tokenizer), ours.tokenizer.token_to_id
    found = [vocabulary.bytes_of(token_of(token)) for token in ("▁the", "<0xE7>", "é", "▁▁")]
    assert found == [b" the", b"\xe7", "é".encode(), b"  "]


def test_any_walk_through_a_grammar_reads_as_its_schema(folder, ours):
    from omnipipe.thinker.grammar.constraint import Compiler, ConstraintSpec, tokenizer_of

    properties = {"the 猫": {"enum": ["is  this", "é"]}, "b": {"type": "string", "maxLength": 4}}
    schema = {"properties": properties, "required": [*properties], "additionalProperties": False}
    compiler, stop = (
        Compiler(tokenizer_of(at(folder), read_tokenizer), 512),
        ours.tokenizer.token_to_id("</s>"),
    )
    for seed in range(10):
        constraint = compiler.compile(
            ConstraintSpec(json.dumps(schema | {"type": "object"}), (stop,))
        )
        chance, ids = random.Random(seed), []
        while not constraint.ended:
            allowed = np.unpackbits(constraint.allowed(), bitorder="little")
            ids.append(int(chance.choice(np.flatnonzero(allowed))))
            constraint.accept(ids[-1])
        found = json.loads(streamed(ours, ids))
        assert found["the 猫"] in properties["the 猫"]["enum"]
        assert len(found["b"]) <= 4
