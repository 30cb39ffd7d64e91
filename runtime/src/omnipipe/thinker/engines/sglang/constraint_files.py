"""Constraints reach SGLang's scheduler as files, and a request carries only the file's path.

SGLang logs the text that it is given as a schema when something goes wrong, and what a client
sends must reach no log.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec
from blake3 import blake3

from omnipipe.thinker.grammar.constraint import ConstraintSpec


class ConstraintFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._users: Counter[Path] = Counter()

    @contextlib.contextmanager
    def written(self, spec: ConstraintSpec | None) -> Iterator[str | None]:
        """Equal constraints have equal paths, by which SGLang caches what it has compiled."""
        if spec is None:
            yield None
            return
        content = msgspec.json.encode(spec)
        path = self._folder / f"constraint-{blake3(content).hexdigest()}"
        if not self._users[path]:
            path.write_bytes(content)
        self._users[path] += 1
        try:
            yield str(path)
        finally:
            self._users[path] -= 1
            if not self._users[path]:
                del self._users[path]
                path.unlink()
