"""From a pipeline and what is observed of it to the children that should exist."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import TIERS, Manifest, OmniPipeline
from omnipipe_operator.api.status import AdapterStatus
from omnipipe_operator.children import manifests, names, pods
from omnipipe_operator.children.revision import Images, Revision
from omnipipe_operator.decisions import (
    adapters,
    calls,
    canary,
    revisions,
    rollout,
    scaling,
    weights,
    workloads,
)
from omnipipe_operator.decisions.observed import Child, Observed
from omnipipe_operator.decisions.revisions import Revisions
from omnipipe_operator.decisions.rollout import (
    ALL,
    PodCounts,
    ReplicaCounts,
    RevisionState,
    RolloutGoal,
    RolloutStep,
)
from omnipipe_operator.decisions.scaling import ScalingHistory
from omnipipe_operator.decisions.weights import CacheState, Pin
from omnipipe_operator.decisions.workloads import PlannedDeployment


@dataclass(frozen=True)
class DesiredState:
    revisions: Revisions
    size: ReplicaCounts
    scalers: Mapping[Tier, ScalingHistory]
    states: tuple[RevisionState, ...]
    """The spec's revision first."""
    step: RolloutStep
    pins: Mapping[str, Pin]
    cache: CacheState
    rejection: str
    templates: set[str]
    """The template labels of pods that match the spec."""
    adapters: tuple[AdapterStatus, ...]
    frees_gpu: bool
    """Whether a thinker is stopping so that its replacement can have its GPU."""
    evacuating: tuple[Tier, ...]
    """The tiers that run a second pod, because the node of their only one is being drained."""
    create_token: bool
    apply: tuple[Manifest, ...]
    """In order: traffic leaves before the pods that had it."""
    resize: tuple[tuple[Child, int], ...]
    """Deployments whose pod template stays as it is."""
    delete: tuple[Child, ...]

    @property
    def revision(self) -> Revision:
        return self.revisions.new


def desired(
    pipeline: OmniPipeline,
    observed: Observed,
    scalers: Mapping[Tier, ScalingHistory],
    images: Images,
) -> DesiredState:
    spec, known = pipeline.spec, revisions.of(pipeline, observed, images)
    revision = known.new
    scalers = _scale(pipeline, observed, scalers)
    size = ReplicaCounts(
        *(scalers[t].replicas if t in scalers else spec.tier(t).replicas for t in TIERS)
    )
    new, *olds = _states(pipeline, observed, known)
    pins = {s.name: weights.pin(pipeline, observed, s.name, new=s is new) for s in (new, *olds)}
    listed = adapters.entries(revision, pipeline.status, observed)
    cache = weights.cache_state(pipeline, observed, revision, pins[new.name], listed)
    # Neither a revert nor the replacement of a lost token is held as a canary, or judged.
    on_trial = not (_reverted(observed, new.name) or any(old.tokenless for old in olds))
    rejection = canary.rejection(pipeline, observed, revision, known.last) * on_trial
    # A revision that has thinkers keeps them while a claim that was added to it is filled.
    unstarted = not (new.thinkers.wanted or new.proven)
    new = replace(new, downloading=cache.downloading and unstarted, rejected=bool(rejection))
    goal = _goal(pipeline, size, new, olds, on_trial)
    step = rollout.step(goal, new, olds)

    fewest = {t: workloads.fewest_in_drain(spec, observed, t, size.of(t)) for t in TIERS}
    evacuating = tuple(
        t for t in TIERS if fewest[t] is not None and workloads.stranded(observed, t)
    )
    loads = list(_workloads(known, observed, (new, *olds), step, cache, evacuating))
    templates = {each.template for each in loads[: len(TIERS)]}
    apply = (
        *_surroundings(known, step, pins),
        *_adapter_lists(pipeline, observed, known, step),
        *(manifests.disruption_budget(revision, tier, fewest[tier]) for tier in TIERS),
        manifests.network_policy(revision.owner),
        *filter(None, [cache.job, *(each.manifest for each in loads)]),
    )
    resized = ((each.live, each.replicas) for each in loads if not each.manifest)
    return DesiredState(
        revisions=known,
        size=size,
        scalers=scalers,
        states=(new, *olds),
        step=step,
        pins=pins,
        cache=cache,
        rejection=rejection * step.held,
        templates=templates,
        adapters=adapters.statuses(revision, pipeline.status, observed, templates),
        frees_gpu=not goal.max_surge and size.thinkers > 0 and _stopping(observed, templates),
        evacuating=evacuating,
        create_token=revisions.needs_token(revision, observed),
        apply=apply,
        resize=tuple((live, n) for live, n in resized if live and live.replicas != n),
        delete=tuple(child for child in observed.children if _obsolete(child, known, step, apply)),
    )


def _goal(
    pipeline: OmniPipeline,
    size: ReplicaCounts,
    new: RevisionState,
    olds: list[RevisionState],
    on_trial: bool,
) -> RolloutGoal:
    policy, wakes = pipeline.spec.rollout, pipeline.spec.thinker.autoscaling is not None
    # A revision with no token cannot mend itself, so its successor waits for no spare GPU.
    urgent = new.thinkers.waiting and any(old.tokenless for old in olds)
    canaries = policy.canary_replicas if on_trial else None
    return RolloutGoal(size, 0 if urgent else policy.max_surge, wakes, canaries)


