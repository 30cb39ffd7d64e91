"""What open calls mean for scaling and for rollouts, on a virtual clock."""

import pytest

from omnipipe_operator.cluster import readings
from tests.operator.simulation import Simulation
from tests.operator.test_rollouts import IDLE, MISSING, TWO, assert_settled, keep_promises, serving

DRAIN_TIMEOUT = 100
CHANGE = {"model": TWO, "rollout": {"drainTimeout": DRAIN_TIMEOUT}}


def call(world, load=0):
    """Opens a call on each preprocessor that serves. Together they keep `load` thinkers busy."""
    holders = [each for each in world.processes if each.pod in world.endpoints()]
    for each in holders:
        each.calls, each.call_load = 1, load / len(holders)
    return holders


def hang_up(holders):
    for each in holders:
        each.calls = each.call_load = 0


def thinkers_of(world, revision):
    return sum(pod.serves for pod in world.pods("thinker", revision))


def test_the_operator_reads_how_many_calls_are_open():
    page = b'omnipipe_load{tier="thinker"} 0.0\nomnipipe_calls_open 3.0\nomnipipe_calls_total 9\n'
    assert readings.parse(page).calls == 3


def test_a_silent_call_wakes_a_thinker_and_keeps_it():
    world = Simulation(thinker=IDLE).run(100)
    assert world.reason() == "ScaledToZero"
    holders = call(world)
    assert world.run(30).capacity() == 1
    keep_promises(world, 1)
    world.stop(holders[0])  # the call on a pod that drains counts too
    hang_up(holders[1:])
    world.run(80).watchers.clear()
    hang_up(holders)
    assert world.run(50).reason() == "ScaledToZero"


def test_the_limits_of_calls_replace_only_preprocessors_even_of_an_old_revision():
    world = serving()
    old, thinkers = world.status.revision, world.pods("thinker")
    world.change(model=MISSING, calls={"maxCalls": 7, "callIdleTimeout": "1m"})
    world.run(60)
    assert world.pods("thinker", old) == thinkers
    flags = [set(each.container["args"]) for each in world.processes if each.pod.serves]
    assert sum({"--max-calls=7", "--call-idle-timeout=60.0"} <= each for each in flags) == 2


@pytest.mark.parametrize("surge", [0, 1])
def test_an_old_revision_keeps_the_thinkers_that_its_calls_keep_busy(surge):
    world = serving(4, surge)
    old, holders = world.status.revision, call(world, load=2.5)
    keep_promises(world, 2 + surge)
    world.watchers.append(lambda w: len(w.pods("thinker")) <= 4 + surge or pytest.fail())
    world.change(model=TWO)
    assert thinkers_of(world.run(130), old) == 3
    assert "live calls" in world.status.condition("Reconciling").message
    hang_up(holders[1:])
    assert thinkers_of(world.run(70), old) == 2
    hang_up(holders)
    assert_settled(world.run(140), 4)


def test_the_last_old_thinker_outlasts_the_last_call():
    world = serving()
    old = world.status.revision
    call(world)
    keep_promises(world, 1)
    world.change(**CHANGE)
    assert (world.run(DRAIN_TIMEOUT).reason(), thinkers_of(world, old)) == ("Serving", 1)
    assert_settled(world.run(80), 1)


def test_an_only_gpu_changes_hands_once_no_call_is_open():
    world = serving(surge=0)
    holders = call(world)
    keep_promises(world, 1)
    world.change(**CHANGE)
    world.run(DRAIN_TIMEOUT - 20).watchers.clear()
    hang_up(holders)
    assert_settled(world.run(80), 1)


@pytest.mark.parametrize(("thinkers", "surge"), [(1, 0), (2, 0), (2, 1)])
def test_callers_who_keep_arriving_do_not_hold_up_a_rollout_for_ever(thinkers, surge):
    world = serving(thinkers, surge)
    world.watchers.append(lambda world: call(world, load=3 * thinkers))
    world.change(model=TWO, rollout={"drainTimeout": 30})
    assert_settled(world.run(130 * thinkers), thinkers)
