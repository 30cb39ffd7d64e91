"""Whole rollouts, on a virtual clock, with the promises checked at every tick."""

import random

import pytest

from testbed.cluster.resources import merged
from tests.operator.simulation import Simulation

TWO = {"source": "hf://acme/two"}
ONE = {"source": "hf://acme/one"}
MISSING = {"source": "hf://acme/missing"}
HEAVY = {"source": "hf://acme/heavy"}
IDLE = {"autoscaling": {"minReplicas": 0, "maxReplicas": 3, "scaleDownDelay": 30}}


def serving(thinkers=1, surge=1, preprocessors=2, gpus=None):
    world = Simulation(
        gpus=gpus or thinkers + surge,
        thinker={"replicas": thinkers},
        preprocessor={"replicas": preprocessors},
        rollout={"maxSurge": surge},
    ).run(40)
    assert world.reason() == "Serving"
    return world


def keep_promises(world, fewest_thinkers):
    had_traffic = set()

    def check(world):
        assert world.endpoints(), "a connection would be refused"
        assert world.capacity() >= fewest_thinkers
        had_traffic.update(pod.name for pod in world.endpoints())
        if fewest_thinkers:
            holding = {pod.revision for pod in world.pods() if pod.name in had_traffic}
            working = {pod.revision for pod in world.pods("thinker") if pod.serves}
            assert holding <= working, "a request would be left with no thinker"

    world.watchers.append(check)


def assert_settled(world, thinkers, preprocessors=2):
    assert [revision.name for revision in world.status.revisions] == [world.status.revision]
    assert {pod.revision for pod in world.pods()} == {world.status.revision}
    assert (world.capacity(), len(world.endpoints())) == (thinkers, preprocessors)
    assert len(world.pods()) == thinkers + preprocessors
    assert len(world.objects) == 7
    holding = {each.type for each in world.status.conditions if each.status == "True"}
    assert holding == {"Ready", "Available"}
    writes = world.writes
    assert world.run(20).writes == writes


@pytest.mark.parametrize(
    ("thinkers", "surge", "preprocessors"),
    [(1, 1, 1), (1, 1, 2), (2, 1, 2), (3, 1, 8), (5, 2, 2), (3, 3, 2), (2, 5, 1), (10, 1, 2)],
)
def test_a_change_of_model_keeps_full_capacity_within_the_surge(thinkers, surge, preprocessors):
    world = serving(thinkers, surge, preprocessors)
    old = world.status.revision
    keep_promises(world, thinkers)
    world.change(model=TWO)
    world.run(60 + 40 * thinkers)
    assert world.status.revision != old
    assert not any(event.warning for event in world.events)
    assert_settled(world, thinkers, preprocessors)


@pytest.mark.parametrize("thinkers", [2, 3, 6])
def test_with_no_surge_one_thinker_at_a_time_is_missing(thinkers):
    world = serving(thinkers, surge=0)
    keep_promises(world, thinkers - 1)
    world.watchers.append(lambda world: len(world.pods("thinker")) <= thinkers or pytest.fail())
    world.change(model=TWO)
    assert_settled(world.run(80 + 40 * thinkers), thinkers)


def test_with_one_gpu_traffic_moves_then_old_preprocessors_drain_then_the_gpu_is_freed():
    world = serving(1, surge=0)
    old, story = world.status.revision, []

    def note(world):
        facts = {
            "traffic moved": world.endpoints()[0].revision != old,
            "old preprocessors gone": not world.pods("preprocessor", old),
            "old thinker stopping": not any(pod.live for pod in world.pods("thinker", old)),
            "old thinker gone": not world.pods("thinker", old),
            "new thinker created": any(pod.revision != old for pod in world.pods("thinker")),
        }
        story.extend(sorted(fact for fact, true in facts.items() if true and fact not in story))

    keep_promises(world, 0)
    world.watchers.append(note)
    world.change(model=TWO)
    assert_settled(world.run(80), 1)
    assert story == [
        "traffic moved",
        "old preprocessors gone",
        "old thinker stopping",
        "old thinker gone",
        "new thinker created",
    ]
    assert not any(event.warning for event in world.events)


