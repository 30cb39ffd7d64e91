"""The Jobs on the cache claim, on a virtual clock."""

import pytest

from tests.operator.simulation import COMMIT, Cluster, Simulation
from tests.operator.test_rollouts import MISSING, TWO, keep_promises

CACHED = {"cacheClaim": "cache"}


def kept(world):
    """By the latest clean-up."""
    containers = [job["spec"]["template"]["spec"]["containers"][0] for job in world.of_kind("Job")]
    latest = [each for each in containers if each["command"] == ["omnipipe", "prune"]][-1]
    return [each.removeprefix("--keep=") for each in latest["args"] if each.startswith("--keep=")]


def test_no_gpu_is_held_until_a_job_has_the_weights_and_the_status_shows_how_far_it_is():
    world = Simulation(model=CACHED, thinker={"speech": True}).run(34)
    assert (world.reason(), world.pods("thinker")) == ("Downloading", [])
    assert world.status.revisions[0].weights == "53% of 1 GiB"
    (job,) = world.of_kind("Job")
    assert "nvidia" not in str(job["spec"]["template"]["spec"]["containers"])
    assert "thinker-token" not in str(job)

    assert (world.run(80).reason(), world.status.commit) == ("Serving", COMMIT)
    assert world.status.cold_start.weights_job == 60
    world.objects = {key: m for key, m in world.objects.items() if key[0] != "Job"}
    assert (world.run(20).of_kind("Job"), world.reason()) == ([], "Serving")


@pytest.mark.parametrize("surge", [0, 1])
def test_a_rollout_gives_up_no_thinker_before_the_weights_and_cleans_up_after_it(surge):
    world = Simulation(model=CACHED, rollout={"maxSurge": surge}).run(120)
    thinkers = world.pods("thinker")
    keep_promises(world, surge)
    world.change(model=TWO)
    assert (world.run(56).reason(), world.capacity()) == ("Downloading", 1)
    assert world.pods("thinker") == thinkers
    assert world.run(100).reason() == "Serving"
    assert kept(world) == [f"hf://acme/two@{COMMIT}"]


def test_a_clean_up_spares_what_other_pipelines_use_in_the_claim():
    cluster = Cluster()
    Simulation(cluster=cluster, name="elsewhere", model={"source": "hf://a/b", "cacheClaim": "c"})
    world = Simulation(cluster=cluster, model=CACHED).run(60)
    Simulation(cluster=cluster, name="later", model=CACHED | {"source": "hf://acme/two@dev"})
    assert kept(world.run(40)) == [f"hf://acme/one@{COMMIT}", "hf://acme/two"]


def test_a_download_that_fails_is_reported_and_the_old_revision_serves():
    world = Simulation(model=CACHED, rollout={"maxSurge": 0}).run(120)
    keep_promises(world, 1)
    world.change(model=MISSING)
    assert world.run(100).reason() == "ModelNotFound"


def test_a_claim_that_is_added_is_filled_before_any_thinker_is_replaced():
    world = Simulation(rollout={"maxSurge": 0}).run(40)
    thinkers = world.pods("thinker")
    world.change(model=CACHED)
    assert world.run(56).pods("thinker") == thinkers
    assert world.run(60).reason() == "Serving"
    assert not set(world.pods("thinker")) & set(thinkers)


def test_a_wake_during_the_first_download_takes_no_gpu():
    world = Simulation(model=CACHED, thinker={"replicas": 0}).run(20)
    world.change(thinker={"replicas": 1})
    assert world.run(20).pods("thinker") == []
    assert world.run(80).capacity() == 1
