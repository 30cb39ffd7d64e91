"""A checkpoint whose files are on this machine, and its fingerprint."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blake3 import blake3

from omnipipe.checkpoint import files
from omnipipe.protocol import wire


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    name: str
    """The default name of the model in the API."""
    fingerprint: str
    """Equal in two processes only if one's prepared prompts are right for the other."""
    commit: str = ""

    def json(self, filename: str) -> dict[str, Any]:
        """The object in one of the folder's files; a StartError if it is missing or malformed."""
        return files.read_json(self.folder / filename)


def fingerprint(folder: Path, source: str, commit: str, version: str) -> str:
    """Weights are left out, since preprocessors have none; `commit` and `version` stand in."""
    names = files.configs(path.name for path in folder.iterdir())
    digests = {name: blake3((folder / name).read_bytes()).hexdigest() for name in names}
    identity = json.dumps([wire.VERSION, source, commit, version, digests])
    return blake3(identity.encode()).hexdigest()
