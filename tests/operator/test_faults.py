"""Things that go wrong around a pipeline, on a virtual clock."""

import pytest

from omnipipe_operator.children import names
from omnipipe_operator.decisions.workloads import ROOM_SECONDS
from tests.operator.simulation import Cluster, Simulation
from tests.operator.test_argocd import health
from tests.operator.test_rollouts import HEAVY, IDLE, TWO, assert_settled, keep_promises, serving


def stuck():
    world = serving()
    old = world.status.revision
    world.change(model=HEAVY)
    assert world.run(40).reason() == "OutOfMemory"
    return world, old


def process(world, tier):
    return next(each for each in world.processes if each.pod.tier == tier and each.pod.live)


def test_the_revision_that_serves_a_stuck_rollout_gets_new_keys_and_limits():
    world, old = stuck()
    thinkers = world.pods("thinker", old)
    keep_promises(world, 1)
    world.change(auth={"apiKeySecretRef": {"name": "k"}}, media={"limits": {"maxMedia": 3}})
    world.run(60)
    wanted = {"--api-keys=/omnipipe/api-keys", "--max-media=3", "hf://acme/one"}
    fronts = [each for each in world.processes if each.pod in world.endpoints()]
    assert [wanted <= set(each.container["args"]) for each in fronts] == [True, True]
    assert world.pods("thinker", old) == thinkers


@pytest.mark.parametrize("lost", ["omni-preprocessor-", "omni-thinker-", "omni"])
def test_deleted_children_of_that_revision_come_back_and_take_no_other_with_them(lost):
    world, old = stuck()
    before, thinkers = {key: m["spec"] for key, m in world.objects.items()}, world.pods("thinker")
    world.objects = {key: m for key, m in world.objects.items() if not key[1].startswith(lost)}
    for each in world.processes:
        if f"omni-{each.pod.tier}-".startswith(lost):
            world.stop(each)
    world.restart_operator()
    world.run(60)
    assert {key: m["spec"] for key, m in world.objects.items()} == before
    assert ({pod.revision for pod in world.endpoints()}, world.capacity()) == ({old}, 1)
    assert (world.pods("thinker") == thinkers) == (lost == "omni-preprocessor-")


CHANGES = [{"model": TWO}, {"thinker": {"engineArgs": ["--new"]}}]


@pytest.mark.parametrize("ours", CHANGES)
@pytest.mark.parametrize("theirs", [*CHANGES, {"thinker": {"replicas": 2}}])
def test_a_gpu_that_is_freed_for_a_replacement_goes_to_no_other_pipeline(ours, theirs):
    cluster = Cluster(gpus=2)
    other = Simulation(cluster=cluster, name="other")
    world = Simulation(cluster=cluster, rollout={"maxSurge": 0}).run(40)
    thinker = other.pods("thinker")
    other.change(**theirs)
    assert any(pod.unschedulable for pod in other.run(20).pods("thinker"))
    keep_promises(other, 1)
    world.change(**ours)
    assert_settled(world.run(70), 1)
    assert [pod for pod in other.pods("thinker") if pod.placed] == thinker

    cluster.gpus = 3
    assert other.run(100).reason() == "Serving"
    assert other.status.condition("Reconciling").status == "False"


@pytest.mark.parametrize("source", ["s3://bucket/a", "pvc://models/a"])
def test_a_thinker_cannot_join_with_other_weights_until_the_version_changes(source):
    world = Simulation(model={"source": source}).run(40)
    assert world.status.revisions[0].digest == world.files
    world.files = "2" * 16
    world.change(thinker={"replicas": 2})
    assert (world.run(40).reason(), world.capacity()) == ("WeightsChanged", 1)
    world.change(model={"version": "2"})
    assert (world.run(160).reason(), world.capacity()) == ("Serving", 2)
    assert {each.digest for each in world.processes if each.pod.tier == "thinker"} == {world.files}


def test_thinkers_that_read_different_weights_before_the_pin_are_named():
    world = Simulation(model={"source": "s3://bucket/a"}, thinker={"replicas": 2}).run(40)
    odd = process(world, "thinker")
    odd.digest = "2" * 16
    assert world.run(2).reason() == "WeightsChanged"
    assert odd.pod.name in world.status.condition("Ready").message


@pytest.mark.parametrize("thinkers", [1, 3])
@pytest.mark.parametrize("tier", ["thinker", "preprocessor"])
def test_a_lost_token_is_named_and_replaced_with_no_gpu_to_spare(tier, thinkers):
    world = serving(thinkers, gpus=thinkers)
    keep_promises(world, 0)
    world.secrets.clear()
    world.stop(process(world, tier))
    assert world.run(10).reason() == "TokenLost"
    assert "The Secret omni-thinker-token was deleted" in world.status.condition("Ready").message
    assert_settled(world.run(100 * thinkers), thinkers)
    assert {each.token for each in world.processes} == {world.secrets["omni-thinker-token-1"]}


