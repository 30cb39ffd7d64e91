"""The chart's monitors, rules and dashboards over real tiers, a real operator and Prometheus.

There is no node. The test plays the kubelet: it starts each tier on a loopback address of its own,
and gives that address to a Pod made from the operator's template.
"""

import copy
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime

import httpx
import pytest

from omnipipe.protocol import ports
from omnipipe_operator.children import jobs, names
from testbed import needs
from testbed.cluster.control_plane import RELEASE, Operator, control_plane, install, total
from testbed.cluster.resources import resource
from testbed.stack import Tier, eventually, free_port
from tests.checkpoint.hub import hub_server
from tests.monitoring.chart import alerts, dashboards, rendered
from tests.monitoring.prometheus import lint, prometheus, scrape_job
from tests.monitoring.traffic import ANSWERED, open_call, send_traffic

pytestmark = pytest.mark.slow

NAMESPACE, PIPELINE = "default", "omni"
# Every tier has a maximum to draw, and none a reason to move.
AUTOSCALED = {"autoscaling": {"minReplicas": 1, "maxReplicas": 1}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("monitoring")


@pytest.fixture(scope="module")
def plane(folder):
    with control_plane(folder) as kube:
        yield kube


@pytest.fixture(scope="module")
def tiers(tiny_omni, folder):
    subnet = f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}"
    metrics = f"--metrics-port={ports.METRICS}"
    with ExitStack() as stack:
        thinker = Tier("thinker", tiny_omni, metrics, "--gpus=0", "--speech", host=f"{subnet}.1")
        stack.callback(thinker.stop)
        (keys := folder / "keys").mkdir()
        (keys / "team-a").write_text("unused")  # the key that Tier's client sends
        flags = (metrics, f"--thinkers={thinker.address}", f"--api-keys={keys}")
        preprocessor = Tier("preprocessor", tiny_omni, *flags, host=f"{subnet}.2")
        stack.callback(preprocessor.stop)
        yield {"preprocessor": preprocessor, "thinker": thinker}


@pytest.fixture(scope="module")
def download(tiny_omni, folder):
    """The URL of the metrics of an `omnipipe download` that is half-way through."""
    with hub_server() as hub:
        hub.publish("acme/one", tiny_omni)
        hub.stall, port = next(tiny_omni.glob("*.safetensors")).name, free_port()
        flags = (f"--model-cache={folder / 'cache'}", f"--metrics-port={port}")
        command = [sys.executable, "-m", "omnipipe", "download", "acme/one", *flags]
        with subprocess.Popen(command, env=os.environ | hub.env) as process:
            try:
                assert hub.stalled.wait(120)
                yield f"http://127.0.0.1:{port}/metrics"
            finally:
                process.kill()


@pytest.fixture(scope="module")
def pods(tiers, download, plane, folder):
    """Each running Pod, with the URL of its metrics."""
    with Operator(install(plane, folder)) as operator:
        plane.kubectl("create", "serviceaccount", "default")
        plane.apply(resource(PIPELINE, preprocessor=AUTOSCALED, thinker=AUTOSCALED | {"gpus": 0}))
        found = [_run_as_pod(plane, name, tier) for name, tier in tiers.items()]
        plane.kubectl("wait", "--for=condition=Ready", f"omnipipeline/{PIPELINE}", "--timeout=3m")
        job = copy.deepcopy(found[-1][0])
        labels = names.labels(PIPELINE, jobs.DOWNLOAD, job["metadata"]["labels"][names.REVISION])
        job["metadata"] |= {"name": "weights", "labels": labels}
        (deployment,) = plane.within(RELEASE).list("Deployment")
        pod = deployment["spec"]["template"]
        pod["metadata"] |= {"name": "operator", "namespace": RELEASE}
        yield [*found, (job, download), (pod, f"http://127.0.0.1:{operator.port}/metrics")]


def _run_as_pod(plane, name, tier):
    url = f"http://{tier.host}:{ports.METRICS}"

    def ready():
        assert tier.process.poll() is None, tier.log()
        try:
            return httpx.get(f"{url}/readyz", trust_env=False, timeout=60).is_success
        except httpx.TransportError:
            return False

    eventually(ready, 480, f"the {name}")
    (deployment,) = eventually(lambda: plane.list("Deployment", f"omnipipe.dev/tier={name}"))
    pod = deployment["spec"]["template"]
    pod["metadata"]["name"] = name
    plane.http.post(plane.path("Pod"), json=pod).raise_for_status()
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    container = {"name": name, "ready": True, "state": {"running": {"startedAt": now}}}
    status = {"phase": "Running", "podIP": tier.host, "containerStatuses": [container]}
    status["conditions"] = [
        {"type": kind, "status": "True", "lastTransitionTime": now}
        for kind in ("PodScheduled", "Ready")
    ]
    return plane.patch("Pod", f"{name}/status", {"status": status}), f"{url}/metrics"


@pytest.fixture(scope="module")
def server(tiers, pods, folder):
    """A Prometheus that scraped everything before the traffic, and again after it."""
    scrapes = [scrape_job(monitor, pods) for monitor in rendered("PodMonitor")]

    def reconciles():
        page = httpx.get(pods[-1][1], trust_env=False, timeout=60).text
        return total(page, "omnipipe_operator_reconciles_total")

    with prometheus(folder, scrapes, alerts()) as running:
        before = reconciles()
        send_traffic(tiers["preprocessor"].client)
        with open_call(tiers["preprocessor"].url, "unused"):
            eventually(lambda: reconciles() > before)
            running.await_scrapes()
            yield running


