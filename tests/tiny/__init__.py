"""Seeded tiny checkpoints of the real architectures, in the real checkpoints' file layouts.

They preprocess exactly like the real ones and answer nonsense. Greedy decoding never picks a
control token, so an answer runs to its maximum length unless a bias ends it.
"""

import hashlib
import importlib
import shutil
from pathlib import Path

from filelock import FileLock

FAMILIES = ("qwen3_omni", "smolvlm")

_SOURCES = Path(__file__).resolve().parent
_CACHE = _SOURCES.parent.parent / ".cache" / "tiny"
_STAMP = ".recipe"


def checkpoint(family, seed=0):
    """The folder of a family's checkpoint, built if missing or stale. Seeds differ in weights."""
    folder = _CACHE / (f"{family}-{seed}" if seed else family)
    recipe = _recipe(family)
    _CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(_CACHE / f".{folder.name}.lock"):
        stamp = folder / _STAMP
        if not stamp.exists() or stamp.read_text() != recipe:
            draft = _CACHE / f".{folder.name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            importlib.import_module(f"tests.tiny.{family}").write(draft, seed)
            (draft / _STAMP).write_text(recipe)
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
    return folder


def _recipe(family):
    sources = (_SOURCES / f"{name}.py" for name in (family, "files", "weights"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
