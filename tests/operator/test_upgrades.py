"""What an upgrade of the operator does to the pipelines that it finds."""

import copy

import pytest

from omnipipe.protocol.settings import MediaLimits, MediaOptions
from omnipipe_operator.api.pipeline import TIERS
from omnipipe_operator.children import names, pods, releases
from omnipipe_operator.children.revision import Images
from tests.operator import first_release
from tests.operator.simulation import Cluster, Simulation
from tests.operator.test_reconciling import EVERY_POD_OPTION
from tests.operator.test_rollouts import HEAVY, TWO, assert_settled, keep_promises

PINNED = {"runtimeVersion": "0.1.0"}
KEYS = {"auth": {"apiKeySecretRef": {"name": "keys"}}}
KEPT = {
    "bare": PINNED,
    "a tag that is no version": {"runtimeVersion": "5f3a9c1", **KEYS},
    "a private numbering": {"runtimeVersion": "7.2", "model": {"cacheClaim": "cache"}},
    "images of its own": {tier: {"image": f"r.test/{tier}:1.0"} for tier in TIERS},
    "a claim": PINNED | {"model": {"source": "pvc://models/a"}, "thinker": {"gpus": 0}},
    "everything": PINNED
    | KEYS
    | {
        "model": {
            "source": "s3://bucket/a",
            "secretRef": {"name": "s3"},
            "cacheClaim": "cache",
            "contextLength": 4096,
            "version": "2",
            "servedName": "a$b",
        },
        "thinker": {"gpus": 2, "speech": True, "engineArgs": ["--a=1"], "pod": EVERY_POD_OPTION},
        "preprocessor": {"replicas": 1, "resources": {"limits": {"cpu": "1500m"}}},
        "media": {
            "options": {"imageMaxPixels": 9000, "useAudioInVideo": False, "videoFps": 1.5},
            "limits": {"maxMedia": 3, "maxQueueBytes": "1Gi"},
            "allowedHosts": ["a.example"],
        },
        "rollout": {"drainTimeout": "90s", "maxSurge": 0},
    },
}


@pytest.fixture(scope="module")
def first():
    histories = {name: [spec] for name, spec in KEPT.items()}
    histories |= {path: [spec | PINNED] for path, spec in first_release.examples().items()}
    return first_release.run(histories | {"unpinned": [{}], "stuck": [PINNED, {"model": HEAVY}]})


def templates(world):
    return {d["metadata"]["name"]: d["spec"]["template"] for d in world.of_kind("Deployment")}


def arguments(world, tier):
    containers = (each["spec"]["containers"][0] for each in templates(world).values())
    return [argument for c in containers if c["name"] == tier for argument in c["args"]]


@pytest.mark.parametrize("name", KEPT)
def test_a_pinned_pipeline_of_the_first_release_keeps_its_pods(first, name):
    world = first_release.taken_over(first["stored"][name])
    before = templates(world), world.pods()
    world.run(20)
    assert (templates(world), world.pods()) == before
    assert (world.reason(), world.of_kind("Job"), world.events) == ("Serving", [], [])


def test_the_first_releases_examples_keep_their_spec_pods_and_services(first):
    def state(world):
        services = {each["metadata"]["name"]: each["spec"] for each in world.of_kind("Service")}
        return copy.deepcopy((world.manifest["spec"], templates(world), world.pods(), services))

    examples = [name for name in first["stored"] if name.startswith("examples/")]
    assert len(examples) == 5
    for name in examples:
        world = first_release.taken_over(first["stored"][name])
        before, reason = state(world), world.reason()
        world.run(20)
        assert state(world) == before, name
        assert (world.reason(), world.events) == (reason, []), name


