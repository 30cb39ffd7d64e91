"""Runs the benchmarks, on an otherwise idle machine, and rewrites their figures in docs/."""

import argparse
from collections.abc import Callable

from benchmarks import accumulating, calls, conversation, families, media, page
from benchmarks.families import column
from benchmarks.rows import Row, table
from benchmarks.serving import backlog, fetching, photo_cpu, photo_rate, suites, videos

SUITES: dict[str, Callable[[], list[Row]]] = {
    "media": media.measure,
    "ranges": media.measure_ranges,
    "fetching": fetching.measure,
    "conversation": conversation.measure,
    "serving": suites.shrunken,
    "photo-cpu": photo_cpu.measure,
    "photo-rate": photo_rate.measure,
    "videos": videos.measure,
    "backlog": backlog.measure,
    "calls": calls.measure,
    "hour": calls.measure_hour,
    "smolvlm": suites.real_weights,
    "accumulating": accumulating.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    everything = [*SUITES, "families"]
    parser.add_argument("--only", choices=everything, action="append", help="may be repeated")
    for suite in parser.parse_args().only or everything:
        print(f"Measuring {suite}…", flush=True)
        if suite == "families":
            by_family = families.measure()
            print(table(row for rows in by_family.values() for row in rows), flush=True)
            column.write(by_family)
            continue
        rows = SUITES[suite]()
        print(table(rows), flush=True)
        page.write_table(suite, rows)
        page.draw_chart()


if __name__ == "__main__":
    main()
