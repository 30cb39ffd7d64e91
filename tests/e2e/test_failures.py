"""Pods that go away under a pipeline that is in use: its own, and the operator's."""

import time

import openai
import pytest

from omnipipe_operator.children.runtime import DRAIN_DELAY
from tests.e2e.pipelines import has_restarted, name, tiny
from tests.e2e.release import OPERATOR
from tests.e2e.traffic import Traffic, begin
from tests.e2e.waiting import eventually

KV_TOKENS = 8192


@pytest.fixture(scope="module")
def _omni(module_space):
    thinker = {"engineArgs": [f"--max-total-tokens={KV_TOKENS}"]}
    return tiny(module_space, thinker=thinker, preprocessor={"replicas": 2})


@pytest.fixture
def omni(_omni):
    _omni.space.kubectl("scale", "omnipipeline/omni", "--replicas=2")
    assert len(_omni.settled().pods("thinker")) == 2
    return _omni


def long_answer(omni, tokens):
    """An answer that has begun, and the preprocessor and thinker that it runs on."""
    answer = begin(omni.client(), "Hello", tokens)
    eventually(lambda: answer.first_token, period=0.05)

    def holder(tier, metric, state):
        (pod,) = (p for p in omni.pod_names(tier) if omni.metric(p, metric, state=state))
        return omni.space.get("Pod", pod)

    return (
        answer,
        holder("preprocessor", "omnipipe_requests_in_flight", "generating"),
        holder("thinker", "omnipipe_engine_requests", "running"),
    )


def test_a_standby_replaces_a_frozen_leader_within_20_seconds(omni, release, storage):
    processes, leader = omni.processes(), release.kube.get("Pod", release.holder())
    with Traffic(omni):
        storage.signal(leader, "STOP")  # it hands nothing over, as when its node is lost
        try:
            last_sign_of_life = release.lease_time("renewTime")
            eventually(lambda: release.holder() != name(leader))
            took = release.lease_time("acquireTime") - last_sign_of_life
        finally:
            storage.signal(leader, "CONT")
        print(f"the standby took over in {took:.1f} s")
        assert 0 < took < 20
        eventually(lambda: release.metric("omnipipe_operator_reconciles_total", result="ok"))
    eventually(lambda: has_restarted(release.kube, leader))
    assert omni.processes() == processes


@pytest.mark.thorough
def test_with_no_operator_serving_goes_on_and_deleting_works(omni, release, space):
    processes = omni.processes()
    tiny(space, thinker={"replicas": 0})
    eventually(lambda: space.list("Pod"))
    with Traffic(omni) as traffic:
        release.kube.kubectl("scale", f"deployment/{OPERATOR}", "--replicas=0")
        try:
            eventually(lambda: not release.pods())
            traffic.goes_on()
            space.kubectl("delete", "omnipipeline/omni", "--timeout=60s")
            eventually(lambda: not space.list("Deployment") and not space.list("Service"))
        finally:
            release.kube.kubectl("scale", f"deployment/{OPERATOR}", "--replicas=2")
        eventually(lambda: release.metric("omnipipe_operator_reconciles_total", result="ok"))
    assert omni.processes() == processes


def test_a_thinker_killed_outright_fails_only_the_answer_that_had_begun(omni, storage):
    # It takes the whole KV cache, so that other requests wait in its thinker with no token.
    answer, _, thinker = long_answer(omni, KV_TOKENS - 64)
    with Traffic(omni, clients=4, tokens=64):
        eventually(lambda: omni.metric(name(thinker), "omnipipe_engine_requests", state="queued"))
        storage.signal(thinker, "KILL")
        eventually(lambda: answer.ended)
    assert isinstance(answer.error, openai.APIError)
    assert "the thinker failed in mid-answer" in answer.error.message
    retries = ("omnipipe_thinker_retries_total",)
    assert any(omni.metric(p, *retries, reason="broken") for p in omni.pod_names("preprocessor"))
    # Until the kubelet notices, the dead pod reads as ready.
    eventually(lambda: has_restarted(omni.space, thinker))
    omni.settled()


def test_deleted_pods_of_both_tiers_finish_their_answers(omni, storage):
    answer, *pods = long_answer(omni, 6000)
    with Traffic(omni):
        for pod in pods:
            omni.space.delete("Pod", name(pod))
        probe = f"{omni.space.path('Pod', name(pods[1]))}:9090/proxy/readyz"
        eventually(lambda: "draining" in omni.space.http.get(probe).text, period=0.05)
        # However fast the machine, the answer outlasts the time in which they still take work.
        storage.signal(pods[1], "STOP")
        time.sleep(max(DRAIN_DELAY.values()) + 2)
        assert not answer.ended
        storage.signal(pods[1], "CONT")
        eventually(lambda: answer.ended)
        omni.settled()
    assert answer.error is None


def test_scaling_both_tiers_down_fails_no_request_and_is_not_undone(omni):
    with Traffic(omni):
        omni.space.kubectl("scale", "omnipipeline/omni", "--replicas=1")
        omni.change(preprocessor={"replicas": 1}).settled()
    assert len(omni.pods()) == 2
    scale = omni.space.get("OmniPipeline", "omni/scale")
    assert scale["spec"]["replicas"] == scale["status"]["replicas"] == 1
