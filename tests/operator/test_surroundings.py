"""Routes, Jobs, quotas, nodes and Helm's ownership, against a real API server."""

import pytest

from testbed import needs
from testbed.cluster.control_plane import RELEASE, Operator
from testbed.cluster.kube import CHART
from testbed.cluster.resources import resource
from testbed.stack import eventually
from tests.operator.test_reconciling import started, thinkers, warning_events

GATEWAY_API = "gateway.networking.k8s.io"
EXPOSE = {"gateway": {"name": "public"}, "hostnames": ["a.example"], "pathPrefix": "/omni/"}


@pytest.fixture(scope="module", autouse=True)
def operator(operator_kubeconfig):
    with Operator(operator_kubeconfig) as running:
        yield running
        running.process.terminate()
        assert running.process.wait(60) == 0
        assert "Traceback" not in running.log.read_text()


def status(space):
    return space.get("OmniPipeline", "omni")["status"]


def answer_route(space, accepted, reason):
    """As a Gateway's controller does."""
    condition = {"type": "Accepted", "status": accepted, "reason": reason, "message": "so it is"}
    parent = {
        "parentRef": {"name": "public"},
        "controllerName": "example.test/gateway",
        "conditions": [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
    }
    space.patch("HTTPRoute", "omni/status", {"status": {"parents": [parent]}})


def test_a_route_waits_for_its_crds_is_reported_on_and_goes_with_its_field(space):
    definitions = needs.shared("third-party-crds") / "gateway-api"
    space.apply(resource(expose=EXPOSE | {"modelHeader": True}))
    space.reported("omni", "GatewayAPIMissing")
    files = [f"-f{definitions}/{GATEWAY_API}_{kind}.yaml" for kind in ("gateways", "httproutes")]
    space.kubectl("apply", "--server-side", *files)
    space.kubectl("wait", "--for=condition=Established", *files)
    listeners = [{"name": "web", "protocol": "HTTP", "port": 8080}]
    gateway = {"apiVersion": f"{GATEWAY_API}/v1", "kind": "Gateway", "metadata": {"name": "public"}}
    space.apply(gateway | {"spec": {"gatewayClassName": "any", "listeners": listeners}})

    rule = eventually(lambda: space.get("HTTPRoute", "omni"))["spec"]["rules"][0]
    assert rule["matches"][0]["path"]["value"] == "/omni/v1"
    assert rule["matches"][0]["headers"][0]["value"] == "acme/one"
    assert rule["filters"][0]["urlRewrite"]["path"]["replacePrefixMatch"] == "/v1"
    answer_route(space, "False", "NotAllowedByListeners")
    assert "NotAllowedByListeners: so it is" in space.reported("omni", "RouteNotAccepted")
    answer_route(space, "True", "Accepted")
    accepted = {"url": "http://a.example:8080/omni/v1", "accepted": True, "message": ""}
    eventually(lambda: status(space)["route"] == accepted)

    def is_routed(text):
        return text in str(space.get("HTTPRoute", "omni")["spec"]["rules"])

    # The Gateway API's CRD has rules of its own for matches and rewrites.
    adapters = [{"name": f"tuned-{n}", "source": f"hf://acme/tuned-{n}"} for n in range(4)]
    space.apply(resource(expose=EXPOSE | {"modelHeader": True}, model={"adapters": adapters}))
    eventually(lambda: is_routed("tuned-3"))
    space.apply(resource(expose=EXPOSE, playground=True))
    eventually(lambda: is_routed("/omni/playground"))
    started(space)
    eventually(lambda: not space.get("HTTPRoute", "omni") and "route" not in status(space))


def test_the_new_fields_reach_children_that_the_api_server_accepts(space):
    claims = [{"name": "gpu", "resourceClaimTemplateName": "one", "request": "a"}]
    resources = {"claims": claims, "requests": {"cpu": 0.5}}
    started(
        space,
        thinker={"resources": resources},
        service={"type": "NodePort", "annotations": {"a": "b"}},
    )
    pod = thinkers(space)["spec"]["template"]["spec"]
    found = pod["containers"][0]["resources"]
    assert pod["resourceClaims"] == [{"name": "gpu", "resourceClaimTemplateName": "one"}]
    assert (found["claims"], found.get("limits")) == ([{"name": "gpu", "request": "a"}], None)
    assert found["requests"]["cpu"] == "500m"
    service = space.get("Service", "omni")
    assert (service["spec"]["type"], service["metadata"]["annotations"]) == ("NodePort", {"a": "b"})
    started(space)
    assert space.get("Service", "omni")["spec"]["type"] == "ClusterIP"


def test_a_restricted_job_downloads_first_and_is_replaced_when_its_pod_must_change(space):
    space.apply(resource(model={"cacheClaim": "cache"}))
    space.reported("omni", "Downloading")
    (job,) = space.list("Job")
    assert thinkers(space)["spec"]["replicas"] == 0
    template = job["spec"]["template"] | {"metadata": {}}
    copy = {"metadata": {"name": "copy"}, "spec": {"template": template}}
    response = space.http.post(space.path("Job") + "?dryRun=All", json=copy)
    assert (response.status_code, response.headers.get("Warning")) == (201, None)

    space.apply(resource(model={"cacheClaim": "cache", "secretRef": {"name": "token"}}))
    space.reported("omni", "Downloading")
    (second,) = space.list("Job")
    assert second["metadata"]["name"] != job["metadata"]["name"]


def test_a_cordon_brings_a_second_thinker_for_the_only_one(space):
    started(space)
    assert space.get("PodDisruptionBudget", "omni-thinker")["spec"]["minAvailable"] == 1
    node, template = space.namespace, thinkers(space)["spec"]["template"]
    space.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})
    space.kubectl("create", "serviceaccount", "default")
    pod = {
        "metadata": template["metadata"] | {"name": "t"},
        "spec": template["spec"] | {"nodeName": node},
    }
    space.http.post(space.path("Pod"), json=pod).raise_for_status()
    space.patch(
        "Pod", "t/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    )
    for command, replicas in (("cordon", 2), ("uncordon", 1)):
        space.kubectl(command, node)
        eventually(lambda: thinkers(space)["spec"]["replicas"] == replicas)  # noqa: B023


QUOTA = {"kind": "ResourceQuota", "spec": {"hard": {"limits.cpu": 99, "limits.memory": "1Ti"}}}


def limit_range(**bounds):
    return {"kind": "LimitRange", "spec": {"limits": [{"type": "Container", **bounds}]}}


@pytest.mark.parametrize(
    ("rule", "field"),
    [
        (QUOTA, None),
        (limit_range(default={"cpu": "250m", "memory": "512Mi"}), None),
        (limit_range(max={"memory": "10Gi"}), "thinker.resources.limits.memory"),
        (QUOTA | {"spec": {"hard": {"requests.cpu": 1}}}, "thinker.resources.requests.cpu"),
    ],
)
def test_a_default_thinker_is_admitted_under_a_quota_or_the_field_is_named(space, rule, field):
    def refusal():
        """Passes the API server's answer to the Deployment's status, as its controller does."""
        deployment = thinkers(space)
        pod = {"metadata": {"name": "t"}, "spec": deployment["spec"]["template"]["spec"]}
        response = space.http.post(space.path("Pod") + "?dryRun=All", json=pod)
        message = "" if response.is_success else response.json()["message"]
        failure = [{"type": "ReplicaFailure", "status": "True", "message": message}] * bool(message)
        name = deployment["metadata"]["name"]
        space.patch("Deployment", f"{name}/status", {"status": {"conditions": failure}})
        return message

    space.kubectl("create", "serviceaccount", "default")
    space.apply({"apiVersion": "v1", "metadata": {"name": "rule"}} | rule)
    if hard := rule["spec"].get("hard"):
        counted = {"status": {"hard": hard, "used": dict.fromkeys(hard, 0)}}
        space.patch("ResourceQuota", "rule/status", counted)
    started(space)
    eventually(refusal)
    if field:
        eventually(lambda: refusal() and field in space.reported("omni", "PodsRefused", 1))
    else:
        eventually(lambda: not refusal())
        space.reported("omni", "Starting")
        assert not refusal()
        assert not warning_events(space)


def test_a_release_in_another_namespace_installs_beside_the_first_ones_crd(space):
    values = ("--set=replicas=0", "--set=monitoring.dashboards.enabled=false")
    notes = space.helm("install", "second", CHART, *values)
    assert f"The CRD belongs to the release {RELEASE}/omnipipe" in notes
    space.helm("uninstall", "second")
    assert space.list("OmniPipeline") == []
