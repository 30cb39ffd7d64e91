"""Compares the server errors of the revisions that serve side by side."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from omnipipe_operator.api.pipeline import TIERS, OmniPipeline
from omnipipe_operator.children.revision import Revision
from omnipipe_operator.decisions.observed import Observed, Outcomes

_HALF_LIFE_SECONDS = 600
"""Old requests count less and less, so that a good hour does not hide a bad ten minutes."""

# "Clearly worse" is all three: this many errors, a rate higher by this much, and a difference of
# this many standard errors, which chance alone gives about once in 700 comparisons.
_FEWEST_ERRORS = 5
_LEAST_DIFFERENCE = 0.05
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Tally:
    at: float = 0
    counters: Mapping[str, Outcomes] = field(default_factory=dict)
    """By pod, as last read."""
    outcomes: Mapping[str, Outcomes] = field(default_factory=dict)
    """By revision."""


def tally(before: Tally, pipeline: OmniPipeline, observed: Observed) -> Tally:
    """Counts only while several revisions serve, so that they are compared on the same traffic."""
    if sum(each.serving for each in pipeline.status.revisions) < 2:
        return Tally()
    fade = 0.5 ** ((observed.now - before.at) / _HALF_LIFE_SECONDS)
    outcomes = {r: Outcomes(o.answered * fade, o.failed * fade) for r, o in before.outcomes.items()}
    counters = {}
    for pod in observed.pods_of("preprocessor"):
        if (reading := observed.readings.get(pod.name)) and reading.fingerprint:
            counters[pod.name] = now = Outcomes(reading.answered, reading.failed)
            last, total = before.counters.get(pod.name, now), outcomes.get(pod.revision, Outcomes())
            outcomes[pod.revision] = Outcomes(
                total.answered + max(0, now.answered - last.answered),
                total.failed + max(0, now.failed - last.failed),
            )
    return Tally(observed.now, counters, outcomes)


def rejection(
    pipeline: OmniPipeline, observed: Observed, revision: Revision, last: Revision | None
) -> str:
    """Why the new revision must give its traffic back. That stands until its pods change."""
    if earlier := pipeline.status.of_revision(revision.name).rejected:
        same = last and all(last.inputs(tier) == revision.inputs(tier) for tier in TIERS)
        return earlier if same else ""
    new = observed.outcomes.get(revision.name, Outcomes())
    others = [each for name, each in observed.outcomes.items() if name != revision.name]
    old = Outcomes(sum(each.answered for each in others), sum(each.failed for each in others))
    if not clearly_worse(new, old):
        return ""
    return (
        f"Revision {revision.name} gave its traffic back: {_in_words(new)} ended in a server "
        f"error, against {_in_words(old)} of the revision before it."
    )


def clearly_worse(new: Outcomes, old: Outcomes) -> bool:
    """A test of two proportions."""
    ours, theirs = new.answered + new.failed, old.answered + old.failed
    if round(new.failed) < _FEWEST_ERRORS or not theirs:
        return False
    difference = new.failed / ours - old.failed / theirs
    pooled = (new.failed + old.failed) / (ours + theirs)
    error = math.sqrt(pooled * (1 - pooled) * (1 / ours + 1 / theirs))
    return difference >= max(_LEAST_DIFFERENCE, _STANDARD_ERRORS * error)


def _in_words(outcomes: Outcomes) -> str:
    return f"{outcomes.failed:.0f} of {outcomes.answered + outcomes.failed:.0f} requests"
