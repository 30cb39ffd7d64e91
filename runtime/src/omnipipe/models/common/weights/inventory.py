"""Holding a checkpoint's headers to its config, since a loader skips what it does not know."""

from collections.abc import Collection, Mapping

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.weights.naming import STACKS
from omnipipe.models.common.weights.stored import StoredWeights

Shapes = Mapping[str, tuple[int, ...]]

_UNQUANTISED = ("F32", "BF16", "F16")
_EMBEDDING = "embed_tokens.weight"
# They change no answer: a draft head for speculative decoding, and value heads left from training.
_SPARE_HEADS = ("mtp", "v_head", "value_head")


def check_prefixes(checkpoint: Checkpoint, prefixes: Collection[str]) -> None:
    """Raises MODEL_BROKEN for a tensor outside all the model's parts, which no loader would see."""
    stored = StoredWeights(checkpoint)
    known = tuple(f"{prefix}." for prefix in (*prefixes, *_SPARE_HEADS))
    others = (name for name in stored.headers if not f"{name}.".startswith(known))
    if unused := [name for name in others if not stored.is_spare(name)]:
        raise stored.unused(unused)


def check(checkpoint: Checkpoint, needed: Shapes) -> None:
    """Raises MODEL_BROKEN unless the language model's tensors are exactly the needed ones."""
    stored = StoredWeights(checkpoint)
    if missing := [name for name in needed if name not in stored.weights]:
        raise stored.lacking(missing[0], _absence(missing, stored.headers))
    for name, shape in needed.items():
        if (weight := stored.weights[name]).quantised:
            stored.check_quantised(weight, shape)
            continue
        dtype, found = stored.headers[name]
        if dtype not in _UNQUANTISED:
            lack = "no scales" if stored.quantisation else "config.json has no quantization_config"
            raise stored.broken(f"have {name} as {dtype}, but {lack}")
        if found != shape:
            why = f"have {name} in the shape {found}, but config.json calls for {shape}"
            raise stored.broken(why)
    decoder = next(name.removesuffix(_EMBEDDING) for name in needed if name.endswith(_EMBEDDING))
    others = (name for name in stored.headers if stored.weight_of(name).name not in needed)
    if unused := [
        name for name in others if name.startswith(decoder) and not stored.is_spare(name)
    ]:
        raise stored.unused(unused)


def _absence(missing: list[str], present: Collection[str]) -> str:
    owner = missing[0].partition(".experts.")[0]
    stacked = [owner + end for end in STACKS if owner + end in present]
    if stacked and not missing[0].endswith(STACKS):
        return (
            f"have their experts stacked, as in {stacked[0]}, which SGLang would skip; save each "
            "expert's tensors apart, or pass --engine=transformers"
        )
    return f"lack {len(missing)} tensors that the language model needs, such as {missing[0]}"
