"""Where turns begin and end, given how likely each frame of audio is to be speech."""

from typing import Literal, NamedTuple

from omnipipe.preprocessor.api.realtime.session import ServerVad

FRAME_MS = 32
TAIL_MS = 4 * FRAME_MS
"""A turn's audio ends this far into its closing silence, and its head start begins then."""

_ONSET_MS = 2 * FRAME_MS
"""Anything shorter is a click, which must not interrupt an answer."""
_HYSTERESIS = 0.15


class Hearing(NamedTuple):
    start_ms: int | None = None
    """Where the turn that is under way begins, padding included."""
    run_ms: int = 0
    """In a turn, the silence so far. Outside of one, the speech so far."""


class Signal(NamedTuple):
    kind: Literal["started", "paused", "resumed", "stopped"]
    start_ms: int
    end_ms: int

    @property
    def length_ms(self) -> int:
        return self.end_ms - self.start_ms


def hear(
    state: Hearing, rules: ServerVad, probability: float, now_ms: int
) -> tuple[Hearing, Signal | None]:
    """One frame, which ends at `now_ms`. A stop has the same times as the pause before it."""
    start, run = state.start_ms, state.run_ms + FRAME_MS
    is_speech = probability >= rules.threshold
    if start is None:
        if not is_speech or run < _ONSET_MS:
            return Hearing(None, run if is_speech else 0), None
        start = now_ms - run - rules.prefix_padding_ms
        return Hearing(start), Signal("started", start, now_ms)
    if is_speech:
        return Hearing(start), Signal("resumed", start, now_ms) if state.run_ms >= TAIL_MS else None
    if not state.run_ms and probability >= max(rules.threshold - _HYSTERESIS, rules.threshold / 2):
        return state, None
    end = now_ms - run + min(run, TAIL_MS)
    if run >= rules.silence_duration_ms:
        return Hearing(), Signal("stopped", start, end)
    return Hearing(start, run), Signal("paused", start, end) if run == TAIL_MS else None
