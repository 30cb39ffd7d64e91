"""The status of a pipeline, and the Events that a change of it deserves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from omnipipe.protocol import ports
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import TIERS, Identity, OmniPipeline
from omnipipe_operator.api.status import (
    ColdStart,
    Condition,
    PipelineStatus,
    RevisionStatus,
    RouteStatus,
    TierStatus,
)
from omnipipe_operator.children import jobs, names
from omnipipe_operator.decisions import adapters, conditions, problems, revisions, weights
from omnipipe_operator.decisions.conditions import NO_ROOM, Verdict
from omnipipe_operator.decisions.observed import Observed
from omnipipe_operator.decisions.plan import DesiredState
from omnipipe_operator.decisions.problems import Problem
from omnipipe_operator.decisions.rollout import RevisionState

_PERCENTAGE = 5
"""A targetLoad from which it was probably meant as one."""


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
    each = tuple(_revision(pipeline, observed, plan, state) for state in staying)
    verdicts = conditions.verdicts(pipeline, observed, plan, refusals)
    # A canary waits for a person, and must not keep the rest of the fleet waiting too.
    upgraded = plan.revisions.upgrade == revisions.ROLLING_OUT and (
        len(staying) == 1 or verdicts["Ready"].reason == "Canary"
    )
    return PipelineStatus(
        observed_generation=owner.generation,
        conditions=_conditions(owner, pipeline.status, verdicts, observed.now),
        url=f"http://{owner.name}.{owner.namespace}.svc:{ports.API}/v1",
        revision=each[0].name,
        commit=each[0].commit,
        thinker=_tier(pipeline, observed, plan, "thinker"),
        preprocessor=_tier(pipeline, observed, plan, "preprocessor"),
        revisions=each,
        adapters=plan.adapters,
        token_generation=plan.revision.token_generation,
        route=_route(pipeline, observed),
        upgrade="" if upgraded else plan.revisions.upgrade,
        cold_start=_cold_start(pipeline.status.cold_start, observed),
        pruned=plan.cache.pruned,
        warnings=tuple(_warnings(pipeline, observed, plan)),
    )


def invalid(owner: Identity, before: PipelineStatus, message: str, now: float) -> PipelineStatus:
    """For a spec that got past the CRD but cannot be used. What runs is left as it is."""
    verdicts = {
        "Ready": Verdict(False, "InvalidSpec", message),
        "Reconciling": Verdict(False, "InvalidSpec"),
        "Stalled": Verdict(True, "InvalidSpec", message),
    }
    found = _conditions(owner, before, verdicts, now)
    return before.model_copy(update={"observed_generation": owner.generation, "conditions": found})


def events(before: PipelineStatus, after: PipelineStatus) -> Iterator[KubeEvent]:
    for tier, was, now in scalings(before, after):
        yield KubeEvent("Scaled", f"Scaled {tier}s from {was} to {now}.")
    for warning in after.warnings:
        if warning not in before.warnings:
            yield KubeEvent("SpecWarning", warning, warning=True)
    was_refused = {(a.name, a.reason) for a in before.adapters}
    for each in after.adapters:
        if each.state == "Refused" and (each.name, each.reason) not in was_refused:
            what = f"The adapter {each.name} is refused: {each.message}"
            yield KubeEvent(adapters.REFUSED, what, warning=True)
    old, ready = before.condition("Ready"), after.condition("Ready")
    stalled = after.condition("Stalled")
    if ready and stalled and ready.reason not in (old and old.reason, adapters.REFUSED):
        yield KubeEvent(
            ready.reason, ready.message, stalled.status == "True" or ready.reason == "TokenLost"
        )
    old, busy = before.condition("Reconciling"), after.condition("Reconciling")
    if old and busy and busy.status == "True" and old.reason != busy.reason in NO_ROOM:
        yield KubeEvent(busy.reason, busy.message, warning=True)


def scalings(before: PipelineStatus, after: PipelineStatus) -> Iterator[tuple[Tier, int, int]]:
    """The autoscaler's decisions between two statuses: the tier, from, to."""
    for tier in TIERS:
        was, now = before.tier(tier), after.tier(tier)
        if not (was and now and now.scaled_by == "autoscaling"):
            continue
        if was.desired_replicas != now.desired_replicas:
            yield tier, was.desired_replicas, now.desired_replicas


