"""The operator as a process, with the chart's RBAC, against a real API server."""

import pytest

from omnipipe_operator.children import names
from omnipipe_operator.cluster.watches import WATCHED
from testbed.cluster.control_plane import RELEASE, Operator
from testbed.cluster.resources import resource
from testbed.stack import eventually

CHILDREN = [kind for kind in WATCHED if kind not in ("OmniPipeline", "Pod")]
EVERY_POD_OPTION = {
    "labels": {"team": "a"},
    "annotations": {"note": "b"},
    "nodeSelector": {"pool": "c"},
    "tolerations": [{"key": "d", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "topologySpreadConstraints": [
        {
            "maxSkew": 1,
            "topologyKey": "zone",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"team": "a"}},
        }
    ],
    "priorityClassName": "high",
    "runtimeClassName": "nvidia",
    "serviceAccountName": "reader",
    "imagePullSecrets": [{"name": "registry"}],
    "securityContext": {"runAsUser": 1234},
    "containerSecurityContext": {"runAsGroup": 99},
    "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    "envFrom": [{"configMapRef": {"name": "proxy"}}],
    "initContainers": [{"name": "prepare", "image": "localhost/prepare:1"}],
    "volumes": [{"name": "data", "emptyDir": {}}],
    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
}


@pytest.fixture(scope="class")
def operator(operator_kubeconfig):
    with Operator(operator_kubeconfig) as running:
        yield running
        running.process.terminate()
        assert running.process.wait(60) == 0
        assert "Traceback" not in running.log.read_text()


def children(space):
    return {
        (kind, each["metadata"]["name"]): each for kind in CHILDREN for each in space.list(kind)
    }


def versions(space):
    objects = [*children(space).values(), *space.list("OmniPipeline"), *space.list("Secret")]
    return [each["metadata"]["resourceVersion"] for each in objects]


def started(space, **spec):
    space.apply(resource(**spec))
    space.reported("omni", "Starting")


def warning_events(space):
    """Less the one that the API server raises when its IP repair races a change of a Service."""
    warnings = (event for event in space.list("Event") if event["type"] == "Warning")
    return [each for each in warnings if each["reason"] != "ClusterIPNotAllocated"]


def thinkers(space):
    (deployment,) = space.list("Deployment", "omnipipe.dev/tier=thinker")
    return deployment


