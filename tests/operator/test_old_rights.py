"""The operator with only the rights of the last release's chart, against a real API server."""

import pytest
import yaml

from testbed import last_release
from testbed.cluster.control_plane import RELEASE, Operator, kubeconfig_of
from testbed.cluster.resources import resource
from testbed.stack import eventually
from tests.operator.test_reconciling import children, started, thinkers, warning_events

KINDS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


@pytest.fixture(scope="module")
def operator(plane, plane_folder, operator_kubeconfig, tmp_path_factory):
    chart = last_release.unpack(tmp_path_factory.mktemp("release"), "charts") / "charts/omnipipe"
    release = plane.within(RELEASE)
    rendered = release.helm("template", "old", chart, "--set=monitoring.dashboards.enabled=false")
    rights = [each for each in yaml.load_all(rendered, yaml.CSafeLoader) if each]
    rights = [each for each in rights if each["kind"] in KINDS]
    release.apply(*rights)
    (account,) = (each["metadata"]["name"] for each in rights if each["kind"] == "ServiceAccount")
    (lease,) = {
        name
        for each in rights
        for rule in each.get("rules", ())
        for name in rule.get("resourceNames", ())
    }
    with Operator(
        kubeconfig_of(release, plane_folder, account), f"--lease-name={lease}"
    ) as running:
        yield running
        running.process.terminate()
        assert running.process.wait(60) == 0
        assert "Traceback" not in running.log.read_text()


def test_a_pipeline_is_managed_as_before_and_its_thinkers_download(operator, space):
    started(space, model={"cacheClaim": "cache"})
    assert thinkers(space)["spec"]["replicas"] == 1
    assert not space.list("Job")
    (revision,) = space.get("OmniPipeline", "omni")["status"]["revisions"]
    assert not revision.get("weights")

    before = children(space).keys()
    for kind, name in before:
        space.delete(kind, name)
    eventually(lambda: children(space).keys() == before)

    started(space, model={"cacheClaim": "cache", "source": "hf://acme/two"})
    eventually(lambda: len(space.list("Deployment")) == 2 and children(space).keys() != before)
    assert not warning_events(space)

    log = operator.log.read_text()
    for kind in ("Jobs", "HTTPRoutes", "Gateways", "PersistentVolumeClaims"):
        assert log.count(f" {kind} in all namespaces, so ") == 1
    assert log.count("nodes cannot be listed") == 1


def test_only_a_field_that_needs_a_missing_right_is_reported(operator, space):
    started(space, model={"adapters": [{"name": "tuned", "source": "pvc://adapters/tuned"}]})
    space.apply(resource(expose={"gateway": {"name": "public"}}))
    assert 'cannot get resource "httproutes"' in space.reported("omni", "ChildRefused")
    started(space)
