"""What a conversation that adds a photo in each turn makes the thinker do.

These are counts from the planner, for a thinker whose caches lose nothing. A turn's prompt is
prefilled from the first token, or the first medium's key, that the turn before did not have.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.rows import Row, table
from omnipipe.media.probes import ImageProbe
from omnipipe.prompt.conversation import Turn
from omnipipe.protocol.prompt import Prompt
from testbed.planning import attach, planner

TURNS = 50
_MOST_PREFILLED = 60_000


@dataclass(frozen=True)
class Work:
    prefilled: int
    encodings: int
    broken_turns: int
    """Those whose prompt does not begin with the prompt before."""


def work_of(prompts: Iterable[Prompt]) -> Work:
    keys, contents = set(), [list[int | bytes]()]
    for prompt in prompts:
        contents.append(content := list[int | bytes](prompt.token_ids))
        for medium in prompt.media:
            keys.add(medium.key)
            for span in medium.spans:
                content[span.start : span.start + span.length] = [medium.key] * span.length
    prefilled = broken = 0
    for before, after in pairwise(contents):
        pairs = enumerate(zip(before, after, strict=False))
        shared = next((at for at, (old, new) in pairs if old != new), len(before))
        prefilled, broken = prefilled + len(after) - shared, broken + (shared < len(before))
    return Work(prefilled, len(keys), broken)


def photo_turns(
    photo: ImageProbe, context_length: int | None, max_tokens: int | None
) -> Iterator[Prompt]:
    turns = []
    for number in range(TURNS):
        shown = attach(photo, digest=number.to_bytes(4))
        turns.append(Turn("user", (shown, "What is in this one?")))
        yield planner("qwen3_omni", context_length).plan(turns, max_tokens, 2048).prompt
        turns.append(Turn("assistant", ("A cat.",)))


def measure() -> list[Row]:
    small, large = ImageProbe(1350, 900), ImageProbe(4032, 3024)
    cases = (
        ("1.2 MP, a context of 8,192, `max_tokens` 64", small, 8192, 64, _MOST_PREFILLED),
        ("1.2 MP, a context of 8,192, no `max_tokens`", small, 8192, None, _MOST_PREFILLED),
        ("12 MP, the default context of 65,536", large, None, None, None),
    )
    rows = []
    for name, photo, context_length, max_tokens, target in cases:
        work = work_of(photo_turns(photo, context_length, max_tokens))
        rows += [
            Row(f"prefilled in {TURNS} turns, {name}", "tokens", [work.prefilled], target),
            Row("turns of those that resize an earlier photo", "turns", [work.broken_turns], None),
            Row("photos encoded in those", "photos", [work.encodings], None),
        ]
    return rows


if __name__ == "__main__":
    print(table(measure()))