def test_a_change_after_the_token_was_lost_gives_no_two_tokens_one_name():
    world = serving()
    keep_promises(world, 1)
    world.secrets.clear()
    world.change(model=TWO)
    assert_settled(world.run(100), 1)
    assert list(world.secrets) == ["omni-thinker-token-1"]


def test_api_keys_that_vanish_are_reported():
    world = Simulation(auth={"apiKeySecretRef": {"name": "keys"}}).run(40)
    world.api_keys = 0
    assert world.run(2).reason() == "SecretNotFound"
    assert "The Secret keys is gone" in world.status.condition("Ready").message
    world.api_keys = 1
    assert world.run(2).reason() == "Serving"


def drain(world):
    """Cordons the first node, and evicts its pods as the disruption budgets allow."""
    world.cluster.fleet.draining_nodes.add("first")
    world.cluster.node = "second"

    def evict(world):
        for each in world.processes:
            pods = [pod for pod in world.pods(each.pod.tier) if pod.live]
            budget = world.objects["PodDisruptionBudget", names.child("omni", each.pod.tier)][
                "spec"
            ]
            wanted = world.status.tier(each.pod.tier).desired_replicas
            fewest = budget.get("minAvailable", wanted - budget.get("maxUnavailable", 0))
            if each.pod.live and each.pod.node == "first" and sum(p.ready for p in pods) > fewest:
                world.stop(each)

    evict(world)
    world.watchers.append(evict)


@pytest.mark.parametrize(("thinkers", "preprocessors"), [(1, 1), (1, 2), (2, 2)])
def test_a_drain_never_takes_a_tiers_last_pod_where_there_is_room(thinkers, preprocessors):
    world = serving(thinkers, preprocessors=preprocessors)
    keep_promises(world, 1)
    drain(world)
    assert_settled(world.run(100), thinkers, preprocessors)
    assert {pod.node for pod in world.pods()} == {"second"}
    assert not any(event.warning for event in world.events)


def test_a_drain_with_no_room_for_a_replacement_waits_and_then_goes_on():
    world = serving(gpus=1)
    drain(world)
    assert world.run(ROOM_SECONDS - 10).capacity() == 1
    assert world.status.condition("Reconciling").reason == "NodeDraining"
    assert_settled(world.run(80), 1)
    assert {pod.node for pod in world.pods()} == {"second"}


@pytest.mark.parametrize(("nodes", "surge"), [(None, 1), (set(), 0)])
def test_a_drain_is_not_held_up_for_a_replacement_that_cannot_be_started(nodes, surge):
    world = Simulation(rollout={"maxSurge": surge})
    world.cluster.fleet.draining_nodes = nodes
    budget = world.run(40).objects["PodDisruptionBudget", "omni-thinker"]["spec"]
    assert (budget.get("maxUnavailable"), budget.get("minAvailable")) == (1, None)


@pytest.mark.parametrize("thinker", [IDLE, {"replicas": 0}, {"replicas": 1}])
def test_a_wake_and_a_scale_up_are_healthy_throughout(thinker):
    world = Simulation(thinker=thinker).run(100)
    seen = set()
    world.watchers.append(lambda world: seen.add(health(world)["status"]))
    world.load = {"thinker": 2}
    world.change(thinker={"replicas": 3}, preprocessor={"replicas": 4})
    assert (world.run(100).capacity(), seen) == (3, {"Healthy"})


def test_ready_is_false_when_a_wake_finds_no_gpu_or_the_only_thinker_is_gone():
    world = Simulation(thinker=IDLE).run(100)
    world.cluster.gpus, world.load = 0, {"thinker": 0.2}
    assert world.run(10).reason() == "NoGPUFree"
    world = serving()
    world.stop(process(world, "thinker"))
    assert world.run(4).reason() == "Starting"


def test_a_target_load_that_looks_like_a_percentage_is_warned_of_once():
    world = Simulation(thinker={"autoscaling": {"maxReplicas": 2, "targetLoad": 70}}).run(60)
    (warning,) = [event.message for event in world.events if event.warning]
    assert "For 70%, write 0.7." in warning
    assert (world.status.warnings, world.reason()) == ((warning,), "Serving")


@pytest.mark.parametrize(
    ("thinker", "shown"), [({"autoscaling": {"maxReplicas": 2}}, "Healthy"), ({}, "Degraded")]
)
def test_a_quota_that_refuses_an_added_thinker_stalls_only_a_number_that_was_chosen(thinker, shown):
    world = Simulation(thinker=thinker).run(40)
    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
    world.of_kind("Deployment")[0]["status"] = {"conditions": [failure]}
    assert health(world.run(4))["status"] == shown
    assert [event.reason for event in world.events if event.warning] == ["PodsRefused"]
