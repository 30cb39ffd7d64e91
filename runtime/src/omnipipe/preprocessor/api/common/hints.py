"""What to tell a client about a field that is not taken.

A hint names only a field that means the same and is accepted in the place that the hint gives.
"""

import json
from difflib import SequenceMatcher
from functools import cache
from typing import get_args

from pydantic.alias_generators import to_snake

from omnipipe.preprocessor.api.common.schema import Strict

_SYNONYMS = (
    ("max_completion_tokens", "max_tokens", "max_new_tokens", "max_output_tokens", "num_predict"),
    ("stop", "stop_sequences", "stop_strings"),
    ("seed", "random_seed"),
    ("repetition_penalty", "repeat_penalty"),
    ("min_tokens", "min_new_tokens"),
    ("n", "num_return_sequences"),
)
_TYPO_SIMILARITY = 0.8
_KINDS = ("image", "video")


def why_rejected(name: str, holder: type[Strict], body: type[Strict]) -> tuple[str, str]:
    """The message and the error code for the field `name`, sent in a `holder` within `body`."""
    if (neutral := holder.all_refused().get(name)) is not None:
        taken = [json.dumps(value) for value in neutral if value not in ("", [], {})]
        what = f"a value other than {' or '.join(taken)}" if taken else "it"
        advice = f"; {holder.instead[name]}" if name in holder.instead else ""
        return f"{what} is not supported{advice}", "unsupported_parameter"
    return f"unknown field{_hint(to_snake(name), holder, body)}", "unknown_parameter"


def _hint(name: str, holder: type[Strict], body: type[Strict]) -> str:
    accepted = sorted(holder.accepted())
    synonyms = next((group for group in _SYNONYMS if name in group), ())
    same = [other for other in synonyms if other in accepted]
    if same or name in accepted:
        return f"; did you mean {name if name in accepted else same[0]}?"
    homes = [home for home, model in _homes(body) if name in model.accepted() - {"type"}]
    if holder is body:
        homes += [f"here as {kind}_{name}" for kind in _KINDS if f"{kind}_{name}" in accepted]
    homes = homes or [
        f"{home} as {other}"
        for home, model in _homes(body)
        for other in synonyms
        if other in model.accepted()
    ]
    if homes:
        return f"; it goes {' or '.join(homes)}"
    meant = next((other for other in accepted if _is_typo(name, other)), None)
    return f"; did you mean {meant}?" if meant else ""


def _is_typo(given: str, name: str) -> bool:
    """Word by word, since `min_frames` is close to `max_frames` and yet means something else."""
    if given.replace("_", "") == name.replace("_", ""):
        return True
    words, others = given.split("_"), name.split("_")
    return len(words) == len(others) and all(
        sorted(word) == sorted(other)
        or SequenceMatcher(None, word, other).ratio() >= _TYPO_SIMILARITY
        for word, other in zip(words, others, strict=True)
    )


@cache
def _homes(body: type[Strict]) -> list[tuple[str, type[Strict]]]:
    found: dict[str, type[Strict]] = {"at the top level of the request": body}
    kinds: list[object] = [body]
    for kind in kinds:  # the list grows as it is read
        inner: list[object] = list(get_args(kind))
        if isinstance(kind, type) and issubclass(kind, Strict):
            inner += (field.annotation for field in kind.model_fields.values())
            if kind.home:
                found[kind.home] = kind
        kinds += (each for each in inner if each not in kinds)
    return list(found.items())
