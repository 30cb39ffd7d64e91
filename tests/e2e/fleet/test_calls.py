"""Live calls outlast whatever happens to thinkers."""

from contextlib import suppress

from websockets.exceptions import InvalidStatus

from testbed.caller import Caller
from testbed.cluster.resources import conditions
from testbed.tiny import checkpoint
from tests.e2e.fleet import proxies
from tests.e2e.fleet.callers import DETECTED, SPOKEN, WRITTEN, calls_in_progress, dial
from tests.e2e.pipelines import MODEL, ONE_GPU, is_ready, kill, name, serves, tiny, variables
from tests.e2e.traffic import Traffic, hello
from tests.e2e.waiting import eventually

SLOTS = 4
SESSIONS = [WRITTEN] * 36 + [SPOKEN] * 4
"""Five times as many calls as two thinkers have slots."""
SERVICE_RESTART = 1012


def open_calls(omni, revision):
    pods = (p for p in omni.pod_names("preprocessor") if revision in p)
    return sum(omni.metric(pod, "omnipipe_calls_open") for pod in pods)


def drains(omni, pods):
    """Whether they have all been told to stop for long enough to fail their probes."""
    return not any(is_ready(omni.space.get("Pod", pod)) for pod in pods)


def answers(caller):
    caller.write("Hello")
    return caller.respond(max_output_tokens=8).status in ("completed", "incomplete")


def test_calls_outlast_killed_thinkers_a_scale_down_and_a_rollout(space, storage):
    first, second = (storage.put(checkpoint("qwen3_omni", n), f"omni-{n}") for n in range(2))
    omni = tiny(
        space,
        model={"source": first},
        thinker={"replicas": 2, "speech": True, "pod": variables(OMNIPIPE_MAX_REQUESTS=SLOTS)},
        preprocessor={"replicas": 2},
        rollout={"drainTimeout": "30m"},
    ).settled()
    old, preprocessors = omni.status["revision"], omni.processes("preprocessor")

    def strike():
        thinker = omni.pods("thinker")[0]
        storage.signal(thinker, "KILL")
        kill(space, name(thinker))

    with calls_in_progress(omni, SESSIONS, pause=4) as calls:
        with calls.losing_at_most(1, "one of two thinkers was killed"):
            strike()
            calls.go_on()
            omni.settled()

        with calls.losing_at_most(0, "thinkers scaled down"):
            omni.change(thinker={"replicas": 1}).settled()

        with calls.losing_at_most(1, "the only thinker was killed"), dial(omni) as caller:
            caller.update(temperature=0)  # a sampled answer may end at any token
            caller.write("Tell me a long story.")
            caller.send("response.create", response={"max_output_tokens": 4096})
            event = caller.until("response.output_text.delta", "response.done")[-1]
            assert "delta" in event, event
            strike()
            assert caller.answer().status == "failed"
            assert answers(caller)
        assert omni.settled().processes("preprocessor") == preprocessors

        with calls.losing_at_most(0, "the model was rolled out"):
            omni.change(model={"source": second})
            eventually(
                lambda: conditions(omni.manifest)["Reconciling"]["reason"] == "Draining", 600
            )
            assert "live calls" in conditions(omni.manifest)["Reconciling"]["message"]
            eventually(lambda: drains(omni, preprocessors))
            calls.go_on()
            with dial(omni, **DETECTED) as caller:
                caller.say()  # the one turn that voice detection ends
                assert caller.answer().audio
                assert open_calls(omni, omni.status["revision"]) == 1
            assert open_calls(omni, old) == len(SESSIONS)
        assert any(each.answers[-1].audio for each in calls.conversations)

    assert not any(old in pod for pod in omni.settled().pod_names())


def test_a_silent_call_wakes_a_thinker_and_keeps_it_from_going_to_zero(space):
    policy = {"minReplicas": 0, "maxReplicas": 1, "scaleDownDelay": "5s"}
    omni, idle = (tiny(space, each, thinker={"autoscaling": policy}) for each in ("omni", "idle"))
    for each in (omni, idle):
        each.reported("ScaledToZero")
        eventually(lambda each=each: not each.pods("thinker"))
    with dial(omni) as caller:
        (thinker,) = eventually(lambda: [name(pod) for pod in omni.pods("thinker") if serves(pod)])
        # The other pipeline's clock: it wakes later, and is back at zero all the same.
        with dial(idle) as brief:
            assert answers(brief)
        eventually(lambda: not idle.pods("thinker"))
        assert [name(pod) for pod in omni.pods("thinker") if serves(pod)] == [thinker]
        assert answers(caller)
    omni.reported("ScaledToZero")


def test_an_only_gpu_changes_hands_after_the_call_and_no_request_fails(space, fake_gpus):
    fake_gpus(1)
    omni = tiny(space, thinker=ONE_GPU, rollout={"maxSurge": 0}).settled()
    old = omni.status["revision"]
    with Traffic(omni, hello, clients=1, pause=1) as traffic:
        with dial(omni) as caller:
            omni.change(model={"source": "pvc://models/two"})
            eventually(lambda: sum(map(serves, omni.pods("preprocessor"))) == 2)
            traffic.goes_on(15)
            assert [each["name"] for each in omni.status["revisions"] if each["serving"]] == [old]
            assert answers(caller)
        omni.settled()
    assert len({answer.text for answer in traffic.answers}) == 2


def test_a_call_through_a_gateway_is_told_to_reconnect_when_its_pod_has_drained(space, tmp_path):
    expose = {"gateway": {"name": proxies.GATEWAY}, "modelHeader": True}
    with proxies.traefik(space, tmp_path) as port:
        # Longer than the 60 s for which Traefik reads a request.
        omni = tiny(space, expose=expose, rollout={"drainTimeout": "70s"}).settled()

        def connect():
            with suppress(InvalidStatus):  # Traefik has yet to see the route or the pod
                return Caller(f"http://127.0.0.1:{port}", MODEL, timeout=400)

        with eventually(connect) as caller:
            assert answers(caller)
            pods = omni.pod_names("preprocessor")
            omni.change(calls={"maxCalls": 7})
            eventually(lambda: drains(omni, pods))
            assert answers(caller)
            assert caller.closed().code == SERVICE_RESTART
        with eventually(connect) as caller:
            assert answers(caller)
        omni.settled()
