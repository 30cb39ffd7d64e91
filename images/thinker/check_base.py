"""Fails the build if the base lacks what omnipipe, or a package that it adds, requires.

`pip check` would also judge the base's own packages against each other. SGLang's image fails that
on purpose: it replaces the NCCL that torch asks for.
"""

import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement


def unmet(package: str, extra: str = "") -> Iterator[str]:
    for needed in map(Requirement, metadata.requires(package) or ()):
        if needed.marker and not needed.marker.evaluate({"extra": extra}):
            continue
        if needed.name == package:
            for other in needed.extras:
                yield from unmet(package, other)
            continue
        found = next((each.version for each in metadata.distributions(name=needed.name)), None)
        if found is None or not needed.specifier.contains(found, prereleases=True):
            wanted = f"{needed.name}{needed.specifier}"
            yield f"{package} needs {wanted}, but the base image has {found or 'none'}"


if __name__ == "__main__":
    added = re.findall(r"(?m)^([\w.-]+)==", Path(sys.argv[1]).read_text())
    problems = {*unmet("omnipipe", "sglang"), *(each for name in added for each in unmet(name))}
    sys.exit("\n".join(sorted(problems)) or None)
