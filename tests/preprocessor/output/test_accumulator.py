from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from omnipipe.models.qwen3_omni.capabilities import CAPABILITIES
from omnipipe.preprocessor.admission.output_memory import OutputMemoryBudget
from omnipipe.preprocessor.output.accumulator import Accumulator
from omnipipe.prompt.output_rules import Along, Continued, Latest
from omnipipe.protocol.errors import RequestError

LENGTHS = st.integers(0, 12)
ANSWERS = st.fixed_dictionaries(
    {
        "text": st.text(max_size=12),
        "token_ids": st.lists(st.integers(0, 9)),
        "audio": arrays("<f4", st.tuples(LENGTHS)),
        "hidden_states": arrays("<f4", st.tuples(LENGTHS, st.integers(1, 3))),
        "codec_frames": arrays("<i4", st.tuples(LENGTHS, st.just(4))),
    }
)
STREAMED, WHOLE = (), None


def accumulated(*chunks, **options):
    accumulator = Accumulator(**options)
    for chunk in chunks:
        accumulator.add(chunk)
    return accumulator.whole()


@given(ANSWERS, st.integers(1, 8), st.data())
def test_any_split_of_a_stream_accumulates_to_the_same_answer(answer, count, data):
    stream, places = [{} for _ in range(count)], st.sets(st.integers(0, count - 1), min_size=1)
    for key, value in answer.items():
        carriers = sorted(data.draw(places))
        cuts = sorted(data.draw(st.integers(0, len(value))) for _ in carriers[1:])
        for at, (start, end) in zip(carriers, pairwise([0, *cuts, len(value)]), strict=True):
            stream[at][key] = value[start:end]
    for at in data.draw(places):
        stream[at]["sample_rate"] = 24_000

    whole = accumulated(*stream)
    assert whole.pop("sample_rate") == 24_000
    assert whole.keys() == answer.keys()
    for key, value in answer.items():
        np.testing.assert_array_equal(whole[key], value, strict=True)


@pytest.mark.parametrize("keep", [STREAMED, WHOLE])
@given(st.sampled_from(["hidden_states", "codec_frames"]), st.data())
def test_rows_of_another_shape_are_an_error_that_names_the_key(keep, key, data):
    first = data.draw(st.tuples(LENGTHS, st.integers(1, 3)))
    shapes = st.lists(st.integers(0, 3), max_size=3).map(tuple)
    other = data.draw(shapes.filter(lambda shape: shape[1:] != first[1:]))
    with pytest.raises(RequestError, match=key):
        accumulated({key: np.zeros(first)}, {key: np.zeros(other)}, keep=keep)


@pytest.mark.parametrize("keep", [STREAMED, WHOLE])
@given(st.lists(st.sampled_from([None, 16_000, 24_000]), max_size=6))
def test_a_sample_rate_is_an_error_exactly_when_it_changes(keep, rates):
    stream = [{"sample_rate": rate} if rate else {} for rate in rates]
    if {16_000, 24_000} <= set(rates):
        with pytest.raises(RequestError, match=r"'sample_rate'.* changed from"):
            accumulated(*stream, keep=keep)
    else:
        accumulated(*stream, keep=keep)


@pytest.mark.parametrize(
    ("key", "chunks"),
    [
        ("audio", [np.zeros((1, 4))]),
        ("audio", [np.zeros(4, "<f4"), np.zeros(4, "<i4")]),
        ("audio", [4]),
        ("sample_rate", [np.zeros(1)]),
        ("text", [np.zeros(1)]),
        ("unheard_of", [np.zeros(1)]),
    ],
)
def test_nothing_is_flattened_converted_or_dropped_to_make_it_fit(key, chunks):
    with pytest.raises(RequestError, match=key):
        accumulated(*({key: chunk} for chunk in chunks))


def test_a_family_can_add_a_rule_and_replace_one():
    rules = {"sizes": Continued(list), "style": Latest(), "audio": Along(-1, dimensions=2)}
    whole = accumulated(
        {"sizes": [(1, 2)], "style": 1, "audio": np.zeros((2, 3))},
        {"sizes": [(3, 4)], "style": 2},
        {"audio": np.zeros((2, 5))},
        rules=rules,
    )
    assert whole["sizes"] == [(1, 2), (3, 4)]
    assert (whole["style"], whole["audio"].shape) == (2, (2, 8))
    with pytest.raises(RequestError, match="codec_frames"):
        accumulated({"codec_frames": np.zeros(4)}, rules=CAPABILITIES.rules)


def test_a_buffer_that_is_written_again_does_not_change_the_answer():
    accumulator, buffer = Accumulator(), np.zeros(3)
    for value in (1, 2):
        buffer[:] = value
        accumulator.add({"audio": buffer[:1]})
    assert accumulator.whole()["audio"].tolist() == [1, 2]


def test_a_stream_holds_only_what_it_keeps():
    held, chunk = [], {"text": "a", "audio": np.zeros(3, "<f4")}
    assert accumulated(chunk, chunk, keep=["text"], hold=held.append) == {"text": "aa"}
    assert not held
    accumulated(chunk, chunk, hold=held.append)
    assert held == [12, 12]


def test_whole_answers_share_one_bound_and_free_it_when_they_end():
    output_budget = OutputMemoryBudget(300)
    with output_budget.share() as first, output_budget.share() as second:
        first(60)
        for hold, status in ((second, 429), (first, 413)):
            with pytest.raises(RequestError, match="--output-memory") as refusal:
                hold(60)
            assert refusal.value.status == status
    with output_budget.share() as third:
        third(100)
