"""The list of a model's LoRA adapters, as flags and as a file, and what a thinker says of each."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from pydantic import TypeAdapter, ValidationError

NAME = r"^[A-Za-z0-9][A-Za-z0-9._:/-]{0,127}$"

AdapterState = Literal["loading", "ready", "refused"]
RefusalReason = Literal[
    "NotFound", "AccessDenied", "Unreachable", "Broken", "WrongBase", "Unsupported", "RankTooHigh"
]


@dataclass(frozen=True)
class AdapterEntry:
    name: str
    """Its model name in the API."""
    source: str
    version: str = ""
    """Any text; a change loads the adapter again."""
    commit: str = ""
    """The commit to use when a Hugging Face source names a branch or no revision."""

    @property
    def key(self) -> str:
        """Tells a thinker's report on this entry from one on an earlier entry of the same name."""
        return hashlib.sha256(json.dumps([self.source, self.version]).encode()).hexdigest()[:16]


_ENTRIES = TypeAdapter(tuple[AdapterEntry, ...])


def encode(entries: Iterable[AdapterEntry]) -> str:
    """The content of the file that `--adapters-file` names."""
    given = [{key: text for key, text in asdict(entry).items() if text} for entry in entries]
    return json.dumps(given, indent=1) + "\n"


def decode(content: bytes) -> tuple[AdapterEntry, ...]:
    """Raises ValueError. It ignores unknown keys, which a later operator may write."""
    try:
        return _ENTRIES.validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{step!r}]" for step in problem["loc"])
        shape = '[{"name": …, "source": …}]'
        raise ValueError(f"{problem['msg']} {place}".strip() + f"; write {shape}") from None


def from_flag(text: str) -> AdapterEntry:
    name, _, source = text.partition("=")
    if not source:
        raise ValueError("write each adapter as NAME=SOURCE")
    return AdapterEntry(name, source)


def check(entries: Sequence[AdapterEntry]) -> None:
    """Raises ValueError unless each entry has a valid name of its own."""
    seen = set()
    for index, entry in enumerate(entries):
        if not re.fullmatch(NAME, entry.name):  # not quoted: it may be a URL with credentials
            raise ValueError(
                f"the name of adapter {index + 1} must begin with a letter or a digit, and have "
                "at most 128 letters, digits and characters of ._:/-"
            )
        if entry.name in seen:
            raise ValueError(f"two adapters are named {entry.name}")
        seen.add(entry.name)