def _reverted(observed: Observed, name: str) -> bool:
    """Whether the spec's revision is older than all the others."""
    ours = [child.created for child in observed.children if child.revision == name]
    others = [child.created for child in observed.children if child.revision not in ("", name)]
    return bool(ours and others) and min(ours) < min(others)


def _stopping(observed: Observed, templates: set[str]) -> bool:
    outdated = (pod for pod in observed.pods_of("thinker") if pod.template not in templates)
    return any(not pod.live and pod.node and pod.occupies(observed.now) for pod in outdated)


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


def _states(pipeline: OmniPipeline, observed: Observed, known: Revisions) -> list[RevisionState]:
    # The status lists the newest first and the others by age, even if their children are gone.
    reported = [each.name for each in pipeline.status.revisions if each.serving]
    by_age = [child.revision for child in sorted(observed.children, key=lambda c: c.created)]
    found = [*reported[1:], *by_age, *reported, *(pod.revision for pod in observed.pods)]
    names = dict.fromkeys([known.new.name, *filter(None, found)])
    return [_state(pipeline, observed, known, name) for name in names]


def _state(
    pipeline: OmniPipeline, observed: Observed, known: Revisions, name: str
) -> RevisionState:
    thinkers, preprocessors = (_counts(observed, tier, name) for tier in TIERS)
    before, service = pipeline.status.of_revision(name), observed.child("Service", pipeline.id.name)
    if service and service.selects != ALL:
        serving = service.selects == name
    else:
        serving = preprocessors.wanted > 0 if service and preprocessors.deployed else before.serving
    unchanged = pipeline.status.observed_generation == pipeline.id.generation
    tokens = {child.token for child in observed.children if child.revision == name}
    tokens |= {old.token_secret} if (old := known.olds.get(name)) else set()
    return RevisionState(
        name,
        thinkers,
        preprocessors,
        serving,
        before.proven,
        paired=len(observed.fingerprints(name)) <= 1,
        failed=bool(before.failure) and unchanged and not thinkers.ready,
        restorable=name in known.olds,
        tokenless=not tokens.isdisjoint(known.new.token_secrets[:-1]),
        needed_by_calls=calls.thinkers_needed(pipeline.spec, observed, name, known.new.name),
    )


def _counts(observed: Observed, tier: Tier, revision: str) -> PodCounts:
    deployment, found = observed.deployment(tier, revision), observed.pods_of(tier, revision)
    return PodCounts(
        wanted=deployment.replicas if deployment else 0,
        ready=sum(pod.serves for pod in found),
        present=sum(pod.occupies(observed.now) for pod in found),
        deployed=deployment is not None,
        failing=workloads.all_fail([pod for pod in found if pod.live], observed.now),
        waiting=any(pod.live and pod.unschedulable for pod in found),
    )


def _workloads(
    known: Revisions,
    observed: Observed,
    states: tuple[RevisionState, ...],
    step: RolloutStep,
    cache: CacheState,
    evacuating: tuple[Tier, ...],
) -> Iterator[PlannedDeployment]:
    """The new revision's come first. Of an old one, only preprocessors with traffic change."""
    for state in (each for each in states if each.name in step.sizes):
        is_new, old = state is states[0], known.olds.get(state.name)
        revision = (
            known.new if is_new else old and revisions.with_present_rules(old, known.new.spec)
        )
        for tier in TIERS:
            replicas = step.sizes[state.name].of(tier)
            if replicas and tier in evacuating and workloads.stranded(observed, tier, state.name):
                replicas += 1
            if is_new:
                keep = tier == "thinker" and cache.downloading and not state.downloading
            else:
                keep = tier == "thinker" or not step.serves(state.name) or state.tokenless
            yield workloads.workload(revision, observed, state, tier, replicas, keep_template=keep)


def _surroundings(
    known: Revisions, step: RolloutStep, pins: Mapping[str, Pin]
) -> Iterator[Manifest]:
    new = known.new
    yield manifests.api_service(new, step.front)
    if new.spec.expose:
        yield manifests.route(new, new.spec.expose)
    for name in step.sizes:
        yield manifests.thinker_service(new.owner, name)
        revision = new if name == new.name else known.olds.get(name)
        if entries := pins[name].entries() | (pods.picture_limits(revision) if revision else {}):
            yield manifests.pins_map(new.owner, name, entries)


def _adapter_lists(
    pipeline: OmniPipeline, observed: Observed, known: Revisions, step: RolloutStep
) -> Iterator[Manifest]:
    """An old revision keeps its own, since the spec's adapters may be for another base."""
    for revision in (known.new, *known.olds.values()):
        if revision.name in step.sizes and adapters.is_listed(revision, observed):
            listed = adapters.entries(revision, pipeline.status, observed)
            yield manifests.adapters_map(revision, listed)


def _obsolete(
    child: Child, known: Revisions, step: RolloutStep, apply: tuple[Manifest, ...]
) -> bool:
    if child.revision and child.revision not in step.sizes:
        return True
    if child.kind not in ("ConfigMap", "HTTPRoute", "Job"):
        return False
    if child.name == names.child(known.new.owner.name, "adapters", child.revision):
        return False  # pods mount it, even those of a revision that no record describes
    wanted = any((m["kind"], m["metadata"]["name"]) == (child.kind, child.name) for m in apply)
    # A Job that has completed stays for its log, and Kubernetes removes it later.
    return not wanted and not (child.kind == "Job" and child.succeeded)