@pytest.mark.usefixtures("operator")
class TestOneOperator:
    def test_children_are_owned_and_the_resource_gains_only_a_status(self, space):
        started(space)
        pipeline = space.get("OmniPipeline", "omni")
        made = [*children(space).values(), *space.list("Secret")]
        assert len(made) == 8
        assert {m["metadata"]["ownerReferences"][0]["uid"] for m in made} == {
            pipeline["metadata"]["uid"]
        }
        ours = [f for f in pipeline["metadata"]["managedFields"] if "kubectl" not in f["manager"]]
        assert [list(each["fieldsV1"]) for each in ours] == [["f:status"]]
        assert pipeline["status"]["url"] == f"http://omni.{space.namespace}.svc:8000/v1"
        scale = space.get("OmniPipeline", "omni/scale")["status"]
        assert scale["selector"] == "omnipipe.dev/pipeline=omni,omnipipe.dev/tier=thinker"

    def test_deleted_and_edited_children_are_put_back(self, space):
        started(space)
        before = children(space)
        for kind, name in before:
            space.delete(kind, name)
        eventually(lambda: children(space).keys() == before.keys())
        name = thinkers(space)["metadata"]["name"]
        space.patch("Deployment", name, {"spec": {"replicas": 9}})
        eventually(lambda: thinkers(space)["spec"]["replicas"] == 1)
        space.patch("Service", "omni", {"metadata": {"labels": None}})
        eventually(lambda: space.get("Service", "omni")["metadata"].get("labels"))

    def test_every_pod_option_arrives_restricted_and_goes_when_removed(self, space):
        started(space, thinker={"pod": EVERY_POD_OPTION}, auth={"apiKeySecretRef": {"name": "k"}})
        template = thinkers(space)["spec"]["template"]
        main = template["spec"]["containers"][0]
        found = template["metadata"] | template["spec"] | main
        found |= {"securityContext": template["spec"]["securityContext"]}
        found |= {"containerSecurityContext": main["securityContext"]}
        for option, value in EVERY_POD_OPTION.items():
            assert contains(found[option], value), option
        for deployment in space.list("Deployment"):
            copy = {"metadata": {"name": "copy"}, "spec": deployment["spec"]}
            response = space.http.post(space.path("Deployment") + "?dryRun=All", json=copy)
            assert (response.status_code, response.headers.get("Warning")) == (201, None)

        started(space)
        assert not thinkers(space)["spec"]["template"]["spec"].get("nodeSelector")

    def test_a_name_that_is_taken_is_reported_and_left_alone(self, space):
        space.kubectl("create", "service", "clusterip", "omni", "--tcp=80")
        theirs = space.get("Service", "omni")
        space.apply(resource())
        assert "A Service named omni exists" in space.reported("omni", "NameTaken")
        assert space.get("Service", "omni") == theirs
        source = {"component": names.OPERATOR}
        eventually(lambda: source in [each["source"] for each in warning_events(space)])

    @pytest.mark.parametrize(
        ("options", "words"),
        [
            ({"volumes": [{"name": "a", "emptyDri": {}}]}, "emptyDri"),
            ({"volumeMounts": [{"name": "none", "mountPath": "/a"}]}, "volumeMounts"),
        ],
    )
    def test_a_pod_option_that_the_api_server_refuses_is_reported(self, space, options, words):
        space.apply(resource(thinker={"pod": options}))
        assert words in space.reported("omni", "ChildRefused")
        started(space)

    def test_thinkers_still_scale_while_their_new_template_is_refused(self, space):
        started(space)
        wrong = {"volumes": [{"name": "a", "emptyDri": {}}]}
        space.apply(resource(thinker={"replicas": 3, "pod": wrong}))
        space.reported("omni", "ChildRefused")
        assert thinkers(space)["spec"]["replicas"] == 3

    def test_a_spec_that_only_the_operator_can_fault_is_reported(self, space):
        space.apply(resource(media={"limits": {"maxBodyBytes": "0.5"}}))
        assert "spec.media.limits.maxBodyBytes" in space.reported("omni", "InvalidSpec")

    def test_a_revision_that_never_served_is_removed_by_the_next(self, space):
        started(space)
        started(space, model={"version": "2"})
        revision = space.get("OmniPipeline", "omni")["status"]["revision"]
        eventually(lambda: len(children(space)) == 7)
        assert thinkers(space)["metadata"]["name"] == f"omni-thinker-{revision}"

    def test_metrics_follow_a_pipeline_from_start_to_end(self, space, operator):
        started(space, thinker={"replicas": 3})
        labels = {"namespace": space.namespace, "pipeline": "omni", "tier": "thinker"}
        eventually(lambda: operator.metric("omnipipe_desired_replicas", **labels) == 3)
        space.delete("OmniPipeline", "omni")
        eventually(lambda: space.namespace not in operator.page())


def test_a_standby_waits_then_takes_over_and_changes_nothing(space, operator_kubeconfig):
    only = f"--watch-namespaces={space.namespace}"
    with Operator(operator_kubeconfig, only) as first:
        started(space)
        with Operator(operator_kubeconfig, only) as second:
            eventually(lambda: not first.metric("omnipipe_operator_queue_depth"))
            assert second.metric("omnipipe_operator_leader") == 0
            before = versions(space)
            first.process.terminate()
            eventually(lambda: second.metric("omnipipe_operator_reconciles_total", result="ok"))
            assert versions(space) == before
            assert first.process.wait(60) == 0
            second.process.terminate()
            assert second.process.wait(60) == 0


@pytest.mark.parametrize("verb", ["get", "list", "watch"])
def test_the_operator_cannot_read_secrets(plane, operator_kubeconfig, verb):
    user = f"--as=system:serviceaccount:{RELEASE}:omnipipe-operator"
    assert plane.attempt("kubectl", "auth", "can-i", verb, "secrets", user).stdout == "no\n"


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return all(any(contains(item, wanted) for item in whole) for wanted in part)
    return whole == part
