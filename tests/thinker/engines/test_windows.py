"""The transformers engine's prefill windows. The conformance suite has what they compute."""

from hypothesis import given, settings
from hypothesis import strategies as st

from omnipipe.protocol.prompt import Medium, Span
from omnipipe.thinker.engines.transformers.windows import Windows


@settings(deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), max_size=4), st.integers(1, 12))
def test_a_whole_span_is_one_window_and_text_goes_in_chunks(gaps_and_lengths, chunk):
    spans, tokens = [], 0
    for gap, length in gaps_and_lengths:
        spans.append(Span(tokens + gap, length, 0))
        tokens += gap + length
    windows = Windows(chunk, [Medium(bytes(32), "video", (1, 1), tuple(spans))])
    whole, start = [], 0
    while start < tokens:
        stop = windows.stop(start, tokens)
        if windows.is_span(start):
            whole.append(Span(start, stop - start, 0))
        else:
            assert 0 < stop - start <= chunk
        start = stop
    assert whole == spans
