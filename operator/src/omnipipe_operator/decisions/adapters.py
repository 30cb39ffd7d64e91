"""Adapters: the list that a revision's pods follow, and what has become of each entry.

The list is a ConfigMap, so it changes with no restart. Only a new mount replaces pods: the list's
own, or a claim's. A mount that is no longer needed stays until the pods are replaced anyway.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from omnipipe.protocol.adapters import AdapterEntry, RefusalReason
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.model import Adapter
from omnipipe_operator.api.pipeline import TIERS
from omnipipe_operator.api.status import AdapterStatus, PipelineStatus
from omnipipe_operator.children import runtime
from omnipipe_operator.children.revision import Revision
from omnipipe_operator.decisions.observed import AdapterReport, Observed, Pod, Reading
from omnipipe_operator.decisions.problems import Problem, problem

REFUSED = "AdapterRefused"

_MOST_NAMED = 5
_LONGEST_MESSAGE = 600


def with_mounts(revision: Revision, observed: Observed, tier: Tier) -> Revision:
    """`revision` as it describes that tier's pods, given what they mount already."""
    # A pod that mounts a claim which is not there would never start.
    revision = replace(revision, unusable_claims=frozenset(observed.unusable_claims))
    live = observed.deployment(tier, revision.name)
    if not live or live.adapter_claims is None:
        return revision
    kept = replace(revision, kept_claims=live.adapter_claims)
    return kept if kept.inputs(tier) == live.inputs else revision


def is_listed(revision: Revision, observed: Observed) -> bool:
    """Whether the revision needs its ConfigMap. A pod that is stopping may still mount it."""
    deployed = (observed.deployment(tier, revision.name) for tier in TIERS)
    return bool(
        any(revision.adapter_claims(tier) is not None for tier in TIERS)
        or any(each and each.adapter_claims is not None for each in deployed)
        or observed.child("ConfigMap", revision.child("adapters"))
    )


def entries(revision: Revision, before: PipelineStatus, observed: Observed) -> list[AdapterEntry]:
    """What the pods are told. An adapter that the operator itself refuses is left out."""
    return [
        replace(_entry(revision, each), commit=_commit(revision, each, before, observed))
        for each in revision.spec.model.adapters or ()
        if not _refusal(revision, each, observed)
    ]


def are_settled(listed: Sequence[AdapterEntry], observed: Observed, revision: str) -> bool:
    """Whether every thinker has seen this list, and is done with it."""
    wanted = {(entry.name, entry.key) for entry in listed}
    return all(
        {(report.name, report.key) for report in reading.adapters} == wanted
        and all(report.state != "loading" for report in reading.adapters)
        for reading in observed.readings_of(revision, "thinker")
    )


def statuses(
    revision: Revision, before: PipelineStatus, observed: Observed, templates: set[str]
) -> tuple[AdapterStatus, ...]:
    """Pods that are not of one of `templates` are being replaced, perhaps for lack of a mount."""
    pods = [pod for pod in observed.pods_of(revision=revision.name) if pod.template in templates]
    thinkers, preprocessors = (list(_readings(observed, pods, tier)) for tier in TIERS)
    found = []
    for adapter in revision.spec.model.adapters or ():
        entry = _entry(revision, adapter)
        unseen = len(list(_reports(entry, preprocessors))) < len(preprocessors)
        if refusal := _refusal(revision, adapter, observed):
            status = _status(adapter, "Refused", refusal.reason, refusal.message)
        else:
            status = _on_thinkers(adapter, entry, thinkers)
        last = _last(adapter, before) if before.revision == revision.name else None
        # A thinker's refusal stands while it tries again, and while no thinker runs.
        if (
            status.state in ("Pending", "Loading")
            and last
            and last.reason in get_args(RefusalReason)
        ):
            status = last.model_copy(update={"ready_thinkers": 0})
        elif status.state != "Refused" and unseen:
            waiting = {"state": "Loading", "message": "A preprocessor has yet to see it."}
            status = status.model_copy(update=waiting)
        commit = _commit(revision, adapter, before, observed)
        found.append(status.model_copy(update={"commit": commit}))
    return tuple(found)


def refused(found: Sequence[AdapterStatus]) -> Iterator[Problem]:
    if bad := [each for each in found if each.state == "Refused"]:
        first, others = bad[0], named(bad[1:])
        advice = f"Also refused: {others}; see status.adapters. " if others else ""
        what = f"The adapter {first.name} is refused"
        yield problem(REFUSED, what, first.message, f"{advice}The rest go on serving.")


def named(found: Sequence[AdapterStatus]) -> str:
    more = len(found) - _MOST_NAMED
    return ", ".join(each.name for each in found[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def _entry(revision: Revision, adapter: Adapter) -> AdapterEntry:
    source = runtime.adapter_source(revision.spec.model, adapter.source)
    return AdapterEntry(adapter.name, source, adapter.version or "")


def _refusal(revision: Revision, adapter: Adapter, observed: Observed) -> Problem | None:
    if not all(map(revision.since_second, TIERS)):
        return Problem("RuntimeTooOld", "A 0.1 runtime serves no adapters.")
    if adapter.name == runtime.served_name(revision.spec.model):
        return Problem("NameTaken", "It has the name of the model itself; give it another.")
    if why := observed.unusable_claims.get(adapter.claim):
        return Problem("ClaimNotUsable", f"Its claim {adapter.claim} {why}.")
    return None


def _on_thinkers(adapter: Adapter, entry: AdapterEntry, thinkers: list[Reading]) -> AdapterStatus:
    reports = list(_reports(entry, thinkers))
    ready = sum(report.state == "ready" for report in reports)
    if bad := min((r for r in reports if r.state == "refused"), default=None):
        message = bad.message.replace(entry.source, adapter.source)[:_LONGEST_MESSAGE]
        status = _status(adapter, "Refused", bad.reason, message)
    elif not thinkers:
        status = _status(adapter, "Pending", message="It is loaded when a thinker starts.")
    elif ready < len(thinkers):
        status = _status(adapter, "Loading", message="A thinker has yet to load it.")
    else:
        status = _status(adapter, "Ready")
    return status.model_copy(update={"ready_thinkers": ready})


def _commit(
    revision: Revision, adapter: Adapter, before: PipelineStatus, observed: Observed
) -> str:
    """The first that a thinker loaded, so that later ones get the same files."""
    last = _last(adapter, before)
    reports = _reports(_entry(revision, adapter), observed.readings_of(revision.name, "thinker"))
    loaded = (report.commit for report in reports if report.state == "ready")
    return (last and last.commit) or next(loaded, "")


def _last(adapter: Adapter, before: PipelineStatus) -> AdapterStatus | None:
    same = (adapter.name, adapter.source, adapter.version or "")
    return next((a for a in before.adapters if (a.name, a.source, a.version) == same), None)


def _reports(entry: AdapterEntry, readings: Sequence[Reading]) -> Iterator[AdapterReport]:
    wanted = (entry.name, entry.key)
    return (r for reading in readings for r in reading.adapters if (r.name, r.key) == wanted)


def _readings(observed: Observed, pods: Sequence[Pod], tier: Tier) -> Iterator[Reading]:
    found = (observed.readings.get(pod.name) for pod in pods if pod.serves and pod.tier == tier)
    return (reading for reading in found if reading and reading.fingerprint)


def _status(adapter: Adapter, state: str, reason: str = "", message: str = "") -> AdapterStatus:
    return AdapterStatus(
        name=adapter.name,
        source=adapter.source,
        version=adapter.version or "",
        state=state,
        reason=reason,
        message=message,
    )
