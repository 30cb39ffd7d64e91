"""Whether a pipeline is Ready, Available, Reconciling or Stalled, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.network import Expose
from omnipipe_operator.api.pipeline import TIERS, OmniPipeline
from omnipipe_operator.decisions import adapters, problems, revisions, weights
from omnipipe_operator.decisions.observed import Observed
from omnipipe_operator.decisions.plan import DesiredState
from omnipipe_operator.decisions.problems import Problem

NO_ROOM = ("NoGPUFree", "Unschedulable", "PodsRefused")


@dataclass(frozen=True)
class Verdict:
    holds: bool
    reason: str
    message: str = ""


def verdicts(
    pipeline: OmniPipeline, observed: Observed, plan: DesiredState, refusals: Sequence[Problem]
) -> dict[str, Verdict]:
    available, ready = _available(plan), _ready(pipeline, observed, plan)
    troubles = [*refusals, *_problems(pipeline, observed, plan)]
    # No room is no failure while only an added replica waits, perhaps for a node to be added too.
    patient = (ready.holds and ready.reason != "Waking") or ready.reason == "TokenLost"
    # A quota does not grow by itself, so it stalls a number of replicas that a person chose.
    passing = [each for each in NO_ROOM if patient and (each != "PodsRefused" or plan.scalers)]
    trouble = next((each for each in troubles if each.reason not in passing), None)
    stalled = Verdict(False, ready.reason)
    if trouble:
        message = trouble.message + _fallback(pipeline, observed, plan, available.holds)
        ready = Verdict(False, trouble.reason, message)
        reconciling = Verdict(False, trouble.reason)
        stalled = Verdict(True, trouble.reason, message)
    elif troubles and not plan.evacuating:
        reconciling = Verdict(True, troubles[0].reason, troubles[0].message)
    else:
        reconciling = _reconciling(pipeline, observed, plan, ready)
    return {"Ready": ready, "Available": available, "Reconciling": reconciling, "Stalled": stalled}


def unanswered(expose: Expose) -> str:
    name = "/".join(filter(None, (expose.gateway.namespace, expose.gateway.name)))
    return f"The Gateway {name} has not answered yet. Check that it exists and has a controller."


def _problems(pipeline: OmniPipeline, observed: Observed, plan: DesiredState) -> Iterator[Problem]:
    spec, (new, *olds) = pipeline.spec, plan.states
    if plan.rejection:
        again = "Revert the change; it is tried again when its pods' settings change."
        yield Problem("RevisionRejected", f"{plan.rejection} {again}")
    yield from problems.of_api_keys(spec, observed)
    yield from problems.of_revision(plan.revision, observed, new.name, plan.templates)
    if plan.cache.job and plan.cache.downloading:
        yield from problems.of_job(spec, observed, plan.cache.job["metadata"]["name"])
    if new.failed and olds:
        again = "It is tried again when the pipeline is idle or the spec changes."
        yield Problem("ThinkerFailed", f"{pipeline.status.of_revision(new.name).failure} {again}")
    for state in plan.states:
        if plan.step.serves(state.name):
            if state is not new:
                yield from problems.of_revision(plan.revision, observed, state.name)
            yield from problems.of_weights(observed, state.name, plan.pins[state.name].digest)
    if other := observed.fleet.gpu_reserved_by:
        what = f"No GPU is free for a thinker: {other} is handing one to its own replacement."
        yield Problem("NoGPUFree", what)
    yield from problems.of_runtime(plan.revision)
    yield from problems.of_load(spec, observed)
    if spec.expose and (route := observed.child("HTTPRoute", pipeline.id.name)) and route.failure:
        yield problems.problem("RouteNotAccepted", "The Gateway refuses the route", route.failure)
    yield from adapters.refused(plan.adapters)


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
    spec, (new, *olds) = pipeline.spec, plan.states
    pods = observed.pods_of(revision=new.name)
    outdated = any(pod.live and pod.template not in plan.templates for pod in pods)
    current = {tier: _current(observed, plan, tier) for tier in TIERS}
    counts = " and ".join(f"{current[tier]} of {plan.size.of(tier)} {tier}s" for tier in TIERS)
    if plan.cache.downloading:
        where, progress = spec.model.cache_claim, weights.progress(observed, new.name)
        what = f"Downloading the weights into {where}: {progress}."
        job = plan.cache.job["metadata"]["name"] if plan.cache.job else ""
        if not any(pod.template == job for pod in observed.job_pods):  # as when a quota refuses it
            what += f" The Job has no pod yet; `kubectl describe job {job}` says why."
        return Verdict(False, "Downloading", what)
    if any(old.tokenless and old.name in plan.step.sizes for old in olds):
        lost = plan.revision.token_secrets[-2]
        what = f"The Secret {lost} was deleted, so all pods are replaced with a new token"
        return Verdict(False, "TokenLost", f"{what}: {counts} are ready.")
    canaries = min(spec.rollout.canary_replicas or 0, plan.size.thinkers)
    tried = current["thinker"] >= canaries and (plan.step.serves(new.name) or not canaries)
    if plan.step.held and tried and not outdated:
        held = f"Revision {new.name} is held at {canaries} of {plan.size.thinkers} thinkers."
        return Verdict(True, "Canary", f"{held} Remove rollout.canaryReplicas to go on.")
    if plan.step.front != new.name or outdated:
        what = f"Rolling out the change: {counts} are ready."
        return Verdict(False, "RollingOut", what + _open_calls(plan))

    # Once it holds, Ready stays so while replicas are added, even from zero.
    before = pipeline.status.condition("Ready")
    was = before.reason if before and before.status == "True" and new.proven else ""
    awaited = plan.size.thinkers and current["preprocessor"] and not current["thinker"]
    if awaited and was in ("ScaledToZero", "Waking"):
        return Verdict(True, "Waking", "A thinker is starting, and requests wait for it.")
    fewest = {t: min(plan.size.of(t), 1) if was else _fewest(pipeline, plan, t) for t in TIERS}
    if any(current[tier] < fewest[tier] for tier in TIERS):
        return Verdict(False, "Starting", f"{counts} are ready.")
    if loading := [each for each in plan.adapters if each.state == "Loading"]:
        what = f"Loading {adapters.named(loading)}. Pods see a new list within about a minute."
        return Verdict(False, "LoadingAdapters", what)
    notes = "".join(f" {tier}.autoscaling overrides {tier}.replicas." for tier in plan.scalers)
    if not plan.size.thinkers:
        return Verdict(True, "ScaledToZero", f"No thinker is running.{notes}")
    return Verdict(True, "Serving", f"Serving {spec.model.source}.{notes}")


def _reconciling(
    pipeline: OmniPipeline, observed: Observed, plan: DesiredState, ready: Verdict
) -> Verdict:
    if plan.evacuating:
        tiers = " and the only ".join(plan.evacuating)
        what = f"The node of the only {tiers} is cordoned. It can be drained once another is ready."
        return Verdict(True, "NodeDraining", what)
    if not ready.holds:
        return Verdict(True, ready.reason, ready.message)
    if ready.reason == "Canary":
        return Verdict(False, ready.reason)
    if len(plan.step.sizes) > 1:
        what = "The previous revision is finishing its requests."
        return Verdict(True, "Draining", what + _open_calls(plan))
    if any(_current(observed, plan, tier) != plan.size.of(tier) for tier in TIERS):
        return Verdict(True, "Scaling", "The number of pods is changing.")
    if plan.revisions.upgrade == revisions.WAITING:
        what = "A new runtime is rolled out here once other pipelines have finished theirs."
        return Verdict(True, "UpgradeWaiting", what)
    route = observed.child("HTTPRoute", pipeline.id.name)
    if (expose := pipeline.spec.expose) and not (route and route.succeeded):
        return Verdict(True, "RoutePending", unanswered(expose))
    return Verdict(False, ready.reason)


def _open_calls(plan: DesiredState) -> str:
    busy = (old.name for old in plan.states[1:] if old.needed_by_calls)
    note = " Revision {} keeps the thinkers that its live calls need, up to rollout.drainTimeout."
    return "".join(map(note.format, busy))


def _current(observed: Observed, plan: DesiredState, tier: Tier) -> int:
    return sum(pod.serves and pod.template in plan.templates for pod in observed.pods_of(tier))


def _fewest(pipeline: OmniPipeline, plan: DesiredState, tier: Tier) -> int:
    policy = pipeline.spec.tier(tier).autoscaling
    return min(plan.size.of(tier), max(1, policy.min_replicas)) if policy else plan.size.of(tier)
