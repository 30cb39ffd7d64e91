"""Seeded tiny checkpoints of the real architectures, in the real checkpoints' file layouts.

They preprocess exactly like the real ones and answer nonsense. Greedy decoding never picks a
control token, so an answer runs to its maximum length unless a bias ends it.

Each module here has `write(folder, seed)` and is one checkpoint, named after the module. What they
share is in `parts`.
"""

import hashlib
import importlib
import re
import shutil
from pathlib import Path

from filelock import FileLock

_SOURCES = Path(__file__).resolve().parent
_CACHE = _SOURCES.parent.parent / ".cache" / "tiny"
_STAMP = ".recipe"
_CODE = {path.stem: path.read_text() for path in sorted(_SOURCES.rglob("[!_]*.py"))}

CHECKPOINTS = tuple(sorted(path.stem for path in _SOURCES.glob("[!_]*.py")))
FAMILIES = ("qwen3_omni", "smolvlm")
"""The two on which the mechanisms that all families share are tested."""


def checkpoint(name, seed=0):
    """The folder of a checkpoint, built if missing or stale. Seeds differ in weights."""
    folder = _CACHE / (f"{name}-{seed}" if seed else name)
    recipe = _recipe(name)
    _CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(_CACHE / f".{folder.name}.lock"):
        stamp = folder / _STAMP
        if not stamp.exists() or stamp.read_text() != recipe:
            draft = _CACHE / f".{folder.name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            importlib.import_module(f"testbed.tiny.{name}").write(draft, seed)
            (draft / _STAMP).write_text(recipe)
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
    return folder


def _recipe(name):
    """A hash of the checkpoint's module and of those here that it imports, however indirectly."""
    names = [name]
    for each in names:
        imports = " ".join(re.findall(r"from testbed\.tiny(.*\([^)]*|.*)", _CODE[each]))
        names += sorted(set(re.findall(r"\w+", imports)) & _CODE.keys() - set(names))
    return hashlib.sha256("".join(_CODE[each] for each in names).encode()).hexdigest()
