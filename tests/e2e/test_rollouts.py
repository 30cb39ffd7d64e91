"""Changes to a pipeline that is in use. Each test's Traffic asserts that no request failed."""

import time

import pytest

from omnipipe_operator.children import names
from omnipipe_operator.children.runtime import DRAIN_DELAY
from testbed.cluster.resources import conditions
from tests.e2e.building import ROLES
from tests.e2e.pipelines import ONE_GPU, tiny
from tests.e2e.traffic import Traffic, ask
from tests.e2e.waiting import eventually


@pytest.fixture(scope="module")
def _omni(module_space):
    return tiny(module_space)


@pytest.fixture
def omni(_omni):
    return _omni.settled()


def test_a_change_of_model_replaces_both_tiers(omni):
    before, revision = ask(omni.client()).text, omni.status["revision"]
    with Traffic(omni):
        omni.change(model={"source": "pvc://models/two"}).settled()
    assert ask(omni.client()).text != before
    assert revision not in {pod["metadata"]["labels"][names.REVISION] for pod in omni.pods()}


@pytest.mark.thorough
def test_a_change_of_settings_replaces_only_the_tier_that_has_them(omni):
    thinkers, preprocessors = omni.processes("thinker"), omni.processes("preprocessor")
    with Traffic(omni):
        omni.change(media={"limits": {"maxMedia": 7}}).settled()
        assert omni.processes("thinker") == thinkers
        assert omni.processes("preprocessor") != preprocessors

        preprocessors = omni.processes("preprocessor")
        omni.change(thinker={"engineArgs": ["--chunked-prefill-size=64"]}).settled()
        assert omni.processes("thinker") != thinkers
        assert omni.processes("preprocessor") == preprocessors


@pytest.mark.parametrize(
    ("folder", "reason", "words"),
    [
        ("absent", "ModelNotFound", "absent"),
        pytest.param("cut", "ModelBroken", "A thinker cannot start", marks=pytest.mark.thorough),
    ],
)
def test_a_change_that_cannot_start_leaves_the_old_model_serving(
    omni, storage, folder, reason, words
):
    storage.run("cp -rT models/one models/cut; truncate -s 9999 models/cut/model.safetensors")
    source, processes = omni.manifest["spec"]["model"]["source"], omni.processes()
    with Traffic(omni) as traffic:
        message = omni.change(model={"source": f"pvc://models/{folder}"}).reported(reason)
        assert words in message and f"still serves {source}" in message
        row = omni.space.kubectl("get", "omnipipeline", "--no-headers").split()
        assert row[:4] == ["omni", "False", reason, "True"]
        assert words in " ".join(omni.space.kubectl("describe", "omnipipeline").split())
        traffic.goes_on()
        omni.change(model={"source": source}).settled()
    assert omni.processes() == processes


def test_a_helm_upgrade_restarts_no_pod_of_the_pipeline(omni, release):
    processes, leader = omni.processes(), release.holder()
    with Traffic(omni):
        notes = release.install(f"podAnnotations.upgraded=at-{time.time():.0f}")
        eventually(lambda: release.holder() not in ("", leader))
        eventually(lambda: release.metric("omnipipe_operator_reconciles_total", result="ok"))
    assert "kubectl wait" in notes
    assert omni.processes() == processes


@pytest.mark.thorough
def test_a_helm_upgrade_to_another_runtime_rolls_out_all_but_pinned_pipelines(
    omni, space, release, images
):
    tag = f"{images.tag}-next"
    images.provide(ROLES[1:], tag)
    pinned = tiny(space, runtimeVersion=images.tag).settled()
    processes, revision = pinned.processes(), omni.status["revision"]
    try:
        with Traffic(omni):
            release.install(f"runtimeVersion={tag}")
            eventually(lambda: omni.status["revision"] != revision)
            omni.settled()
        running = {pod["spec"]["containers"][0]["image"] for pod in omni.pods()}
        assert running == {images.name(role, tag) for role in ROLES[1:]}
        assert pinned.processes() == processes
    finally:
        release.install()


@pytest.mark.thorough
def test_with_one_gpu_a_surge_is_reported_and_with_none_requests_wait(space, fake_gpus):
    fake_gpus(1)
    omni = tiny(space, thinker=ONE_GPU).settled()
    before = ask(omni.client()).text
    with Traffic(omni) as traffic:
        message = omni.change(model={"source": "pvc://models/two"}).reported("NoGPUFree")
        assert "set rollout.maxSurge to 0" in message
        omni.change(rollout={"maxSurge": 0})
        eventually(lambda: conditions(omni.manifest)["Available"]["reason"] == "NoThinker")
        omni.settled()
    assert traffic.longest > DRAIN_DELAY["thinker"]
    assert ask(omni.client()).text != before


@pytest.mark.thorough
def test_several_thinkers_move_over_one_at_a_time(space, fake_gpus):
    fake_gpus(3)
    thinker = ONE_GPU | {"replicas": 2}
    omni = tiny(space, thinker=thinker, preprocessor={"replicas": 2}).settled()
    seen = []

    def moved():
        seen.append(omni.status["revisions"])
        return [each["source"] for each in seen[-1]] == ["pvc://models/two"]

    with Traffic(omni):
        omni.change(model={"source": "pvc://models/two"})
        eventually(moved, 600)
        omni.settled()
    serving = [[each["readyThinkers"] for each in state if each["serving"]] for state in seen]
    assert [1, 1] in serving
    assert min(map(sum, serving)) == 2
    assert not omni.events("NoGPUFree")