@pytest.fixture(scope="module")
def panel(server):
    """What a panel's queries give now, by the dashboard's uid and the panel's title."""
    panels = {(d["uid"], p["title"]): p for d in dashboards() for p in reversed(d["panels"])}

    def values(uid, title):
        targets = panels[f"omnipipe-{uid}", title]["targets"]
        return [server.of_target(target, NAMESPACE, PIPELINE) for target in targets]

    return values


def test_the_monitors_find_every_pod_once(server):
    found = {
        (t["labels"]["job"], t["labels"]["pod"]) for t in server.api("targets")["activeTargets"]
    }
    assert found == {
        ("omnipipe", "preprocessor"),
        ("omnipipe", "thinker"),
        ("omnipipe", "weights"),
        ("omnipipe-operator", "operator"),
    }
    assert len(server.instant("up")) == 4


def test_no_panel_is_empty_or_fails(server):
    assert server.empty_panels(dashboards(), NAMESPACE, PIPELINE) == []


def test_the_panels_of_an_absent_pipeline_count_as_empty(server):
    (board,) = [one for one in dashboards() if one["uid"] == "omnipipe-pipeline"]
    empty = {title for title, _ in server.empty_panels([board], NAMESPACE, "absent")}
    assert empty == {"pipeline"} | {p["title"] for p in board["panels"] if p["type"] != "row"}


def test_the_panels_tell_what_happened(server, panel):
    assert panel("pipeline", "Ready") == panel("fleet", "Thinkers") == [[1]]
    assert panel("pipeline", "Failed") == panel("fleet", "Not ready") == [[0]]
    assert panel("pipeline", "What the pods serve") == [[1, 1]]
    assert panel("pipeline", "Thinkers: load against replicas")[1:] == [[1], [1], [1]]
    assert all(0 < share < 1 for (share,) in panel("pipeline", "Hits"))
    assert all(rate > 0 for rate in panel("pipeline", "Tokens, each second")[0])
    assert server.instant('omnipipe_requests_total{outcome="ok"}') == [ANSWERED]


def test_the_panels_show_the_start_the_download_and_who_asked(server, panel):
    (phases,) = panel("pipeline", "A thinker's start")
    assert len(phases) == 6
    assert min(phases) > 0
    ((done, total),) = map(sorted, panel("pipeline", "Download of the weights"))
    assert 0 < done < total
    assert panel("pipeline", "Valid keys") == [[1]]
    assert server.instant('omnipipe_key_requests_total{key="team-a", outcome="ok"}') == [ANSWERED]
    assert panel("pipeline", "Server errors, by revision") == [[0]]


def test_the_panels_show_the_call(panel):
    assert panel("pipeline", "Open calls") == [[1]]
    assert sum(rate > 0 for rate in panel("pipeline", "Responses by status")[0]) == 1
    assert all(seconds > 0 for (seconds,) in panel("pipeline", "Time to a response"))


def test_the_stages_add_up_to_the_time_to_first_token(server, panel):
    (stages,) = panel("pipeline", "Where the time to first token goes")
    name = "omnipipe_time_to_first_token_seconds"
    (mean,) = server.instant(f"{name}_sum / {name}_count")
    assert sum(stages) == pytest.approx(mean, rel=0.1)


def test_every_rule_evaluates_and_none_finds_fault_with_a_healthy_pipeline(server):
    (group,) = server.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    # These depend on the speed of the machine.
    timed = {"OmnipipeSlowFirstToken", "OmnipipeTierSaturated", "OmnipipeLoadUnreadable"}
    assert {rule["name"] for rule in group["rules"] if rule.get("alerts")} <= timed


@pytest.mark.usefixtures("server")
def test_promtool_finds_no_fault_in_any_page(pods):
    for _, url in pods:
        assert lint(httpx.get(url, trust_env=False, timeout=60).text) is None, url


def test_prometheus_operators_crds_accept_the_monitors_and_rules(plane):
    crds = needs.shared("third-party-crds")
    for plural in ("podmonitors", "prometheusrules"):
        file = crds / f"monitoring.coreos.com_{plural}.yaml"
        plane.kubectl("apply", "--server-side", "-f", file)
        plane.kubectl("wait", "--for=condition=Established", "-f", file, "--timeout=3m")
    values = {"watchNamespaces": ["a"], "monitoring": {"rules": {"alertLabels": {"team": "ml"}}}}
    for kind in ("PodMonitor", "PrometheusRule"):
        for given in ({}, values):
            for manifest in rendered(kind, given, namespace=NAMESPACE):
                assert _dry_run(plane, manifest).status_code == 201, manifest
        manifest["spec"]["misspelt"] = True
        assert "misspelt" in _dry_run(plane, manifest).json()["message"]


def _dry_run(plane, manifest):
    path = f"/apis/{manifest['apiVersion']}/namespaces/{NAMESPACE}/{manifest['kind'].lower()}s"
    return plane.http.post(
        path, params={"dryRun": "All", "fieldValidation": "Strict"}, json=manifest
    )
