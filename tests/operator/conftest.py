import secrets

import pytest

from testbed.cluster.control_plane import control_plane, install


@pytest.fixture(scope="package")
def plane_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("control-plane")


@pytest.fixture(scope="package")
def plane(plane_folder):
    with control_plane(plane_folder) as kube:
        yield kube


@pytest.fixture(scope="package")
def operator_kubeconfig(plane, plane_folder):
    return install(plane, plane_folder)


@pytest.fixture
def space(plane, operator_kubeconfig):
    """A new namespace, which warns of any workload that is not restricted."""
    name = f"test-{secrets.token_hex(3)}"
    meta = {"name": name, "labels": {"pod-security.kubernetes.io/warn": "restricted"}}
    plane.http.post("/api/v1/namespaces", json={"metadata": meta}).raise_for_status()
    return plane.within(name)
