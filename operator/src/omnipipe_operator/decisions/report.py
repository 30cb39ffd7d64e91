"""The status of a pipeline, and the Events that a change of it deserves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from omnipipe.protocol import ports
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import TIERS, Identity, OmniPipeline
from omnipipe_operator.api.status import Condition, PipelineStatus, RevisionStatus, TierStatus
from omnipipe_operator.children import names
from omnipipe_operator.decisions import problems
from omnipipe_operator.decisions.observed import Observed
from omnipipe_operator.decisions.plan import DesiredState
from omnipipe_operator.decisions.problems import Problem
from omnipipe_operator.decisions.rollout import RevisionState

_NO_ROOM = ("NoGPUFree", "Unschedulable")


@dataclass(frozen=True)
class Verdict:
    holds: bool
    reason: str
    message: str = ""


@dataclass(frozen=True)
class KubeEvent:
    reason: str
    message: str
    warning: bool = False


def status(
    pipeline: OmniPipeline, observed: Observed, plan: DesiredState, refusals: Sequence[Problem] = ()
) -> PipelineStatus:
    """`refusals` are the writes of `plan` that could not be made."""
    owner = pipeline.id
    staying = [state for state in plan.states if state.name in plan.step.sizes]
    revisions = tuple(_revision(pipeline, observed, plan, state) for state in staying)
    trouble = next(iter(refusals), None) or next(_problems(pipeline, observed, plan), None)
    verdicts = _verdicts(pipeline, observed, plan, trouble)
    return PipelineStatus(
        observed_generation=owner.generation,
        conditions=_conditions(owner, pipeline.status, verdicts, observed.now),
        url=f"http://{owner.name}.{owner.namespace}.svc:{ports.API}/v1",
        revision=revisions[0].name,
        commit=revisions[0].commit,
        thinker=_tier(pipeline, observed, plan, "thinker"),
        preprocessor=_tier(pipeline, observed, plan, "preprocessor"),
        revisions=revisions,
        token_generation=plan.revision.token_generation,
    )


def invalid(owner: Identity, before: PipelineStatus, message: str, now: float) -> PipelineStatus:
    """For a spec that got past the CRD but cannot be used. What runs is left as it is."""
    verdicts = {
        "Ready": Verdict(False, "InvalidSpec", message),
        "Reconciling": Verdict(False, "InvalidSpec"),
        "Stalled": Verdict(True, "InvalidSpec", message),
    }
    conditions = _conditions(owner, before, verdicts, now)
    return before.model_copy(
        update={"observed_generation": owner.generation, "conditions": conditions}
    )


def events(before: PipelineStatus, after: PipelineStatus) -> Iterator[KubeEvent]:
    for tier, was, now in scalings(before, after):
        yield KubeEvent("Scaled", f"Scaled {tier}s from {was} to {now}.")
    old, ready = before.condition("Ready"), after.condition("Ready")
    stalled = after.condition("Stalled")
    if ready and stalled and (old is None or old.reason != ready.reason):
        yield KubeEvent(ready.reason, ready.message, warning=stalled.status == "True")
    old, busy = before.condition("Reconciling"), after.condition("Reconciling")
    if old and busy and busy.status == "True" and old.reason != busy.reason in _NO_ROOM:
        yield KubeEvent(busy.reason, busy.message, warning=True)


def scalings(before: PipelineStatus, after: PipelineStatus) -> Iterator[tuple[Tier, int, int]]:
    """The autoscaler's decisions between two statuses: the tier, from, to."""
    for tier in TIERS:
        was, now = before.tier(tier), after.tier(tier)
        if not (was and now and now.scaled_by == "autoscaling"):
            continue
        if was.desired_replicas != now.desired_replicas:
            yield tier, was.desired_replicas, now.desired_replicas


def _problems(pipeline: OmniPipeline, observed: Observed, plan: DesiredState) -> Iterator[Problem]:
    new, *olds = plan.states
    yield from problems.of_revision(plan.revision, observed, new.name, plan.templates)
    if new.failed and olds:
        again = "It is tried again when the pipeline is idle or the spec changes."
        yield Problem("ThinkerFailed", f"{pipeline.status.of_revision(new.name).failure} {again}")
    for old in olds:
        if plan.step.serves(old.name):
            yield from problems.of_revision(plan.revision, observed, old.name)
    yield from problems.of_load(pipeline.spec, observed)


def _verdicts(
    pipeline: OmniPipeline, observed: Observed, plan: DesiredState, trouble: Problem | None
) -> dict[str, Verdict]:
    available = _available(plan)
    ready = _ready(pipeline, observed, plan)
    if trouble and ready.holds and trouble.reason in _NO_ROOM:
        # Only a replica that the autoscaler added is waiting, perhaps for a node to be added too.
        reconciling = Verdict(True, trouble.reason, trouble.message)
        stalled = Verdict(False, ready.reason)
    elif trouble:
        message = trouble.message + _fallback(pipeline, observed, plan, available.holds)
        ready = Verdict(False, trouble.reason, message)
        reconciling = Verdict(False, trouble.reason)
        stalled = Verdict(True, trouble.reason, message)
    else:
        reconciling = _reconciling(observed, plan, ready)
        stalled = Verdict(False, ready.reason)
    return {"Ready": ready, "Available": available, "Reconciling": reconciling, "Stalled": stalled}


def _available(plan: DesiredState) -> Verdict:
    serving = [state for state in plan.states if plan.step.serves(state.name)]
    if any(state.able for state in serving):
        return Verdict(True, "Serving", "Requests are answered.")
    if not any(state.preprocessors.ready for state in serving):
        return Verdict(False, "NoPreprocessor", "No preprocessor is ready: requests fail.")
    if not plan.size.thinkers and "thinker" in plan.scalers:
        return Verdict(True, "ScaledToZero", "A request starts a thinker, and waits for it.")
    return Verdict(False, "NoThinker", "No thinker can take work: requests wait.")


