import asyncio
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.protocol import wire
from omnipipe.protocol.exchange import Accepted, Data, End, Failed, Offer, Tokens
from omnipipe.protocol.prompt import Medium, Prompt, Sampling, Span

indices, sizes = st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1)
keys = st.binary(min_size=32, max_size=32)
media = st.builds(
    Medium,
    keys,
    st.sampled_from(["image", "video", "audio"]),
    st.lists(sizes, min_size=2, max_size=4).map(tuple),
    st.lists(st.builds(Span, indices, sizes, indices), min_size=1, max_size=3).map(tuple),
)
prompts = st.builds(
    Prompt,
    st.lists(indices, min_size=1),
    st.lists(media, max_size=3).map(tuple),
    st.none() | st.binary(),
)
samplings = st.builds(Sampling, sizes, temperature=st.floats(0, 2), seed=st.none() | indices)
to_thinker = st.builds(Offer, st.text(), st.text(), st.text(), prompts, samplings) | st.builds(
    Data, keys, st.integers(0, 2**40), st.binary().map(memoryview)
)
to_preprocessor = st.one_of(
    st.builds(Accepted, st.lists(keys).map(tuple)),
    st.builds(Tokens, st.lists(indices), st.none() | st.lists(st.floats(allow_nan=False))),
    st.builds(End, st.sampled_from(["stop", "length"])),
    st.builds(Failed, st.just("engine_error"), st.text()),
)


def body(message):
    return bytes(wire.encode(message)[4:])


def reading(content):
    reader = asyncio.StreamReader()
    reader.feed_data(content)
    reader.feed_eof()
    return wire.Connection(reader, None, wire.TO_PREPROCESSOR)


@given(to_thinker, to_preprocessor)
def test_messages_arrive_as_sent(there, back):
    assert wire.decode(body(there), wire.TO_THINKER) == there
    assert wire.decode(body(back), wire.TO_PREPROCESSOR) == back


@given(keys, st.integers(0, 2**40), st.binary())
def test_a_head_and_its_chunk_make_a_message(key, offset, chunk):
    data = Data(key, offset, memoryview(chunk))
    frame = wire.head_of(data) + chunk
    assert int.from_bytes(frame[:4]) == len(frame) - 4
    assert wire.decode(frame[4:], wire.TO_THINKER) == data


@given(to_thinker, st.data())
def test_a_damaged_message_is_a_valid_one_or_a_wire_error(message, data):
    damaged = bytearray(body(message))
    for _ in range(data.draw(st.integers(1, 3))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(wire.WireError):
        decoded = wire.decode(bytes(damaged), wire.TO_THINKER)
        assert wire.decode(body(decoded), wire.TO_THINKER) == decoded


@pytest.mark.parametrize(
    "message",
    [
        Offer("", "", "", Prompt([]), Sampling(1)),
        Offer("", "", "", Prompt([-1]), Sampling(1)),
        Offer("", "", "", Prompt([1]), Sampling(-1)),
        Offer("", "", "", Prompt([1]), Sampling(1, temperature=float("nan"))),
        Data(b"short", 0, memoryview(b"")),
        Data(bytes(32), -1, memoryview(b"")),
        End("stop"),
    ],
)
def test_a_thinker_refuses_values_out_of_bounds(message):
    with pytest.raises(wire.WireError):
        wire.decode(body(message), wire.TO_THINKER)


async def test_an_oversized_length_is_refused_before_its_bytes_come():
    with pytest.raises(wire.WireError, match="limit"):
        await reading((wire.MAX_MESSAGE_BYTES + 1).to_bytes(4)).receive()


async def test_a_message_cut_anywhere_is_a_closed_connection():
    frame = bytes(wire.encode(Tokens([1, 2, 3])))
    assert await reading(frame).receive() == Tokens([1, 2, 3])
    for cut in range(len(frame)):
        with pytest.raises(wire.WireError, match="closed"):
            await reading(frame[:cut]).receive()
