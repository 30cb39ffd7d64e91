"""A rollout that is held, and one that is turned back, on a virtual clock."""

import pytest

from omnipipe_operator.decisions.canary import clearly_worse
from omnipipe_operator.decisions.observed import Outcomes
from tests.operator.test_rollouts import ONE, TWO, assert_settled, keep_promises, serving

FLAKY = {"source": "hf://acme/flaky"}


def share(world):
    """Of the traffic that goes to the spec's revision."""
    endpoints = world.endpoints()
    return sum(pod.revision == world.status.revision for pod in endpoints) / len(endpoints)


@pytest.mark.parametrize(
    ("thinkers", "surge", "canaries", "olds"),
    [(1, 1, 1, 1), (4, 1, 1, 3), (4, 0, 1, 3), (4, 3, 2, 2), (2, 1, 2, 1)],
)
@pytest.mark.parametrize("ending", [{"rollout": {"canaryReplicas": None}}, {"model": ONE}])
def test_a_canary_is_held_with_its_share_until_it_is_promoted_or_reverted(
    thinkers, surge, canaries, olds, ending
):
    world = serving(thinkers, surge)
    world.traffic = 5
    keep_promises(world, thinkers - (not surge))
    world.change(model=TWO, rollout={"canaryReplicas": canaries})
    assert world.run(160).reason() == "Canary"
    assert [each.ready_thinkers for each in world.status.revisions] == [canaries, olds]
    assert share(world) == pytest.approx(canaries / (canaries + olds), abs=0.02)
    writes = world.writes
    assert world.run(40).writes == writes
    world.change(**ending)
    assert_settled(world.run(80 + 40 * thinkers), thinkers)


@pytest.mark.parametrize("rollout", [{"canaryReplicas": 1}, {}])
def test_a_revision_with_clearly_more_errors_gives_its_traffic_back_for_good(rollout):
    world = serving(4)
    world.traffic = 4
    keep_promises(world, 3)
    world.change(model=FLAKY, rollout=rollout)
    assert world.run(120).reason() == "RevisionRejected"
    assert "ended in a server error, against 0 of" in world.status.condition("Ready").message
    assert (share(world), world.capacity(), len(world.pods())) == (0, 4, 6)

    world.restart_operator()
    world.change(thinker={"replicas": 3}, rollout={"canaryReplicas": None})
    assert (world.run(60).reason(), share(world)) == ("RevisionRejected", 0)
    world.change(model=TWO)
    assert_settled(world.run(200), 3)


def test_a_rejected_revision_is_tried_again_with_other_settings():
    world = serving(2)
    world.traffic = 4
    world.change(model=FLAKY, rollout={"canaryReplicas": 1})
    assert world.run(100).reason() == "RevisionRejected"
    world.traffic = 0
    world.change(thinker={"engineArgs": ["--mended"]})
    assert world.run(80).reason() == "Canary"


@pytest.mark.parametrize(
    ("new", "old", "worse"),
    [
        ((0, 5), (20, 0), True),
        ((900, 100), (3000, 30), True),
        ((0, 4), (1000, 0), False),  # too few errors
        ((9800, 200), (10000, 0), False),  # too small a difference
        ((10, 10), (12, 6), False),  # may be chance
        ((50, 50), (150, 150), False),  # both fail
        ((0, 50), (0, 0), False),  # nothing to compare with
    ],
)
def test_what_counts_as_clearly_worse(new, old, worse):
    assert clearly_worse(Outcomes(*new), Outcomes(*old)) == worse