def test_traffic_follows_capacity():
    world = serving(10, preprocessors=2)
    old, loads = world.status.revision, []

    def note(world):
        endpoints = world.endpoints()
        for revision in {pod.revision for pod in endpoints}:
            share = sum(pod.revision == revision for pod in endpoints) / len(endpoints)
            loads.append(share * 10 / sum(pod.serves for pod in world.pods("thinker", revision)))

    world.watchers.append(note)
    world.change(model=TWO)
    world.run(460)
    assert world.status.revision != old
    assert max(loads) <= 1.7, "times a thinker's usual share of the requests"


@pytest.mark.parametrize(
    ("surge", "thinkers", "change", "reason", "words"),
    [
        (1, 1, {"model": MISSING}, "ModelNotFound", "still serves hf://acme/one"),
        (0, 1, {"model": MISSING}, "ModelNotFound", "still serves hf://acme/one"),
        (0, 3, {"model": MISSING}, "ModelNotFound", "still serves hf://acme/one"),
        (1, 1, {"model": HEAVY}, "OutOfMemory", "still serves hf://acme/one"),
        (2, 4, {"model": HEAVY}, "OutOfMemory", "still serves hf://acme/one"),
        (1, 1, {"thinker": {"engineArgs": ["--bad"]}}, "OutOfMemory", "previous settings"),
        (1, 1, {"model": TWO, "preprocessor": {"image": "other"}}, "FingerprintMismatch", "one"),
    ],
)
def test_a_bad_change_leaves_the_old_serving_and_reverting_restarts_nothing(
    surge, thinkers, change, reason, words
):
    world = serving(thinkers, surge)
    spec, pods = world.manifest["spec"], world.pods()
    keep_promises(world, thinkers)
    world.change(**change)
    world.run(200)
    assert world.reason() == reason
    assert words in world.status.condition("Stalled").message
    assert world.status.condition("Available").status == "True"
    assert [event.reason for event in world.events if event.warning][-1] == reason

    world.manifest["spec"] = spec
    assert_settled(world.run(40), thinkers)
    assert world.pods() == pods


@pytest.mark.parametrize("change", [{"model": TWO}, {"thinker": {"engineArgs": ["--new"]}}])
def test_a_surge_with_no_gpu_is_reported_and_the_advice_works(change):
    world = serving(1, gpus=1)
    world.change(**change)
    assert world.run(60).reason() == "NoGPUFree"
    assert "set rollout.maxSurge to 0" in world.status.condition("Ready").message
    assert world.capacity() == 1
    keep_promises(world, 0)
    world.change(rollout={"maxSurge": 0})
    assert_settled(world.run(80), 1)


@pytest.mark.parametrize(
    ("broken", "mended"),
    [
        ({"model": HEAVY}, {"model": ONE}),
        ({"model": MISSING}, {"model": ONE}),
        ({"thinker": {"engineArgs": ["--bad"]}}, {"thinker": None}),
    ],
)
def test_a_pipeline_that_never_worked_gives_its_only_gpu_to_the_mended_one(broken, mended):
    world = Simulation(gpus=1, **broken).run(40)
    assert world.status.condition("Stalled").status == "True"
    world.change(**mended)
    assert world.run(2).status.condition("Stalled").status == "False"
    assert_settled(world.run(60), 1)


def test_with_no_surge_reverting_recovers_from_a_thinker_that_cannot_start():
    world = serving(1, surge=0)
    world.change(model=HEAVY)
    assert world.run(100).reason() == "OutOfMemory"
    assert world.status.condition("Available").status == "False"
    world.change(model=ONE)
    assert_settled(world.run(60), 1)


def test_the_old_revision_is_mended_and_scaled_while_a_change_is_stuck():
    world = serving(1, gpus=4)
    old = world.status.revision
    world.change(model=HEAVY)
    world.run(40)
    world.stop(next(p for p in world.processes if (p.pod.tier, p.pod.revision) == ("thinker", old)))
    assert world.run(40).capacity() == 1
    world.change(thinker={"replicas": 3})
    assert world.run(40).capacity() == 3


