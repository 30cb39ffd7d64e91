"""What each revision's children are made from: the spec for the newest, a record for the others."""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pydantic import ValidationError

from omnipipe_operator.api.pipeline import TIERS, OmniPipeline
from omnipipe_operator.api.spec import Spec
from omnipipe_operator.api.status import RevisionStatus
from omnipipe_operator.children.revision import Images, Revision
from omnipipe_operator.decisions.observed import Observed, Pod
from omnipipe_operator.decisions.problems import NEEDS_LIMITS

WAITING = "Waiting"
ROLLING_OUT = "RollingOut"

_DEFAULT_IMAGE = re.compile(r"(.+)/omnipipe-(?:thinker|thinker-cpu|preprocessor):([^:/]+)")


@dataclass(frozen=True)
class Revisions:
    new: Revision
    olds: Mapping[str, Revision]
    """By name, as they were last described. One that cannot be worked out is left out."""
    upgrade: str
    last: Revision | None
    """The new revision as the previous pass described it."""


def of(pipeline: OmniPipeline, observed: Observed, images: Images) -> Revisions:
    wanted = _described(pipeline, observed, images)
    found = (_recall(wanted, observed, each) for each in pipeline.status.revisions)
    known = {revision.name: revision for revision in found if revision}
    wanted, upgrade = _in_turn(pipeline, observed, wanted, known.get(pipeline.status.revision))
    if _token_is_lost(wanted, observed):
        wanted = replace(wanted, token_generation=wanted.token_generation + 1)
    last = known.pop(wanted.name, None)
    return Revisions(wanted, known, upgrade, last)


def with_present_rules(old: Revision, spec: Spec) -> Revision:
    """Who may call, and what a request may cost, apply to every revision that has traffic."""
    media = spec.media.model_copy(update={"options": old.spec.media.options})
    rules = {key: getattr(spec, key) for key in ("auth", "allowed_origins", "calls", "playground")}
    return replace(old, spec=old.spec.model_copy(update=rules | {"media": media}))


def needs_token(revision: Revision, observed: Observed) -> bool:
    pods = _sharing_token(revision, observed)
    undeployed = not all(observed.deployment(tier, revision.name) for tier in TIERS)
    wanted = undeployed or any(pod.lacks_secret(revision.token_secret) for pod in pods)
    return wanted and not any(pod.live and pod.running for pod in pods)


def _token_is_lost(revision: Revision, observed: Observed) -> bool:
    """A token cannot be made again for pods that hold it, so its loss takes a new revision."""
    pods = _sharing_token(revision, observed)
    lost = any(pod.lacks_secret(revision.token_secret) for pod in pods)
    return lost and any(pod.live and pod.running for pod in pods)


def _sharing_token(revision: Revision, observed: Observed) -> list[Pod]:
    secret = revision.token_secret
    return [pod for pod in observed.pods if pod.revision == revision.name or pod.token == secret]


def _described(pipeline: OmniPipeline, observed: Observed, images: Images) -> Revision:
    deployments = [child for child in observed.children if child.kind == "Deployment"]
    releases = {child.image: child.release for child in deployments}
    for each in pipeline.status.revisions:
        releases |= each.record.releases if each.record else {}
    thinkers = [child for child in deployments if child.tier == "thinker"]
    limited = any(child.limited or NEEDS_LIMITS.search(child.failure) for child in thinkers)
    return replace(Revision.of(pipeline, images), known_releases=releases, limited=limited)


def _in_turn(
    pipeline: OmniPipeline, observed: Observed, wanted: Revision, last: Revision | None
) -> tuple[Revision, str]:
    """A pipeline whose images only the operator's upgrade changes keeps them until its turn."""
    status = pipeline.status
    if last and last.name != wanted.name and status.of_revision(last.name).proven:
        held = replace(wanted, images=last.images)
        if held.name == last.name:
            turn = observed.fleet.may_upgrade or status.upgrade == ROLLING_OUT
            return (wanted, ROLLING_OUT) if turn else (held, WAITING)
    return wanted, ROLLING_OUT * (status.upgrade == ROLLING_OUT)


def _recall(present: Revision, observed: Observed, status: RevisionStatus) -> Revision | None:
    """A revision's name is a digest of what it was made from, so a wrong guess cannot pass."""
    if record := status.record:
        try:
            spec = _parsed(json.dumps(record.spec))
        except ValidationError:  # a newer operator wrote it
            return None
        images = replace(present.images, registry=record.registry, version=record.runtime_version)
        return replace(present, spec=spec, images=images, token_generation=record.token_generation)
    guesses = _guesses(present, observed, status)
    return next((guess for guess in guesses if guess.name == status.name), None)


@functools.lru_cache(maxsize=256)
def _parsed(spec: str) -> Spec:
    return Spec.model_validate_json(spec)


def _guesses(present: Revision, observed: Observed, status: RevisionStatus) -> Iterator[Revision]:
    """The first release kept no record, but its status and Deployments tell most of one."""
    deployed = (observed.deployment(tier, status.name) for tier in TIERS)
    parts = (_DEFAULT_IMAGE.fullmatch(each.image) for each in deployed if each)
    images = [replace(present.images, registry=m[1], version=m[2]) for m in parts if m]
    spec = present.spec
    for source, version, length, generation in itertools.product(
        [*images, present.images],
        (spec.runtime_version, None),
        (spec.model.context_length, None),
        range(present.token_generation + 1),
    ):
        changes = {"source": status.source, "version": status.version or None}
        model = spec.model.model_copy(update=changes | {"context_length": length})
        guess = spec.model_copy(update={"model": model, "runtime_version": version})
        yield replace(present, spec=guess, images=source, token_generation=generation)