def _warnings(pipeline: OmniPipeline, observed: Observed, plan: DesiredState) -> Iterator[str]:
    spec = pipeline.spec
    for tier in TIERS:
        if (policy := spec.tier(tier).autoscaling) and policy.target_load >= _PERCENTAGE:
            yield (
                f"{tier}.autoscaling.targetLoad is {policy.target_load:g} times a replica's "
                f"capacity, not a percentage. For {policy.target_load:g}%, write "
                f"{policy.target_load / 100:g}."
            )
    canary = spec.rollout.canary_replicas
    if canary and not spec.rollout.max_surge and 0 < plan.size.thinkers <= canary:
        yield "The old revision keeps a thinker during a canary, so raise rollout.maxSurge."
    for old in plan.states[1:]:
        if plan.step.serves(old.name) and not old.restorable:
            yield (
                f"No record says what revision {old.name} was made from, so changes of auth and "
                "limits do not reach it. Finish the rollout, or revert it."
            )
    if (job := plan.cache.job) and not plan.cache.downloading:
        for found in problems.of_job(spec, observed, job["metadata"]["name"]):
            yield f"Unused snapshots are not removed. {found.message}"


def _route(pipeline: OmniPipeline, observed: Observed) -> RouteStatus | None:
    route = observed.child("HTTPRoute", pipeline.id.name)
    if not (expose := pipeline.spec.expose):
        return RouteStatus(message="It is being deleted.") if route else None
    section = expose.gateway.section_name
    listeners = [each for each in observed.listeners if section in (None, each.name)]
    listener = max(listeners, key=lambda each: each.protocol == "HTTPS", default=None)
    hosts = (*expose.hostnames, listener.host if listener else "")
    url = ""
    if host := next((each for each in hosts if each and not each.startswith("*")), ""):
        scheme, port = (listener.protocol.lower(), listener.port) if listener else ("http", 80)
        authority = host if port == {"http": 80, "https": 443}[scheme] else f"{host}:{port}"
        url = f"{scheme}://{authority}{(expose.path_prefix or '').rstrip('/')}/v1"
    accepted = bool(route and route.succeeded)
    message = (route and route.failure) or conditions.unanswered(expose)
    return RouteStatus(url=url, accepted=accepted, message="" if accepted else message)


def _cold_start(before: ColdStart, observed: Observed) -> ColdStart:
    """Each figure stays until a newer pod gives another."""
    seconds = {}
    for pod in sorted((*observed.job_pods, *observed.pods_of("thinker")), key=lambda p: p.created):
        if pod.tier == jobs.DOWNLOAD and pod.ended and pod.exit and not pod.exit.code:
            seconds["weights_job"] = int(pod.exit.seconds)
        elif pod.tier == "thinker" and pod.scheduled and pod.running_since and not pod.restarts:
            seconds["scheduling"] = max(0, int(pod.scheduled - pod.created))
            seconds["image"] = max(0, int(pod.running_since - pod.scheduled))
    return before.model_copy(update=seconds)


def _conditions(
    owner: Identity, before: PipelineStatus, verdicts: dict[str, Verdict], now: float
) -> tuple[Condition, ...]:
    stamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def condition(kind: str, verdict: Verdict) -> Condition:
        old = before.condition(kind)
        unchanged = old is not None and old.status == str(verdict.holds)
        return Condition(
            type=kind,
            status="True" if verdict.holds else "False",
            reason=verdict.reason,
            message=verdict.message,
            last_transition_time=old.last_transition_time if old and unchanged else stamp,
            observed_generation=owner.generation,
        )

    return tuple(condition(kind, verdict) for kind, verdict in verdicts.items())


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
    before = pipeline.status.of_revision(state.name)
    model = pipeline.spec.model if is_new else before
    idle = serving and state.preprocessors.ready > 0 and not plan.size.thinkers
    made_from = plan.revision if is_new else plan.revisions.olds.get(state.name)
    progress, claim = ("", "") if is_new else (before.weights, before.weights_in)
    if is_new and plan.cache.downloading:
        progress, claim = weights.progress(observed, state.name), ""
    elif is_new and plan.revision.has_jobs and observed.fleet.may_run_jobs:
        progress, claim = "downloaded", pipeline.spec.model.cache_claim or ""
    return RevisionStatus(
        name=state.name,
        source=model.source,
        version=model.version or "",
        commit=plan.pins[state.name].commit,
        digest=plan.pins[state.name].digest,
        weights=progress,
        weights_in=claim,
        rejected=plan.rejection * is_new,
        serving=serving,
        proven=state.worked or (idle and not state.downloading),
        failure=_failure(pipeline, observed, plan) if is_new else "",
        ready_thinkers=state.thinkers.ready,
        ready_preprocessors=state.preprocessors.ready,
        record=made_from.record() if made_from else before.record,
    )
