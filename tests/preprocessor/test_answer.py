import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from omnipipe.preprocessor.answer import Piece, Vocabulary, Writer
from omnipipe.protocol.exchange import End, Tokens

ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
TOKENIZER = Tokenizer(models.BPE({c: i for i, c in enumerate([*ALPHABET, "ab"])}, [("a", "b")]))
TOKENIZER.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
TOKENIZER.decoder = decoders.ByteLevel()
TOKENIZER.add_special_tokens(["<end>"])
TOKENIZER.add_tokens(["<think>"])


def written(ids, stop=(), batch=1, stop_token_ids=()):
    writer, pieces = Writer(Vocabulary(TOKENIZER), stop, stop_token_ids), []
    events = [Tokens(ids[at : at + batch]) for at in range(0, len(ids), batch)]
    for event in [*events, End("length")]:
        pieces.append(writer.write(event))
        if pieces[-1].finish_reason:
            return Piece.join(pieces)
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
    assert written(ids, stop_token_ids=ids[-1:]) == Piece("hi", ids, [], "length")


def test_a_logprob_keeps_the_bytes_of_half_a_character_and_is_finite():
    first = TOKENIZER.encode("é").ids[0]
    event = Tokens([first], [-0.5], [[(first, -0.5), (0, float("-inf"))]])
    (entry,) = Writer(Vocabulary(TOKENIZER), (), ()).write(event).logprobs
    assert entry.bytes == [0xC3]
    assert [top.logprob for top in entry.top_logprobs] == pytest.approx([-0.5, -9999])
