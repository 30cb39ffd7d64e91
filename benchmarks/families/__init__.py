"""What it costs to prepare one photo for each family, beside the family's reference processor.

Both sides read the same JPEG in turn, on one core, with the checkpoint that the conformance suite
holds to that processor. omnipipe's side ends at the wire, and the reference's at its tensors.
"""

import os

from benchmarks.families import speed
from benchmarks.rows import Row
from testbed.memory import in_new_process
from testbed.references.subject import discovered


def measure() -> dict[str, list[Row]]:
    """By family, a row for each of its processors."""
    families = list(dict.fromkeys(family for family, _ in discovered()))
    # One that is not plain transformers may patch transformers, so it gets a process of its own.
    apart = list(speed.OWN_REFERENCES)
    groups = [[family for family in families if family not in apart], *([each] for each in apart)]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        measured = [in_new_process(speed.rows, group) for group in groups]
    finally:
        os.sched_setaffinity(0, cores)
    return {family: rows for group in measured for family, rows in group.items()}
