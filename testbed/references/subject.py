"""What the suite needs to know of a checkpoint, and the conversations that each one is given."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from testbed.references.chats import Chat, footage, photo
from testbed.references.oracle import Transformers


def turns(second, question):
    return Chat(
        ("Look: ", photo("coffee", (200, 130)), "What is this?"), ("A cup.",), (second, question)
    )


CHATS = {
    "text": lambda: Chat(("What is the time?\n\n",)),
    "an image": lambda: Chat((photo("cat"), "What is this?")),
    "a square image": lambda: Chat(("Who?\n", photo("astronaut", (256, 256)))),
    "a wide image": lambda: Chat((photo("motorcycle", (700, 190)), " What is this?")),
    "a tall image": lambda: Chat((photo("rocket", (150, 501)), "\nWhat is this?")),
    "images across turns": lambda: turns(photo("rocket", (90, 250)), "And this?"),
    "a video": lambda: Chat(("Watch. ", footage(2.0), "What happens?")),
}


@dataclass(frozen=True, eq=False)
class Subject:
    checkpoint: str
    """The name of its module in testbed/tiny."""
    oracle: Callable = Transformers
    """Given the checkpoint's folder, makes something with `read` and `close`, as in oracle.py."""
    engines: tuple[str, ...] = ("transformers", "sglang")
    """Those that run it on a CPU. With none, only its plans are checked."""
    chats: Mapping[str, Callable[[], Chat]] = field(default_factory=dict)
    """More conversations, or others in the place of those in CHATS."""
    chunked: tuple[str, ...] = ("transformers", "sglang")
    """The engines that prefill it in chunks."""
    chunk: int = 48
    """Shorter than an image. On a CPU, each of SGLang's chunks costs as much as all before it."""
    prefix_cache: bool = True
    """Whether SGLang reuses its prefixes. If not, it must never do so."""
    recurrent: bool = False
    """Whether SGLang can resume it only where it kept a state, as at the end of a chunk."""
    engine_args: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By engine."""

    @property
    def all_chats(self):
        return CHATS | self.chats


def discovered():
    """The SUBJECTS of each module in subjects/, with its name, which is its family's."""
    for path in sorted(Path(__file__).with_name("subjects").glob("[!_]*.py")):
        module = importlib.import_module(f"testbed.references.subjects.{path.stem}")
        yield from ((path.stem, subject) for subject in module.SUBJECTS)