@pytest.mark.parametrize("name", KEPT)
def test_an_older_runtime_gets_no_flag_or_job_that_it_lacks_and_the_status_says_so(first, name):
    world = first_release.taken_over(first["stored"][name]).run(4)
    world.change(model=TWO, allowedOrigins=["*"], thinker={"stallTimeout": 30})
    assert world.run(80).reason() == "RuntimeTooOld"
    assert "--stall-timeout" in world.status.condition("Ready").message
    assert (world.capacity(), world.of_kind("Job")) == (1, [])
    for tier in TIERS:
        given = {each.partition("=")[0] for each in arguments(world, tier) if each.startswith("--")}
        assert {each.replace("--no-", "--") for each in given} <= {"--", *first["flags"][tier]}

    world.change(runtimeVersion="0.2.0")
    assert world.run(140).reason() == "Serving"
    assert "--allowed-origins=*" in arguments(world, "preprocessor")


def test_the_first_release_is_given_every_media_flag_that_it_has(first):
    for name in (*MediaOptions.model_fields, *MediaLimits.model_fields):
        flag = "--" + name.replace("_", "-")
        assert releases.lacks(releases.FIRST, flag) == (flag not in first["flags"]["preprocessor"])


def test_an_unpinned_pipeline_of_the_first_release_waits_its_turn_and_then_rolls_out(first):
    world = first_release.taken_over(first["stored"]["unpinned"])
    before = world.pods()
    keep_promises(world, 1)
    world.cluster.fleet.concurrent_upgrades = 0
    assert (world.run(60).pods(), world.reason()) == (before, "Serving")
    assert world.status.condition("Reconciling").reason == "UpgradeWaiting"
    world.cluster.fleet.concurrent_upgrades = 1
    assert_settled(world.run(100), 1)
    assert not set(world.pods()) & set(before)


def test_a_rollout_that_the_first_release_left_stuck_still_gets_new_keys(first):
    world = first_release.taken_over(first["stored"]["stuck"])
    keep_promises(world, 1)
    world.change(**KEYS)
    world.run(60)
    serving = [each for each in world.processes if each.pod in world.endpoints()]
    assert all("--api-keys=/omnipipe/api-keys" in each.container["args"] for each in serving)


def test_a_changed_constant_restarts_no_pod_until_the_spec_changes_them(monkeypatch):
    world = Simulation(runtimeVersion="0.2.0").run(40)
    before = set(world.pods())
    monkeypatch.setattr(pods, "_EXIT_SECONDS", 16)
    world.change(thinker={"replicas": 2})
    assert_settled(world.run(60), 2)
    assert before < set(world.pods())
    world.change(thinker={"engineArgs": ["--new"]})
    assert_settled(world.run(100), 2)
    assert before & set(world.pods()) == set(world.pods("preprocessor"))


def test_a_tag_that_was_the_operators_own_keeps_its_release_after_an_upgrade():
    cluster = Cluster(images=Images("r.test", "abc", "abc"))
    world = Simulation(cluster=cluster, runtimeVersion="abc", allowedOrigins=["*"]).run(40)
    before = world.pods()
    cluster.images = Images("r.test", "def", "def")
    assert (world.run(40).pods(), world.reason()) == (before, "Serving")
    world.change(model=TWO)
    assert world.run(100).reason() == "Serving"
    assert {d["metadata"]["labels"][names.RELEASE] for d in world.of_kind("Deployment")} == {"0.2"}


def test_an_upgrade_rolls_out_a_few_pipelines_at_a_time_and_a_users_change_does_not_wait():
    cluster = Cluster()
    cluster.fleet.concurrent_upgrades = 2
    *worlds, changed = [Simulation(cluster=cluster, name=f"p{number}") for number in range(4)]
    cluster.run(40)
    rolling = []
    changed.watchers.append(
        lambda _: rolling.append(sum(len(each.status.revisions) > 1 for each in worlds))
    )
    for world in worlds:
        keep_promises(world, 1)
    cluster.images = Images(version="0.2.1")
    cluster.run(4)
    changed.change(model=TWO)
    cluster.run(4)
    assert len(changed.status.revisions) == 2
    cluster.run(120)
    assert max(rolling) == 2
    for world in (*worlds, changed):
        assert {each.container["image"].rpartition(":")[2] for each in world.processes} == {"0.2.1"}
        assert (world.reason(), world.status.upgrade) == ("Serving", "")
