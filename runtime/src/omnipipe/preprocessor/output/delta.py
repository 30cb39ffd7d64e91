"""The next part of an answer, before a route gives it its shape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import groupby
from typing import Any, Literal, NamedTuple

from omnipipe.prompt.syntax import ToolCallDelta


class TokenLogprob(NamedTuple):
    token_id: int
    logprob: float
    top_logprobs: list[tuple[int, float]]


@dataclass
class Delta:
    """A whole answer has this type too: it is the sum of its deltas."""

    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    scores: list[TokenLogprob] = field(default_factory=list)
    finish_reason: Literal["stop", "length"] | None = None
    stopped_by: str | None = None
    """The stop string that ended the answer."""
    reasoning: str = ""
    reasoning_tokens: int = 0
    """How many of `token_ids` are reasoning or the marks around it."""
    calls: list[ToolCallDelta] = field(default_factory=list)
    call_is_cut: bool = False
    """Whether the answer ended inside the arguments of its last call."""
    outputs: dict[str, Any] = field(default_factory=dict)
    """Arrays and their metadata, by key."""

    def chunks(self) -> dict[str, object]:
        return {key: value for key in _FIELDS if (value := getattr(self, key))} | self.outputs

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Delta":
        outputs = {key: value for key, value in values.items() if key not in _FIELDS}
        return cls(**{key: values[key] for key in _FIELDS if key in values}, outputs=outputs)


_FIELDS = tuple(each.name for each in fields(Delta) if each.name != "outputs")


def by_call(parts: Iterable[ToolCallDelta]) -> list[ToolCallDelta]:
    """One entry for each call, with its parts' arguments joined."""
    calls = (list(own) for _, own in groupby(parts, lambda part: part.number))
    return [own[0]._replace(arguments="".join(p.arguments for p in own)) for own in calls]
