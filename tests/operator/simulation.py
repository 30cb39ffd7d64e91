"""A cluster on a virtual clock, driven by the operator's real decisions.

The model `missing` starts in neither tier; `heavy`, and the engine argument `--bad`, start no
thinker. Preprocessors of the image `other` have a fingerprint of their own.
"""

import itertools
from dataclasses import dataclass, replace

from omnipipe.protocol.errors import StartFailure
from omnipipe_operator.api.pipeline import OmniPipeline
from omnipipe_operator.api.status import PipelineStatus
from omnipipe_operator.children import names
from omnipipe_operator.children.revision import Images
from omnipipe_operator.cluster import summaries
from omnipipe_operator.decisions import plan, report
from omnipipe_operator.decisions.observed import ContainerExit, Observed, Pod, Reading
from testbed.cluster.resources import merged, resource

TICK = 2
START = {"thinker": 20, "preprocessor": 4}
DRAIN = {"thinker": 6, "preprocessor": 12}


@dataclass
class Process:
    pod: Pod
    container: dict
    started: float | None = None
    gone_at: float | None = None

    @property
    def failure(self):
        arguments = " ".join(self.container["args"])
        if "missing" in arguments:
            return StartFailure.MODEL_NOT_FOUND
        if self.pod.tier == "thinker" and ("heavy" in arguments or "--bad" in arguments):
            return StartFailure.OUT_OF_MEMORY
        return None


class Simulation:
    def __init__(self, gpus=100, **spec):
        self.gpus = gpus
        self.now = 0
        self.manifest = resource(**spec)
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
        self._serial = itertools.count()

    def change(self, **spec):
        self.manifest["spec"] = merged(self.manifest["spec"], spec)
        self.manifest["metadata"]["generation"] += 1

    def restart_operator(self):
        self.scalers = {}

    def run(self, seconds):
        for _ in range(0, seconds, TICK):
            self.now += TICK
            self._reconcile()
            self._control()
            self._run_pods()
            for watcher in self.watchers:
                watcher(self)
        return self

    def pods(self, tier=None, revision=None):
        return Observed(pods=tuple(each.pod for each in self.processes)).pods_of(tier, revision)

    def endpoints(self):
        selected = self.objects["Service", "omni"]["spec"]["selector"].get(names.REVISION)
        return [pod for pod in self.pods("preprocessor", selected) if pod.serves]

    def capacity(self):
        """Ready thinkers that a request can reach."""
        reached = {pod.revision for pod in self.endpoints()}
        return sum(pod.serves and pod.revision in reached for pod in self.pods("thinker"))

    def reason(self):
        return self.status.condition("Ready").reason

    def _reconcile(self):
        pipeline = replace(OmniPipeline.of(self.manifest), status=self.status)
        observed = Observed(
            now=self.now,
            children=tuple(summaries.child(kind, m) for (kind, _), m in self.objects.items()),
            pods=tuple(self.pods()),
            readings=self._readings(),
        )
        wanted = plan.desired(pipeline, observed, self.scalers, Images())
        before = dict(self.objects)
        for manifest in wanted.apply:
            key = manifest["kind"], manifest["metadata"]["name"]
            born = {"uid": key[1], "creationTimestamp": f"{self.now:09}"}
            known = self.objects.get(key, {"metadata": born})["metadata"]
            self.objects[key] = merged(manifest, {"metadata": {k: known[k] for k in born}})
        for child, replicas in wanted.resize:
            key = child.kind, child.name
            self.objects[key] = merged(self.objects[key], {"spec": {"replicas": replicas}})
        for child in wanted.delete:
            del self.objects[child.kind, child.name]
        status = report.status(pipeline, observed, wanted)
        self.writes += (before != self.objects) + (status != self.status)
        self.events += report.events(self.status, status)
        self.scalers, self.status = wanted.scalers, status

    def _readings(self):
        readings, load, requests = {}, self.load, self.requests
        for each in sorted(self.processes, key=lambda each: each.pod.tier):
            if each.pod.serves:
                fingerprint = each.pod.revision + "other" * (each.container["image"] == "other")
                readings[each.pod.name] = Reading(fingerprint, "", load, requests)
                load, requests = {}, 0  # one preprocessor carries it all
        return readings

    def _control(self):
        """What the Deployment controller does, in outline."""
        for (kind, _), manifest in self.objects.items():
            if kind == "Deployment":
                self._roll(manifest["spec"])

    def _roll(self, spec):
        labels, wanted = spec["template"]["metadata"]["labels"], spec["replicas"]
        tier, revision, template = (labels[k] for k in (names.TIER, names.REVISION, names.TEMPLATE))
        surge, unavailable = (
            {"25%": -(-wanted // 4), "100%": wanted}.get(value, value)
            for value in spec["strategy"]["rollingUpdate"].values()
        )
        pods = [pod for pod in reversed(self.pods(tier, revision)) if pod.live]
        pods.sort(key=lambda pod: pod.ready)
        new = [pod for pod in pods if pod.template == template]
        old = [pod for pod in pods if pod.template != template]
        excess = new[: max(0, len(new) - wanted)]
        spare = len(old) + sum(pod.ready for pod in new) - max(0, wanted - unavailable)
        for process in self.processes:
            if process.pod in excess + old[: max(0, spare)]:
                self.stop(process)
        for _ in range(min(wanted - len(new), wanted + surge - len(pods))):
            pod = Pod(f"{tier}-{next(self._serial)}", tier, revision, template, container=tier)
            self.processes.append(Process(pod, spec["template"]["spec"]["containers"][0]))

    def stop(self, process):
        process.gone_at = self.now + DRAIN[process.pod.tier] * process.pod.ready
        process.pod = replace(process.pod, stop_by=self.now + 600)

    def _run_pods(self):
        self.processes = [p for p in self.processes if p.gone_at is None or p.gone_at > self.now]
        for each in self.processes:
            if each.started is None:
                self._schedule(each)
            elif each.pod.live and self.now - each.started >= START[each.pod.tier]:
                failed = each.failure and ContainerExit(each.failure, "Error", "it cannot")
                each.pod = replace(each.pod, ready=not failed, running=not failed, exit=failed)

    def _schedule(self, process):
        used = sum(p.pod.tier == "thinker" and p.started is not None for p in self.processes)
        if process.pod.tier == "thinker" and used >= self.gpus:
            text = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
            process.pod = replace(process.pod, unschedulable=text)
        else:
            process.started, process.pod = self.now, replace(process.pod, unschedulable="")
