"""Writing results into the performance page: each suite's table, and the chart."""

import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.rows import Row, table

PAGE = Path(__file__).resolve().parent.parent / "docs/reference/performance.md"
CHART = PAGE.with_suffix(".svg")

_MET, _MISSED = "#2a7ab0", "#d9822b"
_COMPARISON = re.compile(
    r"^\| (.+?) \|.* \| ([\d.]+)× (?:more|less).* \| ≥ ([\d.]+)×: \W*(met|missed)", re.MULTILINE
)


def write_table(suite: str, rows: Sequence[Row]) -> None:
    start, end = f"<!-- {suite} -->\n", f"<!-- /{suite} -->\n"
    before, _, after = re.split(f"{start}|{end}", PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(f"{before}{start}{table(rows)}\n{end}{after}", encoding="utf-8")


def draw_chart() -> None:
    """From the page's own tables: every row whose target is to beat its baseline."""
    shown = _COMPARISON.findall(PAGE.read_text(encoding="utf-8"))[::-1]
    figure = Figure((11, 0.3 * len(shown) + 1), layout="constrained")
    axes = figure.subplots()
    for place, (_, *figures, verdict) in enumerate(shown):
        advantage, target = map(float, figures)
        axes.barh(place, advantage - 1, left=1, color=_MET if verdict == "met" else _MISSED)
        axes.plot(target, place, "k|", markersize=14)
        axes.text(1.08 * max(advantage, target), place, f"{advantage:.1f}×", va="center")
    axes.set_yticks(range(len(shown)), [measure for measure, *_ in shown])
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("times better than the baseline\na tick marks the target, and orange a miss")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "omnipipe"}):
        figure.savefig(CHART, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
