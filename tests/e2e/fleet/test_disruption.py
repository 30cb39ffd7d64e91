"""A pipeline with one pod in each tier loses no request when those pods are taken away."""

import pytest

from omnipipe_operator.children import names
from tests.e2e.pipelines import tiny
from tests.e2e.traffic import Traffic

# A cluster of one node has room for a replacement only on the node that is being drained.
ROOM = {"pod": {"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]}}


@pytest.fixture(scope="module")
def _omni(module_space):
    # A request that finds no thinker for longer than this fails, and no thinker starts so fast.
    impatient = {"limits": {"thinkerTimeout": "3s"}}
    return tiny(module_space, "lone", thinker=ROOM, preprocessor=ROOM, media=impatient)


@pytest.fixture
def omni(_omni):
    return _omni.settled()


def test_deleting_the_only_preprocessor_refuses_no_connection(omni):
    (pod,) = omni.pod_names("preprocessor")
    with Traffic(omni):
        omni.space.kubectl("delete", "pod", pod, "--timeout=5m")
        omni.settled()


def test_a_node_drain_waits_for_replacements(omni, storage):
    before = set(omni.pod_names())
    only_ours = f"--pod-selector={names.PIPELINE}={omni.name}"
    with Traffic(omni):
        try:
            omni.space.kubectl(
                "drain", storage.node, only_ours, "--delete-emptydir-data", "--timeout=10m"
            )
        finally:
            omni.space.kubectl("uncordon", storage.node)
        omni.settled()
    assert before.isdisjoint(omni.pod_names())
