"""What a benchmark reports, and how that reads in a table."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    ours: Sequence[float]
    """One value for each run."""
    target: float | None
    """The least `advantage`; or, with no baseline, the bound on our own value."""
    baseline: Sequence[float] = ()
    """The value of the run that went beside each of ours."""
    against: str = ""
    """What the baseline is."""
    better: Literal["lower", "higher"] = "lower"

    @property
    def advantages(self) -> list[float]:
        """How many times better each of our runs was. 0.8 of a cost means 1.25 times that cost."""
        ratios = [ours / theirs for ours, theirs in zip(self.ours, self.baseline, strict=True)]
        return ratios if self.better == "higher" else [1 / ratio for ratio in ratios]

    @property
    def advantage(self) -> float:
        return statistics.median(self.advantages)

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        if self.baseline:
            return self.advantage >= self.target
        value = statistics.median(self.ours)
        return value >= self.target if self.better == "higher" else value <= self.target


def table(rows: Iterable[Row]) -> str:
    heads = ["measure", "against", "theirs", "omnipipe", "result", "target"]
    lines = [heads, ["---"] * len(heads), *map(_cells, rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(row: Row) -> list[str]:
    ours, verdict = _spread(row.ours, f" {row.unit}"), "met" if row.met else "**missed**"
    if row.target is None:
        return [row.measure, "", "", ours, "", ""]
    if not row.baseline:
        bound = "≥" if row.better == "higher" else "≤"
        return [row.measure, "", "", ours, "", f"{bound} {row.target:g} {row.unit}: {verdict}"]
    if row.target >= 1:
        word = "more" if row.better == "higher" else "less"
        result, target = _spread(row.advantages, f"× {word}"), f"≥ {row.target:g}×"
    else:
        result = _spread([1 / advantage for advantage in row.advantages], "× as much")
        target = f"≤ {1 / row.target:.3g}×"
    theirs = _spread(row.baseline, f" {row.unit}")
    return [row.measure, row.against, theirs, ours, result, f"{target}: {verdict}"]


def _spread(values: Sequence[float], unit: str) -> str:
    middle, low, high = map(_figure, (statistics.median(values), min(values), max(values)))
    return f"{middle}{unit}" if low == high else f"{middle}{unit} ({low} to {high})"


def _figure(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")
