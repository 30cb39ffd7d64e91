"""Pods' statuses, as the kubelet and the scheduler word them, and what is said of them.

tests/e2e/test_status.py produces the main causes for real; these are the cases between them.
"""

import pytest

from omnipipe_operator.api.pipeline import OmniPipeline
from omnipipe_operator.children import names
from omnipipe_operator.children.revision import Images, Revision
from omnipipe_operator.cluster import summaries
from omnipipe_operator.decisions import plan, problems
from omnipipe_operator.decisions.observed import Child, ContainerExit, Observed, Pod, Reading
from testbed.cluster.resources import resource

PIPELINE = OmniPipeline.of(resource(thinker={"autoscaling": {"maxReplicas": 2}}))
TARGET = Revision.of(PIPELINE, Images())
DEPLOYED = tuple(
    Child("Deployment", tier, tier=tier, revision=TARGET.name, replicas=1)
    for tier in ("thinker", "preprocessor")
)
BORN = "1970-01-01T00:00:00Z"


def pod(**status):
    labels = names.labels("omni", "thinker", TARGET.name)
    meta = {"name": "t", "labels": labels, "creationTimestamp": BORN}
    return summaries.pod({"metadata": meta, "status": status})


def waiting(reason, message="", last=None, restarts=0, name="thinker"):
    state = {"waiting": {"reason": reason, "message": message}}
    ended = {"terminated": last} if last else {}
    found = {"name": name, "ready": False, "restartCount": restarts}
    return [found | {"state": state, "lastState": ended}]


def unscheduled(message, reason="Unschedulable"):
    return [{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}]


def said(*pods, now=0):
    observed = Observed(now=now, children=DEPLOYED, pods=pods)
    return next(problems.of_revision(TARGET, observed, TARGET.name), None)


@pytest.mark.parametrize(
    ("found", "reason", "words"),
    [
        (
            pod(containerStatuses=waiting("CrashLoopBackOff", last={"exitCode": 139})),
            "Crashing",
            "thinker of t keeps exiting, with code 139",
        ),
        (
            pod(containerStatuses=waiting("", last={"exitCode": 17, "message": "no\nCUDA."})),
            "GPUNotUsable",
            "cannot start: no CUDA. Check the node's driver",
        ),
        (
            pod(
                containerStatuses=waiting("PodInitializing"),
                initContainerStatuses=waiting("CrashLoopBackOff", "", {"exitCode": 10}, 3, "fetch"),
            ),
            "Crashing",
            "The container fetch of t",
        ),
        (
            pod(containerStatuses=waiting("CreateContainerConfigError", 'configmap "c" not found')),
            "ConfigMapNotFound",
            "The ConfigMap c, which the thinkers need, does not exist",
        ),
        (
            pod(conditions=unscheduled("0/3 nodes: 3 Insufficient memory. preemption: 0/3 nodes")),
            "Unschedulable",
            "No node has room for a thinker: 0/3 nodes: 3 Insufficient memory.",
        ),
        (
            pod(conditions=unscheduled("pod has unbound immediate PersistentVolumeClaims")),
            "VolumeNotAttached",
            "unbound",
        ),
        (
            pod(phase="Failed", reason="Evicted", message="The node was low on resource: memory."),
            "Evicted",
            "low on resource: memory",
        ),
    ],
)
def test_a_cause_is_named(found, reason, words):
    problem = said(found)
    assert problem.reason == reason
    assert words in problem.message


@pytest.mark.parametrize(
    "pods",
    [
        [pod(containerStatuses=waiting("ContainerCreating"))],
        [pod(containerStatuses=waiting("", last={"exitCode": 137}, restarts=1))],
        [pod(conditions=unscheduled("blocked by gates", "SchedulingGated"))],
        [
            pod(conditions=unscheduled("1 Insufficient nvidia.com/gpu")),
            Pod("draining", "thinker", "old", stop_by=600),
        ],
    ],
)
def test_what_passes_by_itself_is_no_problem(pods):
    assert said(*pods) is None


def test_an_eviction_is_forgotten_once_replaced_or_long_past():
    evicted = pod(phase="Failed", reason="Evicted", message="ephemeral local storage usage")
    assert said(evicted, now=60).reason == "OutOfDisk"
    assert said(evicted, now=6000) is None
    assert said(evicted, Pod("new", "thinker", TARGET.name, ready=True), now=60) is None


def test_a_pod_that_a_lost_node_never_releases_stops_hiding_the_cause():
    pods = (
        pod(conditions=unscheduled("1 Insufficient nvidia.com/gpu")),
        Pod("stuck", "thinker", "old", stop_by=600),
    )
    assert said(*pods, now=700).reason == "NoGPUFree"


@pytest.mark.parametrize(("seconds", "reasons"), [(3, []), (20, ["LoadUnreadable"])])
def test_unread_load_is_reported_once_it_lasts(seconds, reasons):
    readings = {"t": Reading(error="it does not answer", failing_for=seconds)}
    observed = Observed(pods=(Pod("t", "thinker", "r", ready=True),), readings=readings)
    assert [each.reason for each in problems.of_load(PIPELINE.spec, observed)] == reasons


@pytest.mark.parametrize(
    ("others_run", "secret"), [(False, "omni-thinker-token"), (True, "omni-thinker-token-1")]
)
def test_a_deleted_token_is_made_again_and_no_two_tokens_share_a_revision(others_run, secret):
    text = 'secret "omni-thinker-token" not found'
    stuck = pod(containerStatuses=waiting("CreateContainerConfigError", text))
    other = Pod("p", "preprocessor", TARGET.name, ready=others_run, running=others_run)
    wanted = plan.desired(PIPELINE, Observed(children=DEPLOYED, pods=(stuck, other)), {}, Images())
    assert (wanted.create_token, wanted.revision.token_secret) == (True, secret)
    assert (wanted.revision.name != TARGET.name) == others_run
    assert said(stuck) is None


@pytest.mark.parametrize(("running_for", "told"), [(50, True), (51, False)])
def test_a_failure_is_forgotten_once_the_next_run_has_long_outlasted_it(running_for, told):
    last = ContainerExit(12, "Error", "the hub is down", seconds=10)
    again = Pod("t", "thinker", "r", container="thinker", exit=last, running_since=100)
    assert bool(problems.of_exit(again, 100 + running_for)) == told


def test_a_model_that_cannot_fit_is_reported_in_the_thinkers_words():
    last = {"exitCode": 19, "message": "it needs 2 GPUs"}
    problem = said(pod(containerStatuses=waiting("", last=last)))
    assert problem.reason == "ModelDoesNotFit"
    assert problem.message == "A thinker cannot start: it needs 2 GPUs."


def test_a_preprocessor_that_stays_unready_over_its_fingerprint_is_reported():
    pods = (Pod("t", "thinker", TARGET.name, ready=True), Pod("p", "preprocessor", TARGET.name))
    observed = Observed(pods=pods, readings={"t": Reading("aaa"), "p": Reading("bbb")})
    (problem,) = problems.of_revision(TARGET, observed, TARGET.name)
    assert "thinkers have aaa; preprocessors have bbb" in problem.message
