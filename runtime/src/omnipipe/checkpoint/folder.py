"""A checkpoint whose files are on this machine, and its fingerprint."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from blake3 import blake3

from omnipipe.checkpoint import files
from omnipipe.protocol import wire
from omnipipe.protocol.errors import broken_model

T = TypeVar("T")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    name: str
    """The default name of the model in the API."""
    fingerprint: str
    """A preprocessor sends its prompts only to thinkers that have the same fingerprint."""
    commit: str = ""
    digest: str = ""
    """What pins a bucket or a folder, as `commit` pins a Hugging Face source.

    A folder has one only when it was obtained with its weights.
    """

    def json(self, filename: str) -> dict[str, Any]:
        """The object in one of the folder's files; a StartError if it is missing or malformed."""
        return files.read_json(self.folder / filename)

    def read(self, filename: str, schema: type[T]) -> T:
        """One of the folder's JSON files as a typed value."""
        return convert(self.json(filename), schema, f"{self.folder / filename}")

    def read_optional(self, filename: str, schema: type[T]) -> T:
        """As `read`, with the schema's defaults when there is no such file."""
        return self.read(filename, schema) if (self.folder / filename).exists() else schema()


def convert(content: object, schema: type[T], where: str) -> T:
    try:
        return msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        raise broken_model(f"{where} is not usable: {error}") from None


def fingerprint(folder: Path, source: str, commit: str, version: str) -> str:
    """A hash of the source, configs and tokenizer. It omits weights: preprocessors have none."""
    names = files.configs(path.name for path in folder.iterdir())
    digests = {name: blake3((folder / name).read_bytes()).hexdigest() for name in names}
    identity = json.dumps([wire.VERSION, source, commit, version, digests])
    return blake3(identity.encode()).hexdigest()
