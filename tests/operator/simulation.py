"""A cluster on a virtual clock, driven by the operator's real decisions.

Preprocessors of the image `other` have a fingerprint of their own. Half of the requests to the
model `flaky` fail. `Process` has the other ways in which pods go wrong.
"""

import functools
import itertools
import json
from dataclasses import dataclass, field, replace

from omnipipe.protocol import adapters
from omnipipe.protocol.errors import StartFailure
from omnipipe_operator.api.pipeline import TIERS, OmniPipeline
from omnipipe_operator.api.status import PipelineStatus
from omnipipe_operator.children import names
from omnipipe_operator.children.revision import Images
from omnipipe_operator.cluster import summaries
from omnipipe_operator.decisions import canary, plan, report, weights
from omnipipe_operator.decisions.fleet import FleetLedger
from omnipipe_operator.decisions.observed import (
    ContainerExit,
    Observed,
    Pod,
    Reading,
)
from testbed.cluster.resources import merged, resource
from tests.operator.process import COMMIT, Process

TICK = 2
START = {"thinker": 20, "preprocessor": 4, "weights": 60, "prune": 4}
DRAIN = {"thinker": 6, "preprocessor": 12, "weights": 0, "prune": 0}
MOUNT_REFRESH = 10


@functools.cache
def _pipeline(manifest):
    return OmniPipeline.of(json.loads(manifest))


@dataclass
class Cluster:
    """What several pipelines share. Pods that have waited longest are scheduled first."""

    gpus: int = 100
    images: Images = field(default_factory=Images)
    fleet: FleetLedger = field(default_factory=lambda: FleetLedger(3, set()))
    node: str = "first"
    """Where new pods go."""
    now: int = 0
    worlds: list = field(default_factory=list)

    def run(self, seconds):
        for _ in range(0, seconds, TICK):
            self.now += TICK
            for phase in (Simulation._reconcile, Simulation._control, Simulation._run_pods):
                for world in self.worlds:
                    phase(world)
            self._schedule()
            for world in self.worlds:
                for watcher in world.watchers:
                    watcher(world)

    def _schedule(self):
        processes = [each for world in self.worlds for each in world.processes]
        for each in sorted(processes, key=lambda each: each.pod.created):
            if each.started is not None or each.pod.gated:
                continue
            used = sum(p.pod.tier == "thinker" and p.started is not None for p in processes)
            if each.pod.tier == "thinker" and used >= self.gpus:
                text = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
                each.pod = replace(each.pod, unschedulable=text)
            else:
                each.started = self.now
                each.pod = replace(each.pod, unschedulable="", node=self.node)


