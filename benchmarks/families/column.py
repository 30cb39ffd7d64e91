"""Writing results into the last column of the table in docs/reference/models.md."""

import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.rows import Row

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/models.md"


def filled(page: str, results: Mapping[str, Sequence[Row]]) -> str:
    for family, rows in results.items():
        cell = "<br>".join(_cell(row, named=len(rows) > 1) for row in rows)
        line = rf"(?m)^(\| \[[^]]*\]\(models/{family}\.md\).*\|)[^|\n]*\|$"
        page, found = re.subn(line, rf"\1 {cell} |", page)
        if found != 1:
            raise RuntimeError(f"{PAGE.name} has {found} rows that link to models/{family}.md")
    return page


def write(results: Mapping[str, Sequence[Row]]) -> None:
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), results), encoding="utf-8")


def _cell(row: Row, named: bool) -> str:
    ours, theirs = statistics.median(row.ours), statistics.median(row.baseline)
    name = f"`{row.measure}`: " if named else ""
    return f"{name}{ours:.0f} ms against {theirs:.0f} ms"
