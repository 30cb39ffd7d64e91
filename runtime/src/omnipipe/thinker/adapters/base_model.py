"""Whether an adapter was trained on the model that is served, as far as can be told.

An adapter records only its base's name or path, and variants of a model have the same shapes.
"""

import contextlib
import re
from pathlib import Path

import torch

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.protocol.errors import StartError

_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")
_IN_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/")
_FORMAT = re.compile(
    r"awq|gptq|bnb|autoround|quanti[sz]ed|dynamic|static|block|unsloth|hf"
    r"|(nv|mx)?fp\d+|bf16|int\d|\d+bits?|w\d+a\d+|g\d+"
)
"""The words of a name that say how a model is stored, not which model it is."""


def is_another(named: str, served: Checkpoint) -> bool:
    """`named` is the adapter's `base_model_name_or_path`."""
    if (differ := _weights_differ(named, served)) is not None:
        return differ
    return names_differ(named, served.name, is_repository=bool(served.commit))


def names_differ(named: str, served: str, *, is_repository: bool) -> bool:
    """Two repositories must have the same name, whoever owns them and however they are quantised.

    A folder may have any name, so it differs only if it clearly names a sibling, as
    `/models/Qwen3-VL-8B-Thinking` does of `Qwen/Qwen3-VL-8B-Instruct`.
    """
    named, served = _as_repository(named), _as_repository(served)
    theirs, ours = _words(named), _words(served)
    if not (theirs and ours):
        return False
    if is_repository and _REPOSITORY.fullmatch(named):
        return theirs != ours
    return theirs[0] == ours[0] and bool({*theirs} - {*ours}) and bool({*ours} - {*theirs})


def _as_repository(name: str) -> str:
    found = _IN_HUB_CACHE.search(name)
    return f"{found[1]}/{found[2]}" if found else name.rstrip("/")


def _words(name: str) -> list[str]:
    words = re.findall(r"[a-z0-9]+", name.rpartition("/")[2].lower())
    return [word for word in words if not _FORMAT.fullmatch(word)]


def _weights_differ(named: str, served: Checkpoint) -> bool | None:
    """Compares one matrix, if the base is a folder on this machine. None if that cannot be done."""
    with contextlib.suppress(StartError, OSError, ValueError):
        if Path(named).is_absolute():
            theirs, ours = StoredWeights(Checkpoint(Path(named), named, "")), StoredWeights(served)
            shared = theirs.headers.keys() & ours.headers.keys()
            names = [name for name in shared if name.endswith(".self_attn.q_proj.weight")]
            if names and not (theirs.quantisation or ours.quantisation):
                name = max(names)  # the language model's sorts after a talker's
                one, other = (
                    each.read(each.weights[name], each.headers[name].shape).float()
                    for each in (theirs, ours)
                )
                # A copy may have been rounded to 16 bits.
                return one.shape != other.shape or not torch.allclose(one, other, 2**-7, 1e-6)
    return None