def _fallback(
    pipeline: OmniPipeline, observed: Observed, plan: DesiredState, available: bool
) -> str:
    """Says so when a change is stuck and what was there before goes on serving."""
    olds = [state.name for state in plan.states[1:] if plan.step.serves(state.name)]
    if available and olds:
        source = pipeline.status.of_revision(olds[0]).source or "the previous model"
        return f" Revision {olds[0]} still serves {source}."
    if available and any(p.serves and p.template not in plan.templates for p in observed.pods):
        return " Pods with the previous settings still serve."
    return ""


def _ready(pipeline: OmniPipeline, observed: Observed, plan: DesiredState) -> Verdict:
    new = plan.states[0]
    pods = observed.pods_of(revision=new.name)
    outdated = any(pod.live and pod.template not in plan.templates for pod in pods)
    current = {tier: _current(observed, plan, tier) for tier in TIERS}
    counts = " and ".join(f"{current[tier]} of {plan.size.of(tier)} {tier}s" for tier in TIERS)
    if plan.step.front != new.name or outdated:
        return Verdict(False, "RollingOut", f"Rolling out the change: {counts} are ready.")
    if any(current[tier] < _fewest(pipeline, plan, tier) for tier in TIERS):
        return Verdict(False, "Starting", f"{counts} are ready.")
    notes = "".join(f" {tier}.autoscaling overrides {tier}.replicas." for tier in plan.scalers)
    if not plan.size.thinkers:
        return Verdict(True, "ScaledToZero", f"No thinker is running.{notes}")
    return Verdict(True, "Serving", f"Serving {pipeline.spec.model.source}.{notes}")


def _reconciling(observed: Observed, plan: DesiredState, ready: Verdict) -> Verdict:
    if not ready.holds:
        return Verdict(True, ready.reason, ready.message)
    if len(plan.step.sizes) > 1:
        return Verdict(True, "Draining", "The previous revision is finishing its requests.")
    if any(_current(observed, plan, tier) != plan.size.of(tier) for tier in TIERS):
        return Verdict(True, "Scaling", "The number of pods is changing.")
    return Verdict(False, ready.reason)


def _current(observed: Observed, plan: DesiredState, tier: Tier) -> int:
    return sum(pod.serves and pod.template in plan.templates for pod in observed.pods_of(tier))


def _fewest(pipeline: OmniPipeline, plan: DesiredState, tier: Tier) -> int:
    """Ready does not flicker as the autoscaler adds replicas."""
    policy = pipeline.spec.tier(tier).autoscaling
    return min(plan.size.of(tier), max(1, policy.min_replicas)) if policy else plan.size.of(tier)


def _conditions(
    owner: Identity, before: PipelineStatus, verdicts: dict[str, Verdict], now: float
) -> tuple[Condition, ...]:
    stamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    conditions = []
    for kind, verdict in verdicts.items():
        old = before.condition(kind)
        unchanged = old is not None and old.status == str(verdict.holds)
        conditions.append(
            Condition(
                type=kind,
                status="True" if verdict.holds else "False",
                reason=verdict.reason,
                message=verdict.message,
                last_transition_time=old.last_transition_time if old and unchanged else stamp,
                observed_generation=owner.generation,
            )
        )
    return tuple(conditions)


def _tier(pipeline: OmniPipeline, observed: Observed, plan: DesiredState, tier: Tier) -> TierStatus:
    pods = observed.pods_of(tier)
    ready, automatic = sum(pod.serves for pod in pods), tier in plan.scalers
    selector = names.selector(pipeline.id.name, tier)
    return TierStatus(
        replicas=sum(pod.live for pod in pods),
        ready_replicas=ready,
        desired_replicas=plan.size.of(tier),
        scaled_by="autoscaling" if automatic else "replicas",
        selector=",".join(f"{label}={value}" for label, value in selector.items()),
        summary=f"{ready}/{plan.size.of(tier)}{' auto' * automatic}",
    )


def _failure(pipeline: OmniPipeline, observed: Observed, plan: DesiredState) -> str:
    """Of the new revision's thinker, once it holds a GPU that an old revision may need."""
    new, *olds = plan.states
    if not olds or new.worked:
        return ""
    if new.failed:
        return pipeline.status.of_revision(new.name).failure
    waiting = any(old.thinkers.waiting for old in olds)
    pods = [p for p in observed.pods_of("thinker", new.name) if p.template in plan.templates]
    exits = (problems.of_exit(pod, observed.now) for pod in pods if pod.live and not pod.ready)
    found = next(filter(None, exits), None)
    return found.message if found and (waiting or not plan.size.thinkers) else ""


def _revision(
    pipeline: OmniPipeline, observed: Observed, plan: DesiredState, state: RevisionState
) -> RevisionStatus:
    is_new, serving = state is plan.states[0], plan.step.serves(state.name)
    model = pipeline.spec.model if is_new else pipeline.status.of_revision(state.name)
    idle = serving and state.preprocessors.ready > 0 and not plan.size.thinkers
    return RevisionStatus(
        name=state.name,
        source=model.source,
        version=model.version or "",
        commit=plan.commits[state.name],
        serving=serving,
        proven=state.worked or idle,
        failure=_failure(pipeline, observed, plan) if is_new else "",
        ready_thinkers=state.thinkers.ready,
        ready_preprocessors=state.preprocessors.ready,
    )