class Simulation:
    def __init__(self, gpus=100, cluster=None, name="omni", **spec):
        self.cluster, self.name = cluster or Cluster(gpus), name
        self.cluster.worlds.append(self)
        self.manifest = resource(name, **spec)
        self.manifest["metadata"] |= {"namespace": "ns", "uid": "uid", "generation": 1}
        self.status = PipelineStatus()
        self.objects = {}
        self.processes = []
        self.scalers = {}
        self.load = {"thinker": 0, "preprocessor": 0}
        self.requests = 0
        self.events = []
        self.writes = 0
        self.watchers = []
        self.secrets = {}
        self.files = "1" * 16
        """The digest of the files at an s3:// or pvc:// source."""
        self.api_keys = None
        self.unusable_claims = {}
        self.traffic = 0
        """Requests to each preprocessor in a tick."""
        self.tally = canary.Tally()
        self._serial = itertools.count()

    @property
    def now(self):
        return self.cluster.now

    def change(self, **spec):
        self.manifest["spec"] = merged(self.manifest["spec"], spec)
        self.manifest["metadata"]["generation"] += 1

    def restart_operator(self):
        self.scalers, self.tally = {}, canary.Tally()

    def run(self, seconds):
        self.cluster.run(seconds)
        return self

    def pods(self, tier=None, revision=None):
        pods = (each.pod for each in self.processes if tier or each.pod.tier in TIERS)
        return Observed(pods=tuple(pods)).pods_of(tier, revision)

    def of_kind(self, kind):
        return [manifest for (its, _), manifest in self.objects.items() if its == kind]

    def adapter_list(self, revision):
        listed = self.objects["ConfigMap", names.child(self.name, "adapters", revision)]
        return adapters.decode(listed["data"]["adapters.json"].encode())

    def pipeline(self):
        return replace(_pipeline(json.dumps(self.manifest)), status=self.status)

    def endpoints(self):
        selected = self.objects["Service", self.name]["spec"]["selector"].get(names.REVISION)
        return [pod for pod in self.pods("preprocessor", selected) if pod.serves]

    def capacity(self):
        """Ready thinkers that a request can reach."""
        reached = {pod.revision for pod in self.endpoints()}
        return sum(pod.serves and pod.revision in reached for pod in self.pods("thinker"))

    def reason(self):
        return self.status.condition("Ready").reason

    def _reconcile(self):
        pipeline, fleet = self.pipeline(), self.cluster.fleet
        others = (world.pipeline() for world in self.cluster.worlds if world is not self)
        claim = pipeline.spec.model.cache_claim
        cached = weights.snapshots(others, claim) if claim else frozenset()
        observed = Observed(
            now=self.now,
            children=tuple(summaries.child(kind, m) for (kind, _), m in self.objects.items()),
            pods=tuple(self.pods()),
            job_pods=(*self.pods("weights"), *self.pods("prune")),
            readings=self._readings(),
            unusable_claims=self.unusable_claims,
            fleet=replace(fleet.view(self.name, self.pods(), self.now), cached=cached),
        )
        self.tally = canary.tally(self.tally, pipeline, observed)
        observed = replace(observed, outcomes=self.tally.outcomes)
        wanted = plan.desired(pipeline, observed, self.scalers, self.cluster.images)
        fleet.note_handover(self.name, wanted.frees_gpu, self.now)
        if wanted.create_token:
            self.secrets.setdefault(wanted.revision.token_secret, next(self._serial))
        before = dict(self.objects)
        for manifest in wanted.apply:
            key = manifest["kind"], manifest["metadata"]["name"]
            born = {"uid": key[1], "creationTimestamp": f"{self.now:09}"}
            known = self.objects.get(key, {"metadata": born})["metadata"]
            meta = manifest["metadata"] | {k: known[k] for k in born}
            self.objects[key] = self.objects.get(key, {}) | manifest | {"metadata": meta}
        for child, replicas in wanted.resize:
            key = child.kind, child.name
            self.objects[key] = merged(self.objects[key], {"spec": {"replicas": replicas}})
        for child in wanted.delete:
            del self.objects[child.kind, child.name]
        status = report.status(pipeline, observed, wanted)
        fleet.note_upgrade(self.name, status.upgrade)
        self.writes += (before != self.objects) + (status != self.status)
        self.events += report.events(self.status, status)
        self.scalers, self.status = wanted.scalers, status

    def _readings(self):
        readings, load, requests = {}, self.load, self.requests
        for each in sorted(self.processes, key=lambda each: each.pod.tier):
            if each.pod.tier == "weights" and each.started is not None:
                done = (self.now - each.started) / START["weights"]
                readings[each.pod.name] = Reading(downloaded=(done * 2**30, 2**30))
            elif each.pod.serves or each.calls:
                fingerprint = each.pod.revision + "other" * (each.container["image"] == "other")
                readings[each.pod.name] = Reading(
                    fingerprint,
                    load={**load, "thinker": load.get("thinker", 0) + each.call_load},
                    requests=requests,
                    calls=each.calls,
                    adapters=tuple(each.reports()),
                    digest=each.digest,
                    answered=each.answered,
                    failed=each.failed,
                    api_keys=self.api_keys,
                )
                load, requests = {}, 0  # one preprocessor carries it all
        return readings

    def _control(self):
        """In outline: the controllers of Deployments and Jobs, and the garbage collector."""
        for manifest in self.of_kind("Deployment"):
            self._roll(manifest["spec"])
        for job in self.of_kind("Job"):
            own = [p.pod for p in self.processes if p.pod.template == job["metadata"]["name"]]
            if not own:
                self._create(job["spec"]["template"])
            elif own[0].ended:
                job["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}
        for each in self.processes:
            pod = each.pod
            deployment = "Deployment", names.child(self.name, pod.tier, pod.revision)
            owned = deployment in self.objects or ("Job", pod.template) in self.objects
            if not owned and each.gone_at is None:
                self.stop(each)

    def _create(self, template):
        labels, spec = template["metadata"]["labels"], template["spec"]
        tier, revision, label = (labels[k] for k in (names.TIER, names.REVISION, names.TEMPLATE))
        meta = {"name": "", "creationTimestamp": "1970-01-01T00:00:00Z"}
        blank = summaries.pod({"metadata": meta, "spec": spec})
        pod = Pod(f"{tier}-{next(self._serial)}", tier, revision, label, container=tier)
        pod = replace(pod, token=blank.token, gated=blank.gated, created=self.now)
        self.processes.append(Process(pod, spec["containers"][0]))

    def _roll(self, spec):
        labels, wanted = spec["template"]["metadata"]["labels"], spec["replicas"]
        tier, revision, template = (labels[k] for k in (names.TIER, names.REVISION, names.TEMPLATE))
        surge, unavailable = (
            {"25%": -(-wanted // 4), "100%": wanted}.get(value, value)
            for value in spec["strategy"]["rollingUpdate"].values()
        )
        pods = [pod for pod in reversed(self.pods(tier, revision)) if pod.live]
        pods.sort(key=lambda pod: (pod.ready, pod.placed))
        gated = "schedulingGates" in spec["template"]["spec"]
        new = [pod for pod in pods if (pod.template, pod.gated) == (template, gated)]
        old = [pod for pod in pods if pod not in new]
        excess = new[: max(0, len(new) - wanted)]
        spare = len(old) + sum(pod.ready for pod in new) - max(0, wanted - unavailable)
        for process in self.processes:
            if process.pod in excess + old[: max(0, spare)]:
                self.stop(process)
        for _ in range(min(wanted - len(new), wanted + surge - len(pods))):
            self._create(spec["template"])

    def stop(self, process):
        process.gone_at = self.now + DRAIN[process.pod.tier] * process.pod.ready
        grace = self.pipeline().spec.rollout.drain_timeout
        process.pod = replace(process.pod, stop_by=self.now + grace)

    def _run_pods(self):
        self.processes = [each for each in self.processes if not each.has_exited(self.now)]
        for each in self.processes:
            if each.started is None or not each.pod.live:
                continue
            if each.token is None and each.pod.token:
                each.token = self.secrets.get(each.pod.token)
                absent = f'secret "{each.pod.token}" not found' * (each.token is None)
                each.pod = replace(each.pod, waiting_message=absent)
                if absent:
                    continue
            if not each.pod.ready and self.now - each.started >= START[each.pod.tier]:
                self._finish_start(each)
            elif each.pod.ready and self.now % MOUNT_REFRESH:
                continue
            if "--adapters-file" in str(each.container["args"]):
                each.entries = self.adapter_list(each.pod.revision)
        for each in self.processes:
            if self.traffic and each.pod in self.endpoints():
                failed = self.traffic // 2 * ("flaky" in each.container["args"][-1])
                each.answered += self.traffic - failed
                each.failed += failed

    def _finish_start(self, process):
        pod, failure = process.pod, process.failure
        if "OMNIPIPE_MODEL_DIGEST" in str(process.container["env"]):
            pins = self.objects.get(("ConfigMap", names.child(self.name, "commit", pod.revision)))
            process.digest = self.files
            if pins and pins["data"].get("digest", self.files) != self.files:
                failure = StartFailure.MODEL_CHANGED
        failed = failure and ContainerExit(failure, "Error", "it cannot")
        if failed or pod.tier in TIERS:
            pod = replace(pod, ready_since=0 if failed else self.now)
            process.pod = replace(pod, ready=not failed, running=not failed, exit=failed)
        else:
            done = ContainerExit(0, "Completed", json.dumps({"commit": COMMIT}), START[pod.tier])
            process.pod = replace(pod, ended=True, exit=done)
