"""Scenarios on the cluster that KUBECONFIG names. Use one that you can throw away.

REGISTRY   where to push the images; not needed for kind
BUILDER    docker (the default) or podman
E2E_HOST   this machine's address as pods see it, if it is not the one that faces the node
E2E_REUSE  set it to use the images of an earlier run, and to leave the operator installed
"""

import os
import secrets
import socket
from contextlib import contextmanager

import pytest

from omnipipe.checkpoint import obtain
from omnipipe.protocol.settings import ModelSettings
from omnipipe_operator.api.spec import GPU
from testbed import needs, tiny
from testbed.cluster.kube import Kube
from tests.checkpoint.hub import hub_server
from tests.e2e.building import REUSE, ROLES, ImageBuilder
from tests.e2e.pipelines import DeployedPipeline
from tests.e2e.release import Release
from tests.e2e.storage import Storage
from tests.e2e.waiting import eventually

_SPACES = []


def pytest_collection_modifyitems(items):
    for item in items:
        is_ours = item.path.is_relative_to(needs.ROOT / "tests/e2e")
        if is_ours and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(2400))  # the first one builds the images


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(space.namespace, _evidence(space)) for space in _SPACES]
    return report


@pytest.fixture(scope="session")
def cluster():
    kube = Kube(os.environ.get("KUBECONFIG") or needs.missing("KUBECONFIG names no cluster"))
    yield kube
    kube.http.close()


@pytest.fixture(scope="session")
def images(cluster):
    built = ImageBuilder(cluster)
    built.provide(ROLES)
    return built


@pytest.fixture(scope="session")
def release(cluster, images):
    installed = Release(cluster, images)
    if not (REUSE and installed.pods()):
        installed.install()
    yield installed
    if not REUSE:
        installed.uninstall()


@pytest.fixture(scope="session")
def storage(cluster, images):
    """The claim `models` has the tiny SmolVLMs `one` and `two`."""
    with _namespace(cluster, "privileged") as own:
        _SPACES.remove(own)
        store = Storage(own, images.name("operator"))
        store.put(tiny.checkpoint("smolvlm"), "one")
        store.put(tiny.checkpoint("smolvlm", seed=1), "two")
        yield store
        if not REUSE:
            store.clear()


@pytest.fixture(scope="session")
def new_space(cluster, release, storage):
    """Makes namespaces that enforce `restricted` and have the claim `models`."""

    @contextmanager
    def make(level="restricted"):
        with _namespace(cluster, level) as space:
            storage.claim(space, "models", "models")
            yield space
            for each in space.list("OmniPipeline"):
                DeployedPipeline(space, each["metadata"]["name"]).delete()

    return make


@pytest.fixture
def space(new_space):
    with new_space() as made:
        yield made


@pytest.fixture(scope="module")
def module_space(new_space):
    with new_space() as made:
        yield made


@pytest.fixture(scope="session")
def host(cluster):
    """This machine's address as pods see it."""
    addresses = cluster.list("Node")[0]["status"]["addresses"]
    node = next(each["address"] for each in addresses if each["type"] == "InternalIP")
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((node, 1))  # sends nothing
        return os.environ.get("E2E_HOST", route.getsockname()[0])


@pytest.fixture(scope="session")
def smolvlm2(storage):
    """The source of a real model."""
    return storage.put(obtain(ModelSettings(), weights=True).folder, "smolvlm2")


@pytest.fixture
def hub(host):
    with hub_server(host) as server:
        yield server


@pytest.fixture
def fake_gpus(cluster, storage):
    """Call it to make the node advertise GPUs, which exist for the scheduler alone."""

    def advertise(count):
        gpus = {GPU: str(count)}
        status = {"capacity": gpus, "allocatable": gpus}
        cluster.patch("Node", f"{storage.node}/status", {"status": status})

    if any(int(node["status"]["capacity"].get(GPU, 0)) for node in cluster.list("Node")):
        needs.missing("the cluster advertises GPUs already, so they cannot be faked")
    yield advertise
    advertise(0)


@contextmanager
def _namespace(cluster, level):
    space = cluster.within(f"e2e-{secrets.token_hex(3)}")
    meta = {"name": space.namespace, "labels": {"pod-security.kubernetes.io/enforce": level}}
    cluster.http.post(cluster.path("Namespace"), json={"metadata": meta}).raise_for_status()
    _SPACES.append(space)
    try:
        eventually(lambda: space.get("ServiceAccount", "default"))
        yield space
    finally:
        _SPACES[:] = [each for each in _SPACES if each is not space]
        cluster.delete("Namespace", space.namespace)


def _evidence(space):
    looks = [("get", "omnipipelines,pods", "-owide"), ("events", "--types=Warning")]
    looks += [("logs", "--tail=15", "--prefix", "-lomnipipe.dev/tier", "--ignore-errors")]
    return "\n".join(space.attempt("kubectl", *look).stdout for look in looks)
