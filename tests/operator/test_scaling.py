import pytest

from omnipipe_operator.api.spec import Autoscaling
from omnipipe_operator.decisions.observed import Observed, Pod, Reading
from omnipipe_operator.decisions.scaling import LoadSample, ScalingHistory, sample, scale
from tests.operator.simulation import Simulation

POLICY = Autoscaling(min_replicas=0, max_replicas=8, target_load=0.7, scale_down_delay=60)


def seen(load=0.0, ready=1, requests=0, unread_for=None):
    return LoadSample(load, ready, {"a": requests}, unread_for)


# The replicas at time 0, then (time, sample, the replicas expected).
SCENARIOS = {
    "up at once": (1, [(1, seen(2.0), 3), (2, seen(4.0), 6)]),
    "a load of exactly the target needs no more": (1, [(1, seen(0.7), 1), (2, seen(2.1), 3)]),
    "never past the maximum": (1, [(1, seen(50), 8)]),
    "down after the delay": (1, [(1, seen(2), 3), (60, seen(0.1), 3), (61, seen(0.1), 1)]),
    "down to the highest that the delay saw": (
        1,
        [(1, seen(4), 6), (30, seen(2), 6), (61, seen(0.1), 3), (90, seen(0.1), 1)],
    ),
    "a restart does not scale down": (5, [(0, seen(), 5), (59, seen(), 5), (60, seen(), 0)]),
    "a cold start does not run away": (
        0,
        [
            (1, seen(3, ready=0), 1),
            (200, seen(40, ready=0), 1),
            (201, seen(40), 1),
            (215, seen(2), 3),
        ],
    ),
    "a cold start outlasts the delay": (1, [(500, seen(ready=0), 1), (559, seen(), 1)]),
    "losing every thinker keeps their number": (4, [(100, seen(30, ready=0), 4)]),
    "a client that hung up still wakes one": (
        0,
        [(1, seen(ready=0), 0), (3, seen(ready=0, requests=1), 1), (70, seen(0, 0, 1), 1)],
    ),
    "requests too brief to show as load hold off zero": (
        1,
        [
            (1, seen(), 1),
            (50, seen(requests=1), 1),
            (109, seen(0, 1, 1), 1),
            (110, seen(0, 1, 1), 0),
        ],
    ),
    "a count from before a restart wakes nothing": (0, [(1, seen(0, 0, requests=57), 0)]),
    "an unread pod is not idle": (
        3,
        [(100, seen(unread_for=0), 3), (159, seen(), 3), (160, seen(), 0)],
    ),
    "an unread pod does not hold back a scale-up": (1, [(1, seen(2, unread_for=4), 3)]),
    "a hiccup wakes nothing, and blindness does": (
        0,
        [(1, seen(ready=0, unread_for=2), 0), (20, seen(ready=0, unread_for=20), 1)],
    ),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scaling(name):
    replicas, steps = SCENARIOS[name]
    scaler, decided = ScalingHistory.starting_at(replicas, 0), []
    for now, taken, _ in steps:
        scaler = scale(POLICY, scaler, taken, now)
        decided.append(scaler.replicas)
    assert decided == [expected for *_, expected in steps]


@pytest.mark.parametrize(("bounds", "expected"), [((0, 2), 2), ((7, 9), 7)])
def test_new_bounds_apply_at_once(bounds, expected):
    policy = Autoscaling(min_replicas=bounds[0], max_replicas=bounds[1])
    assert scale(policy, ScalingHistory.starting_at(5, 0), seen(), 1).replicas == expected


def test_a_pod_that_was_unread_for_a_moment_is_not_taken_for_new_requests():
    scaler = ScalingHistory.starting_at(0, 0)
    for now, taken in enumerate([seen(0, 0, 9), LoadSample(0, 0, {}, 0), seen(0, 0, 9)]):
        scaler = scale(POLICY, scaler, taken, now)
    assert scaler.replicas == 0


def test_a_waiting_request_counts_for_thinkers_and_only_ready_pods_must_be_read():
    pods = (
        Pod("a", "preprocessor", "r", ready=True),
        Pod("b", "thinker", "r", ready=True),
        Pod("starting", "thinker", "r"),
    )
    readings = {
        "a": Reading(load={"preprocessor": 0.25, "thinker": 1.5}, requests=7),
        "b": Reading(load={"thinker": 1.0}),
    }
    observed = Observed(pods=pods, readings=readings)
    assert sample(observed, "thinker") == LoadSample(2.5, 1, {"a": 7})
    assert sample(observed, "preprocessor") == LoadSample(0.25, 1, {"a": 7})

    readings["b"] = Reading(load={"thinker": 1.0}, error="no answer", failing_for=9)
    assert sample(observed, "thinker") == LoadSample(1.5, 1, {"a": 7}, unread_for=9)
    assert sample(observed, "preprocessor").unread_for is None


def test_each_tier_follows_its_own_load_through_a_restart_and_down_to_zero():
    def policy(fewest):
        return {"autoscaling": {"minReplicas": fewest, "maxReplicas": 5, "scaleDownDelay": "1m"}}

    def sizes():
        return world.capacity(), len(world.endpoints())

    world = Simulation(thinker=policy(0) | {"replicas": 4}, preprocessor=policy(1)).run(30)
    assert sizes() == (1, 1)
    assert "thinker.autoscaling overrides" in world.status.condition("Ready").message
    world.load = {"preprocessor": 2.0, "thinker": 0.3}
    assert world.run(10).reason() == "Serving"
    assert sizes() == (1, 3)

    world.load = {"preprocessor": 0.1, "thinker": 2.5}
    world.run(70)
    assert sizes() == (4, 1)

    world.load = {}
    world.run(50)
    world.restart_operator()
    world.run(50)
    assert sizes() == (4, 1)
    assert world.run(30).reason() == "ScaledToZero"
    assert world.status.condition("Ready").status == "True"

    world.requests += 1
    world.run(30)
    assert sizes() == (1, 1)
    assert "Scaled thinkers from 0 to 1." in [event.message for event in world.events]


def test_an_added_thinker_that_finds_no_gpu_is_told_of_and_the_pipeline_stays_ready():
    world = Simulation(gpus=1, thinker={"autoscaling": {"maxReplicas": 2}}).run(60)
    world.load = {"thinker": 1.4}
    world.run(10)
    holding = {each.type: each.reason for each in world.status.conditions if each.status == "True"}
    assert holding == {"Ready": "Serving", "Available": "Serving", "Reconciling": "NoGPUFree"}
    assert [event.reason for event in world.events if event.warning] == ["NoGPUFree"]
