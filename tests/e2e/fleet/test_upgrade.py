"""From the chart and images of the last release to the present, with pipelines in use."""

from contextlib import ExitStack

import pytest

from testbed import last_release
from testbed import tiny as checkpoints
from tests.checkpoint.hub import hub_server
from tests.e2e.building import REUSE, ROLES
from tests.e2e.pipelines import serves, tiny
from tests.e2e.release import Release
from tests.e2e.traffic import Traffic, ask
from tests.e2e.waiting import eventually

KEY = "key-of-search"


@pytest.fixture(scope="module")
def last_chart(images, tmp_path_factory):
    """Also builds that release's images."""
    folder = last_release.unpack(tmp_path_factory.mktemp("last-release"))
    for role in () if REUSE else ROLES:
        images.build(role, f"images/{role}/Dockerfile", tag=last_release.VERSION, context=folder)
    return folder / "charts/omnipipe"


@pytest.fixture(scope="module")
def hub(host):
    with hub_server(host) as server:
        server.publish("acme/tiny", checkpoints.checkpoint("smolvlm"))
        yield server


@pytest.fixture(scope="module")
def pipelines(release, last_chart, module_space, storage, hub):
    """The last release starts one that is pinned to it, and two that follow the operator."""
    release.uninstall()
    module_space.kubectl("delete", "crd/omnipipelines.omnipipe.dev")
    release.install(f"image.tag={last_release.VERSION}", chart=last_chart)
    module_space.secret("keys", {"search": KEY})
    module_space.secret("hub", hub.env)
    storage.empty_claim(module_space, "cache")
    auth = {"apiKeySecretRef": {"name": "keys"}}
    cached = {"source": "hf://acme/tiny", "secretRef": {"name": "hub"}, "cacheClaim": "cache"}
    in_percent = {"autoscaling": {"maxReplicas": 2, "targetLoad": 70}}
    stored = [
        tiny(module_space, "pinned", runtimeVersion=last_release.VERSION, auth=auth),
        tiny(module_space, "cached", model=cached),
        tiny(module_space, "scaled", thinker=in_percent),
    ]
    yield [each.settled(600) for each in stored]
    release.install()


def image_tag(pod):
    return pod["spec"]["containers"][0]["image"].rpartition(":")[2]


def tags(pipeline):
    return set(map(image_tag, pipeline.pods()))


def test_an_upgrade_spares_pinned_pipelines_and_rolls_out_the_others_in_turn(
    pipelines, release, images, hub
):
    pinned, cached, scaled = pipelines
    processes, specs = pinned.processes(), [each.manifest["spec"] for each in pipelines]
    greetings = [ask(each.client(KEY)).text for each in pipelines]
    commit = cached.status["commit"]
    hub.publish("acme/tiny", checkpoints.checkpoint("smolvlm", seed=1))  # The branch moves on.

    def upgraded():
        ready = (map(image_tag, filter(serves, each.pods("thinker"))) for each in (cached, scaled))
        has_begun = all(images.tag in tags(each) for each in (cached, scaled))
        if has_begun and not any(images.tag in each for each in ready):
            pytest.fail("the second rollout began before the first had a thinker")
        return tags(cached) == tags(scaled) == {images.tag}

    with ExitStack() as stack:
        for each in pipelines:
            stack.enter_context(Traffic(each.client(KEY), clients=1, pause=0.5))
        release.install("concurrentUpgrades=1")
        eventually(upgraded, 1200, period=1)
        for each in pipelines:
            each.settled()

    assert pinned.processes() == processes
    assert [each.manifest["spec"] for each in pipelines] == specs
    assert [ask(each.client(KEY)).text for each in pipelines] == greetings
    assert cached.status["commit"] == commit
    assert hub.downloads.count("model.safetensors") == 1
    assert "targetLoad" in scaled.status["warnings"][0]


def test_the_last_runtime_starts_under_the_present_operator(pipelines, release):
    pinned = pipelines[0]
    release.install("concurrentUpgrades=1")
    before = set(pinned.pod_names())
    with Traffic(pinned.client(KEY)):
        pinned.change(rollout={"drainTimeout": "5m"}).settled()
        assert before.isdisjoint(pinned.pod_names())
        assert tags(pinned) == {last_release.VERSION}

        processes = pinned.processes()
        message = pinned.change(thinker={"stallTimeout": "1m"}).reported("RuntimeTooOld")
        assert "--stall-timeout" in message
        pinned.change(thinker={"stallTimeout": None}).settled()
    assert pinned.processes() == processes


def test_a_reinstall_in_another_namespace_restarts_no_pod(pipelines, cluster, release, images):
    release.install("concurrentUpgrades=1")
    processes = [each.settled().processes() for each in pipelines]
    moved = Release(cluster, images, "omnipipe-moved")
    with Traffic(pipelines[0].client(KEY)):
        release.uninstall()
        try:
            moved.install()
            # The status follows the new generation, so the new operator is at work.
            for each in pipelines:
                each.change(rollout={"maxSurge": 2}).settled()
            moved.uninstall()
        finally:
            cluster.delete("Namespace", moved.kube.namespace)
    assert [each.processes() for each in pipelines] == processes
