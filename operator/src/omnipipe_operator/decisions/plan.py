"""From a pipeline and what is observed of it to the children that should exist."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import TIERS, Manifest, OmniPipeline
from omnipipe_operator.children import manifests, names
from omnipipe_operator.children.revision import Images, Revision
from omnipipe_operator.decisions import problems, rollout, scaling
from omnipipe_operator.decisions.observed import Child, Observed, Pod
from omnipipe_operator.decisions.rollout import (
    ALL,
    PodCounts,
    ReplicaCounts,
    RevisionState,
    RolloutGoal,
    RolloutStep,
)
from omnipipe_operator.decisions.scaling import ScalingHistory


@dataclass(frozen=True)
class DesiredState:
    revision: Revision
    size: ReplicaCounts
    scalers: Mapping[Tier, ScalingHistory]
    states: tuple[RevisionState, ...]
    """The spec's revision first."""
    step: RolloutStep
    commits: Mapping[str, str]
    templates: set[str]
    """The template labels of pods that match the spec."""
    create_token: bool
    apply: tuple[Manifest, ...]
    """In order: traffic leaves before the pods that had it."""
    resize: tuple[tuple[Child, int], ...]
    """Deployments of old revisions, which the spec no longer describes."""
    delete: tuple[Child, ...]


def desired(
    pipeline: OmniPipeline,
    observed: Observed,
    scalers: Mapping[Tier, ScalingHistory],
    images: Images,
) -> DesiredState:
    spec = pipeline.spec
    revision = _revision(pipeline, observed, images)
    scalers = _scale(pipeline, observed, scalers)
    size = ReplicaCounts(
        *(scalers[t].replicas if t in scalers else spec.tier(t).replicas for t in TIERS)
    )
    new, *olds = states = _states(pipeline, observed, revision.name)
    goal = RolloutGoal(size, spec.rollout.max_surge, wakes="thinker" in scalers)
    step = rollout.step(goal, new, olds)
    commits = {name: _commit(pipeline, observed, name) for name in step.sizes}
    commits[new.name] = commits[new.name] or _inherited_commit(pipeline)
    deployments = [_deployment(revision, observed, new, step, tier) for tier in TIERS]
    return DesiredState(
        revision=revision,
        size=size,
        scalers=scalers,
        states=states,
        step=step,
        commits=commits,
        templates={_template_label(each) for each in deployments},
        create_token=_needs_token(revision, observed),
        apply=(*_surroundings(revision, step, commits), *deployments),
        resize=_resizes(observed, step, olds),
        delete=tuple(c for c in observed.children if c.revision and c.revision not in step.sizes),
    )


def _revision(pipeline: OmniPipeline, observed: Observed, images: Images) -> Revision:
    """A lost token cannot be made again for pods that hold it, so it takes a new revision."""
    revision = Revision.of(pipeline, images)
    pods = observed.pods_of(revision=revision.name)
    lost = any(pod.lacks_secret(revision.token_secret) for pod in pods)
    if lost and any(_holds_token(pod) for pod in pods):
        return replace(revision, token_generation=revision.token_generation + 1)
    return revision


def _needs_token(revision: Revision, observed: Observed) -> bool:
    pods = observed.pods_of(revision=revision.name)
    undeployed = not all(observed.deployment(tier, revision.name) for tier in TIERS)
    wanted = undeployed or any(pod.lacks_secret(revision.token_secret) for pod in pods)
    return wanted and not any(_holds_token(pod) for pod in pods)


def _holds_token(pod: Pod) -> bool:
    return pod.live and pod.running


def _scale(
    pipeline: OmniPipeline, observed: Observed, before: Mapping[Tier, ScalingHistory]
) -> dict[Tier, ScalingHistory]:
    scalers: dict[Tier, ScalingHistory] = {}
    for tier in TIERS:
        if policy := pipeline.spec.tier(tier).autoscaling:
            scaler = before.get(tier) or ScalingHistory.starting_at(
                _replicas_so_far(pipeline, observed, tier), observed.now
            )
            sample = scaling.sample(observed, tier)
            scalers[tier] = scaling.scale(policy, scaler, sample, observed.now)
    return scalers


def _replicas_so_far(pipeline: OmniPipeline, observed: Observed, tier: Tier) -> int:
    reported = pipeline.status.tier(tier)
    deployed = [c.replicas for c in observed.children if (c.kind, c.tier) == ("Deployment", tier)]
    # A new pipeline starts a thinker even if it may idle at zero: that shows whether it can.
    return reported.desired_replicas if reported else max(deployed, default=1)


