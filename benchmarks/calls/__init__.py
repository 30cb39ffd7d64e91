"""Live calls on `/v1/realtime`, on SGLang with the tiny Qwen3-Omni."""

from collections.abc import Sequence

from benchmarks.calls import hour, listening, turns
from benchmarks.harness import servers
from benchmarks.rows import Row
from testbed import tiny
from testbed.stack import Stack


def measure() -> list[Row]:
    with _serving() as stack:
        return [
            *turns.late_turn(stack),
            *turns.head_start(stack),
            *turns.barge_in(stack),
            listening.calls_for_a_core(stack),
        ]


def measure_hour() -> list[Row]:
    context = f"--context-length={hour.CONTEXT}"
    with _serving([context, f"--embedding-cache-bytes={hour.CACHE}"], [context]) as stack:
        return hour.measure(stack)


def _serving(thinker: Sequence[str] = (), preprocessor: Sequence[str] = ()) -> Stack:
    model = tiny.checkpoint("qwen3_omni")
    return servers.omnipipe_on_sglang(model, ["--speech", *thinker], preprocessor)
