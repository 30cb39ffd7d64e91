"""The operator with many pipelines, on a real control plane with no node.

Deployments get their pods, which stay Pending. Run `python -m benchmarks.operator_scale`.
"""

import argparse
import json
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from omnipipe_operator.api.pipeline import KIND, Manifest
from omnipipe_operator.children import names
from omnipipe_operator.cluster.api import RESOURCES
from testbed.cluster.control_plane import Operator, control_plane, install, total
from testbed.cluster.kube import Kube
from testbed.cluster.resources import resource
from testbed.stack import eventually

CONTROLLERS = ("deployment", "replicaset", "serviceaccount")
LATENCY_SAMPLES = 21


@contextmanager
def idle_operator() -> Iterator[tuple[Kube, Operator]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        control_plane(Path(folder), CONTROLLERS) as kube,
        Operator(install(kube, Path(folder))) as operator,
    ):
        eventually(lambda: kube.get("ServiceAccount", "default"))
        converge(kube, ["warm-up"])
        yield kube, operator


def create(kube: Kube, name: str) -> None:
    kube.http.post(kube.path(KIND), json=resource(name)).raise_for_status()


def watch(kube: Kube, kind: str, selector: str = "") -> Iterator[Manifest]:
    query = {"watch": "true", "labelSelector": selector}
    while True:  # the API server drops a watcher that falls behind
        with kube.http.stream("GET", kube.path(kind), params=query, timeout=600) as events:
            if events.status_code == 429:  # its cache of a new CRD is still being filled
                time.sleep(1)
                continue
            lines = events.raise_for_status().iter_lines()
            yield from (json.loads(line)["object"] for line in lines)


def converge(kube: Kube, pipelines: list[str]) -> float:
    """Seconds from the first apply until every status counts all of its pods."""
    began, waiting = time.monotonic(), set(pipelines)
    with ThreadPoolExecutor(1) as applier:
        applied = applier.map(lambda name: create(kube, name), pipelines)
        for pipeline in watch(kube, KIND):
            tiers = [pipeline.get("status", {}).get(tier) for tier in ("thinker", "preprocessor")]
            if all(tier and tier["replicas"] == tier["desiredReplicas"] for tier in tiers):
                waiting.discard(pipeline["metadata"]["name"])
            if not waiting:
                break
        list(applied)
    return time.monotonic() - began


def seconds_to_children(kube: Kube, name: str) -> float:
    """The two Deployments are the last children to be written."""
    began, seen = time.monotonic(), set()
    create(kube, name)
    for deployment in watch(kube, "Deployment", f"{names.PIPELINE}={name}"):
        seen.add(deployment["metadata"]["name"])
        if len(seen) == 2:
            break
    return time.monotonic() - began


def writes(kube: Kube) -> float:
    """As the API server counts them, on every kind that the operator writes but its Lease."""
    page = kube.http.get("/metrics").text
    return sum(
        total(page, "apiserver_request_total", resource=each.plural, verb=verb)
        for kind, each in RESOURCES.items()
        if kind not in ("Lease", "Node", "Pod")
        for verb in ("POST", "PUT", "PATCH", "APPLY", "DELETE")
    )


def await_quiet(kube: Kube, operator: Operator) -> None:
    """Kubernetes' own controllers go on writing Events and statuses for a while."""
    before = -1.0
    while before != (before := writes(kube)) or operator.metric("omnipipe_operator_queue_depth"):
        time.sleep(5)


def peak_mebibytes(operator: Operator) -> float:
    status = Path(f"/proc/{operator.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def report_convergence(kube: Kube, operator: Operator, count: int) -> tuple[float, float]:
    before = operator.metric("process_cpu_seconds_total")
    seconds = converge(kube, [f"p{number}" for number in range(count)])
    cpu = operator.metric("process_cpu_seconds_total") - before
    print(f"{count} pipelines converge in {seconds:.1f} s, with {cpu:.1f} s of the operator's CPU")
    return seconds, cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipelines", type=int, default=500)
    parser.add_argument("--steady", type=float, default=320, help="seconds; a resync is every 300")
    options = parser.parse_args()

    with idle_operator() as (kube, operator):
        few = report_convergence(kube, operator, options.pipelines // 10)
    with idle_operator() as (kube, operator):
        many = report_convergence(kube, operator, options.pipelines)
        await_quiet(kube, operator)
        latencies = []
        for number in range(LATENCY_SAMPLES):
            latencies.append(seconds_to_children(kube, f"late{number}"))
            time.sleep(0.5)
        await_quiet(kube, operator)
        written, passes = writes(kube), operator.metric("omnipipe_operator_reconciles_total")
        time.sleep(options.steady)
        written = writes(kube) - written
        passes = operator.metric("omnipipe_operator_reconciles_total") - passes
        memory = peak_mebibytes(operator)

    results = [
        ("time for ten times the pipelines, as a ratio", many[0] / few[0], 12),
        ("the operator's CPU for them, as a ratio", many[1] / few[1], 12),
        ("the operator's peak memory, MiB", memory, 200),
        ("median seconds from apply to children", statistics.median(latencies), 1),
        (f"writes in {options.steady:g} steady seconds and {passes:g} passes", written, 0),
    ]
    for what, value, most in results:
        print(f"{what}: {value:.3g} (at most {most}{'; MISSED' * (value > most)})")
    return any(value > most for _, value, most in results)


if __name__ == "__main__":
    raise SystemExit(main())
