"""Joining a stream of chunks into a whole answer."""

from collections.abc import Callable, Container, Mapping
from typing import Any, cast

import numpy as np

from omnipipe.preprocessor.output.delta import TokenLogprob
from omnipipe.prompt.output_rules import RULES, JoinRule
from omnipipe.protocol.errors import RequestError

LOGPROB_BYTES = 130
"""The size of one log-probability with its token, as Python objects."""


class Accumulator:
    """Checks each chunk by its key's rule as it comes, and joins nothing until asked."""

    def __init__(
        self,
        rules: Mapping[str, JoinRule] | None = None,
        keep: Container[str] | None = None,
        hold: Callable[[int], None] | None = None,
    ) -> None:
        """`rules` are a family's own. Keys that are not in `keep` are checked but not kept.

        `hold` is told the bytes of arrays and scores to be kept, and may refuse by raising.
        """
        self._rules = {**RULES, **rules} if rules else RULES
        self._keep = keep
        self._hold = hold
        self._last: dict[str, object] = {}
        self._kept: dict[str, list[object]] = {}

    def add(self, chunks: Mapping[str, object]) -> None:
        for key, chunk in chunks.items():
            if (rule := self._rules.get(key)) is None:
                raise bad_output(key, "no rule says how it joins")
            try:
                rule.check(chunk, self._last.get(key))
            except ValueError as error:
                raise bad_output(key, str(error)) from None
            self._last[key] = chunk
            if self._keep is None or key in self._keep:
                if key == "scores" and self._hold:
                    scores = cast(list[TokenLogprob], chunk)
                    self._hold(LOGPROB_BYTES * sum(1 + len(score.top_logprobs) for score in scores))
                self._kept.setdefault(key, []).append(self._own(chunk))

    def whole(self) -> dict[str, Any]:
        return {key: self._rules[key].join(chunks) for key, chunks in self._kept.items()}

    def _own(self, chunk: object) -> object:
        if not isinstance(chunk, np.ndarray):
            return chunk
        if self._hold:
            self._hold(chunk.nbytes)
        # Any buffer but `bytes` could be overwritten by whoever made it.
        return chunk if isinstance(chunk.base, bytes) else chunk.copy()


def bad_output(key: str, why: str) -> RequestError:
    return RequestError(f"the thinker's output {key!r} is not usable: {why}", "bad_output", 502)
