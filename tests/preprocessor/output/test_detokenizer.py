import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from omnipipe.models.common.syntax.qwen import QwenParser
from omnipipe.preprocessor.output.accumulator import Accumulator
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import Detokenizer, DetokenizerOptions, TokenBytes
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.exchange import Array, Arrays, End, Tokens
from omnipipe.protocol.prompt import Outputs

ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
TOKENIZER = Tokenizer(models.BPE({c: i for i, c in enumerate([*ALPHABET, "ab"])}, [("a", "b")]))
TOKENIZER.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
TOKENIZER.decoder = decoders.ByteLevel()
TOKENIZER.add_special_tokens(["<end>"])
TOKENIZER.add_tokens(["<think>"])


def written(ids, stops=(), batch=1, stop_token_ids=(), calls="none", **options):
    parser, options = QwenParser(False, calls), DetokenizerOptions(**options)
    detokenizer = Detokenizer(TokenBytes(TOKENIZER), stops, stop_token_ids, options, parser)
    answer = Accumulator()
    events = [Tokens(ids[at : at + batch]) for at in range(0, len(ids), batch)]
    for event in [*events, End("length")]:
        answer.add((delta := detokenizer.write(event)).chunks())
        if delta.finish_reason:
            return Delta.of(answer.whole())
    raise AssertionError("the answer never finished")


@given(st.lists(st.integers(0, 270)), st.integers(1, 5))
def test_any_tokens_in_any_batches_read_as_the_tokenizer_reads_them(ids, batch):
    assert written(ids, batch=batch).text == TOKENIZER.decode(ids)


@given(st.text("abé猫 ", max_size=30), st.text("abé猫", min_size=1, max_size=3), st.integers(1, 5))
def test_the_text_ends_before_a_stop_string_however_tokens_are_batched(text, stop, batch):
    ids = TOKENIZER.encode(text).ids
    answer = written(ids, [stop], batch)
    assert answer.text == text.partition(stop)[0]
    assert answer.finish_reason == ("stop" if stop in text else "length")
    assert answer == written(ids, [stop])


def test_a_stop_token_is_counted_but_not_shown():
    ids = TOKENIZER.encode("hi!").ids
    assert written(ids, stop_token_ids=ids[-1:]) == Delta("hi", ids, [], "length")


def test_a_logprob_keeps_the_bytes_of_half_a_character_and_is_finite():
    first = TOKENIZER.encode("é").ids[0]
    event = Tokens([first], [-0.5], [[(first, -0.5), (0, float("-inf"))]])
    vocabulary = TokenBytes(TOKENIZER)
    (score,) = Detokenizer(vocabulary, (), ()).write(event).scores
    entry = vocabulary.logprob(*score)
    assert entry.bytes == [0xC3]
    assert [top.logprob for top in entry.top_logprobs] == pytest.approx([-0.5, -9999])


def test_control_tokens_and_what_stopped_the_answer_show_on_request():
    ids = TOKENIZER.encode("a<end>b!c").ids
    assert written(ids, ["!"]).text == "ab"
    assert written(ids, ["!"], control_tokens=True, stop=True).text == "a<end>b!"


@given(st.integers(1, 200))
def test_an_answer_that_may_make_one_call_ends_with_it(batch):
    call = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    answer = written(TOKENIZER.encode(f"{call}\n{call}").ids, batch=batch, calls="one")
    assert (answer.finish_reason, answer.token_ids) == ("stop", TOKENIZER.encode(call).ids)
    assert {part.number for part in answer.calls} == {0}


def test_reasoning_and_its_marks_are_counted_in_tokens():
    ids = TOKENIZER.encode("<think>xy</think>z").ids
    detokenizer = Detokenizer(TokenBytes(TOKENIZER), (), (), parser=QwenParser(True, "none"))
    assert detokenizer.write(Tokens(ids)).reasoning_tokens == len(ids) - 1


def rows(count):
    return Arrays({"hidden_states": Array("float32", (count, 2), bytes(8 * count))})


def expecting(**outputs):
    detokenizer = Detokenizer(TokenBytes(TOKENIZER), ["a"], ())
    detokenizer.expect(Outputs(**outputs), media_embeddings=3)
    return detokenizer


def test_a_stop_string_does_not_cut_off_hidden_states():
    detokenizer, stop = expecting(hidden_states=True), Tokens(TOKENIZER.encode("a").ids)
    deltas = [detokenizer.write(event) for event in (stop, rows(2), stop, rows(1))]
    assert [delta.finish_reason for delta in deltas] == [None, None, None, "stop"]
    assert [len(delta.token_ids) for delta in deltas] == [1, 0, 0, 0]


def test_the_one_call_that_is_allowed_does_not_cut_off_the_speech_before_it():
    detokenizer = Detokenizer(TokenBytes(TOKENIZER), (), (), parser=QwenParser(False, "one"))
    detokenizer.expect(Outputs(audio=True), media_embeddings=0)
    text = 'So.<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    sound = Arrays({"audio": Array("float32", (1,), bytes(4)), "sample_rate": 1})
    events = (sound, Tokens(TOKENIZER.encode(text).ids), sound, End("stop"))
    assert [detokenizer.write(event).finish_reason for event in events] == [None] * 3 + ["stop"]


@pytest.mark.parametrize("key", ["hidden_states", "audio", "codec_frames"])
def test_an_answer_that_lacks_an_output_is_an_error_that_names_it(key):
    detokenizer = expecting(**{key: True})
    detokenizer.write(rows(2))
    with pytest.raises(RequestError, match=key):
        detokenizer.write(End("stop"))


def test_bytes_that_do_not_fill_their_shape_are_an_error_that_names_the_key():
    with pytest.raises(RequestError, match=r"'audio'.* 7 bytes"):
        expecting(audio=True).write(Arrays({"audio": Array("float32", (2,), bytes(7))}))
