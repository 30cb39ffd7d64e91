"""One set of weights for each revision: pinning them, downloading them first, and cleaning up."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from omnipipe.protocol.adapters import AdapterEntry
from omnipipe.protocol.units import format_bytes
from omnipipe_operator.api.pipeline import Manifest, OmniPipeline
from omnipipe_operator.api.status import RevisionStatus
from omnipipe_operator.children import jobs, names, pods, runtime
from omnipipe_operator.children.revision import Revision
from omnipipe_operator.decisions import adapters
from omnipipe_operator.decisions.observed import Observed, Pod

_REMOTE = ("hf://", "s3://")


@dataclass(frozen=True)
class Pin:
    commit: str = ""
    """Of a Hugging Face source."""
    digest: str = ""
    """Of a bucket's or a folder's files."""

    def entries(self) -> dict[str, str]:
        found = {pods.COMMIT_KEY: self.commit, pods.DIGEST_KEY: self.digest}
        return {key: value for key, value in found.items() if value}


@dataclass(frozen=True)
class CacheState:
    """The new revision's work on the cache claim."""

    job: Manifest | None = None
    """The Job that must run now, if any."""
    downloading: bool = False
    pruned: str = ""


def pin(pipeline: OmniPipeline, observed: Observed, name: str, *, new: bool) -> Pin:
    """The first that is known of the revision, which then never changes."""
    status, model = pipeline.status, pipeline.spec.model
    # A new runtime or context length must not bring new weights with it.
    same = (
        r for r in status.revisions if (r.source, r.version) == (model.source, model.version or "")
    )
    known = [
        status.of_revision(name),
        observed.child("ConfigMap", names.child(pipeline.id.name, "commit", name)),
        *(same if new else ()),
        *(_reported(pod) for pod in observed.job_pods if pod.revision == name),
        *observed.readings_of(name),
    ]
    return Pin(
        next((each.commit for each in known if each and each.commit), ""),
        next((each.digest for each in known if each and each.digest), ""),
    )


def cache_state(
    pipeline: OmniPipeline,
    observed: Observed,
    revision: Revision,
    pinned: Pin,
    listed: Sequence[AdapterEntry],
) -> CacheState:
    status, claim = pipeline.status, revision.spec.model.cache_claim
    if not (revision.has_jobs and observed.fleet.may_run_jobs):
        return CacheState()
    if status.of_revision(revision.name).weights_in != claim:
        job = jobs.download(revision)
        if not _succeeded(job, observed):
            return CacheState(job, downloading=True, pruned=status.pruned)
    adapted = {_snapshot(e.source, Pin(e.commit)) for e in listed if e.source.startswith(_REMOTE)}
    goal = f"{revision.name}/{claim}" + (f"/{names.digest(sorted(adapted))}" if adapted else "")
    found = {child.revision for child in observed.children} | {p.revision for p in observed.pods}
    # It runs beside a thinker, so that the two never want a ReadWriteOnce claim on two nodes.
    idle = status.thinker is not None and not status.thinker.desired_replicas
    settled = idle or any(pod.serves for pod in observed.pods_of("thinker"))
    settled = settled and adapters.are_settled(listed, observed, revision.name)
    if status.pruned == goal:
        return CacheState(pruned=goal)
    # The last clean-up is forgotten, so that a change which is undone is cleaned up after too.
    if found - {"", revision.name} or not settled:
        return CacheState()
    own = _snapshot(revision.spec.model.source, pinned)
    job = jobs.prune(revision, {own, *adapted, *observed.fleet.cached})
    return CacheState(pruned=goal) if _succeeded(job, observed) else CacheState(job)


def snapshots(pipelines: Iterable[OmniPipeline], claim: str) -> frozenset[str]:
    """What these pipelines use in `claim`. A source that is not pinned yet keeps all it has."""
    found = set()
    for pipeline in pipelines:
        model, status = pipeline.spec.model, pipeline.status
        if model.cache_claim == claim and status.observed_generation != pipeline.id.generation:
            found.add(_snapshot(model.source, Pin()))
        sources = [each.source for each in model.adapters or ()] * (model.cache_claim == claim)
        for each in status.revisions:
            recorded: Manifest = each.record.spec["model"] if each.record else {"cacheClaim": claim}
            if recorded.get("cacheClaim") == claim and each.source.startswith(_REMOTE):
                found.add(_snapshot(each.source, each))
                sources += [adapter["source"] for adapter in recorded.get("adapters", ())]
        found |= {_snapshot(source, Pin()) for source in sources if source.startswith(_REMOTE)}
    return frozenset(found)


def progress(observed: Observed, revision: str) -> str:
    running = (pod for pod in observed.job_pods if pod.revision == revision and pod.live)
    for reading in filter(None, (observed.readings.get(pod.name) for pod in running)):
        done, total = reading.downloaded or (0, 0)
        if total:
            return f"{int(100 * done / total)}% of {format_bytes(int(total))}"
    return "starting"


def _snapshot(source: str, pinned: Pin | RevisionStatus) -> str:
    name, state = runtime.unpinned_source(source), pinned.commit or pinned.digest
    return f"{name}@{state}" if state else name


def _succeeded(job: Manifest, observed: Observed) -> bool:
    """Not before its pod is seen to end, since that says which weights were downloaded."""
    name = job["metadata"]["name"]
    own = [pod for pod in observed.job_pods if pod.template == name]
    if any(pod.outlived for pod in own):  # such a Job never completes
        return True
    if any("ReadWriteOncePod" in pod.unschedulable for pod in own):
        return True  # it can never run beside a thinker, so the thinker downloads for itself
    seen = not own or any(pod.ended and pod.exit and pod.exit.code == 0 for pod in own)
    return bool(seen and (child := observed.child("Job", name)) and child.succeeded)


def _reported(pod: Pod) -> Pin | None:
    if pod.tier != jobs.DOWNLOAD or not pod.exit or pod.exit.code:
        return None
    try:
        said = json.loads(pod.exit.message)
    except ValueError:
        return None
    return Pin(said.get("commit") or "", said.get("digest") or "")