def _states(pipeline: OmniPipeline, observed: Observed, new: str) -> tuple[RevisionState, ...]:
    by_age = [child.revision for child in sorted(observed.children, key=lambda c: c.created)]
    found = dict.fromkeys([new, *by_age, *(pod.revision for pod in observed.pods)])
    return tuple(_state(pipeline, observed, name) for name in found if name)


def _state(pipeline: OmniPipeline, observed: Observed, name: str) -> RevisionState:
    thinkers, preprocessors = (_group(observed, tier, name) for tier in TIERS)
    before = pipeline.status.of_revision(name)
    if service := observed.child("Service", pipeline.id.name):
        serving = preprocessors.wanted > 0 if service.selects == ALL else service.selects == name
    else:
        serving = before.serving
    paired = len(observed.fingerprints(name)) <= 1
    unchanged = pipeline.status.observed_generation == pipeline.id.generation
    failed = bool(before.failure) and unchanged and not thinkers.ready
    return RevisionState(name, thinkers, preprocessors, serving, before.proven, paired, failed)


def _group(observed: Observed, tier: Tier, revision: str) -> PodCounts:
    deployment, pods = observed.deployment(tier, revision), observed.pods_of(tier, revision)
    return PodCounts(
        wanted=deployment.replicas if deployment else 0,
        ready=sum(pod.serves for pod in pods),
        present=sum(pod.occupies(observed.now) for pod in pods),
        deployed=deployment is not None,
        failing=_all_fail([pod for pod in pods if pod.live], observed.now),
        waiting=any(pod.live and pod.unschedulable for pod in pods),
    )


def _all_fail(pods: list[Pod], now: float) -> bool:
    return bool(pods) and all(not pod.ready and problems.of_exit(pod, now) for pod in pods)


def _commit(pipeline: OmniPipeline, observed: Observed, revision: str) -> str:
    """The first that any pod of the revision reported."""
    pinned = observed.child("ConfigMap", names.child(pipeline.id.name, "commit", revision))
    reported = (reading.commit for reading in observed.readings_of(revision))
    recorded = pipeline.status.of_revision(revision).commit or (pinned.commit if pinned else "")
    return recorded or next(filter(None, reported), "")


def _inherited_commit(pipeline: OmniPipeline) -> str:
    """A new runtime or context length must not bring new weights with it."""
    model = pipeline.spec.model
    wanted = (model.source, model.version or "")
    same = (r.commit for r in pipeline.status.revisions if (r.source, r.version) == wanted)
    return next(filter(None, same), "")


def _surroundings(
    revision: Revision, step: RolloutStep, commits: Mapping[str, str]
) -> list[Manifest]:
    owner = revision.owner
    return [
        manifests.api_service(owner, step.front),
        *(manifests.thinker_service(owner, name) for name in step.sizes),
        *(manifests.commit_map(owner, name, commit) for name, commit in commits.items() if commit),
        *(manifests.disruption_budget(revision, tier) for tier in TIERS),
        manifests.network_policy(owner),
    ]


def _deployment(
    revision: Revision, observed: Observed, state: RevisionState, step: RolloutStep, tier: Tier
) -> Manifest:
    replicas = step.sizes[state.name].of(tier)
    rolling = manifests.deployment(revision, tier, replicas)
    pods = [pod for pod in observed.pods_of(tier, state.name) if pod.live]
    outdated = [pod for pod in pods if pod.template != _template_label(rolling)]
    # A pod that does not work would hold its GPU against the very change that mends it.
    useless = not state.proven or _all_fail(outdated, observed.now)
    if outdated and useless and not any(pod.ready for pod in pods):
        return manifests.deployment(revision, tier, replicas, at_once=True)
    return rolling


def _template_label(deployment: Manifest) -> str:
    return str(deployment["spec"]["template"]["metadata"]["labels"][names.TEMPLATE])


def _resizes(
    observed: Observed, step: RolloutStep, olds: list[RevisionState]
) -> tuple[tuple[Child, int], ...]:
    return tuple(
        (deployment, step.sizes[old.name].of(tier))
        for old in olds
        for tier in TIERS
        if old.name in step.sizes
        and (deployment := observed.deployment(tier, old.name))
        and deployment.replicas != step.sizes[old.name].of(tier)
    )