@pytest.mark.parametrize(
    "change",
    [
        {"media": {"limits": {"maxMedia": 3}}},
        {"auth": {"apiKeySecretRef": {"name": "keys"}}},
        {"preprocessor": {"image": "example.test/preprocessor:2"}},
        {"preprocessor": {"resources": {"limits": {"cpu": 8}}}},
        {"model": {"servedName": "other-name"}},
    ],
)
def test_a_change_to_the_front_restarts_no_thinker(change):
    world = serving(2)
    thinkers, preprocessors = world.pods("thinker"), world.pods("preprocessor")
    keep_promises(world, 2)
    world.change(**change)
    assert world.run(2).reason() == "RollingOut"
    assert_settled(world.run(60), 2)
    assert world.pods("thinker") == thinkers
    assert not set(world.pods("preprocessor")) & set(preprocessors)


@pytest.mark.parametrize("surge", [0, 1])
def test_an_idle_pipeline_tries_one_new_thinker_and_goes_back_to_zero(surge):
    world = Simulation(gpus=1, thinker=IDLE, rollout={"maxSurge": surge}).run(100)
    assert world.reason() == "ScaledToZero"
    keep_promises(world, 0)
    world.change(model=TWO)
    ready = []
    world.watchers.append(lambda world: ready.extend(p for p in world.pods("thinker") if p.ready))
    assert_settled(world.run(80), 0)
    assert {pod.revision for pod in ready} == {world.status.revision}


@pytest.mark.parametrize("surge", [0, 1])
@pytest.mark.parametrize(
    ("model", "idle", "woken"),
    [(HEAVY, "OutOfMemory", "ThinkerFailed"), (MISSING, "ModelNotFound", "ModelNotFound")],
)
def test_an_idle_pipeline_with_one_gpu_still_wakes_its_old_model_when_the_new_cannot_start(
    surge, model, idle, woken
):
    world = Simulation(gpus=1, thinker=IDLE, rollout={"maxSurge": surge}).run(100)
    world.change(model=model)
    assert world.run(60).reason() == idle
    world.load = {"thinker": 0.2}
    assert (world.run(40).capacity(), world.reason()) == (1, woken)
    world.change(model=TWO)
    world.load = {}
    assert_settled(world.run(160), 0)


@pytest.mark.parametrize(
    ("broken", "mended"),
    [
        ({"model": HEAVY}, {"model": TWO}),
        ({"thinker": {"engineArgs": ["--bad"]}}, {"thinker": {"engineArgs": None}}),
    ],
)
def test_a_pipeline_that_began_at_zero_and_fails_gives_its_only_gpu_to_the_mended_one(
    broken, mended
):
    world = Simulation(gpus=1, **merged(broken, {"thinker": {"replicas": 0}})).run(20)
    world.change(thinker={"replicas": 1})
    assert world.run(40).reason() == "OutOfMemory"
    world.change(**mended)
    assert_settled(world.run(80), 1)


def test_a_pipeline_held_at_zero_changes_model_without_starting_a_thinker():
    world = Simulation(thinker={"replicas": 0}).run(20)
    keep_promises(world, 0)
    world.watchers.append(lambda world: world.pods("thinker") and pytest.fail())
    world.change(model=TWO)
    assert world.run(40).reason() == "ScaledToZero"
    assert [revision.source for revision in world.status.revisions] == [TWO["source"]]


@pytest.mark.parametrize("seed", [*range(10), 109])
def test_changes_that_interrupt_each_other_keep_the_promises_and_settle(seed):
    chance = random.Random(seed)
    thinkers, surge = chance.choice([(1, 1), (2, 1), (4, 1), (4, 2), (3, 0), (5, 0)])
    world = serving(thinkers, surge)
    keep_promises(world, thinkers - (not surge))
    for _ in range(5):
        name = chance.choice(["one", "two", "three", "four", "missing", "heavy"])
        world.change(model={"source": f"hf://acme/{name}"})
        world.run(chance.choice([2, 6, 24, 30, 50, 70]))
    world.change(model=chance.choice([ONE, TWO]))
    assert_settled(world.run(80 + 40 * thinkers), thinkers)
