import re

import pytest

from omnipipe.protocol.units import GiB
from omnipipe_operator.api.pipeline import TIERS, OmniPipeline
from omnipipe_operator.children import names, pods
from omnipipe_operator.children.revision import Images, Revision
from omnipipe_operator.decisions import plan
from omnipipe_operator.decisions.observed import Observed
from testbed.cluster.resources import resource

IMAGES = Images("r.test", "1.0")


def revision(images=IMAGES, **spec):
    return Revision.of(OmniPipeline.of(resource(**spec)), images)


def pod(tier, **spec):
    return pods.template(revision(**spec), tier)["spec"]


def container(tier, **spec):
    return pod(tier, **spec)["containers"][0]


def mounted(tier, **spec):
    made = pod(tier, **spec)
    volumes = {volume.pop("name"): volume for volume in map(dict, made["volumes"])}
    return {m["mountPath"]: volumes[m["name"]] for m in made["containers"][0]["volumeMounts"]}


def test_upgrading_the_operator_leaves_a_pinned_pipelines_pods_as_they_are():
    """If this digest changes, an upgrade restarts GPU pods that `runtimeVersion` pins."""
    model = {"secretRef": {"name": "token"}, "cacheClaim": "cache", "contextLength": 4096}
    for version in ("1.0", "2.0"):
        pinned = revision(Images("r.test", version), runtimeVersion="0.1.0", model=model)
        assert pods.template(pinned, "thinker")["metadata"]["labels"][names.TEMPLATE] == "f99357f1"


@pytest.mark.parametrize(
    "change",
    [
        {"model": {"source": "hf://acme/one@v2"}},
        {"model": {"version": "2"}},
        {"model": {"contextLength": 1024}},
        {"runtimeVersion": "2.0"},
        {"thinker": {"image": "r.test/other:1"}},
        {"images": Images("r.test", "2.0")},
    ],
)
def test_what_the_tiers_must_agree_on_makes_a_new_revision(change):
    assert revision(**change).name != revision().name


def test_with_images_of_its_own_a_pipeline_ignores_the_operators_version():
    own = {tier: {"image": f"r.test/{tier}:mine"} for tier in TIERS}
    assert revision(Images("r.test", "2.0"), **own).name == revision(**own).name


@pytest.mark.parametrize(
    ("model", "kept"), [({"contextLength": 9}, True), ({"version": "2"}, False)]
)
def test_a_new_revision_keeps_the_commit_unless_the_model_changes(model, kept):
    old = {"name": "old", "source": "hf://acme/one", "commit": "c" * 40}
    pipeline = OmniPipeline.of(resource(model=model) | {"status": {"revisions": [old]}})
    wanted = plan.desired(pipeline, Observed(), {}, IMAGES)
    pins = [each["data"] for each in wanted.apply if each["kind"] == "ConfigMap"]
    assert pins == [{"commit": "c" * 40}] * kept


def test_gpus_set_the_limit_the_toleration_the_parallelism_and_the_image():
    two = pod("thinker", thinker={"gpus": 2})
    assert two["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 2}
    assert two["tolerations"][0]["key"] == "nvidia.com/gpu"
    assert "--gpus=2" in two["containers"][0]["args"]
    assert two["containers"][0]["image"] == "r.test/omnipipe-thinker:1.0"
    assert mounted("thinker")["/dev/shm"] == {"emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}}

    none = pod("thinker", thinker={"gpus": 0})
    assert none["containers"][0]["image"] == "r.test/omnipipe-thinker-cpu:1.0"
    assert "nvidia" not in str(none) + str(pod("preprocessor"))


def test_the_talker_is_loaded_only_when_speech_is_asked_for():
    def speech_flags(**thinker):
        arguments = pod("thinker", thinker=thinker)["containers"][0]["args"]
        return [each for each in arguments if "speech" in each]

    assert speech_flags(speech=True) == ["--speech"]
    assert speech_flags() == []


def test_a_mig_slice_takes_the_whole_gpus_place():
    limits = {"nvidia.com/mig-3g.40gb": 1}
    made = container("thinker", thinker={"resources": {"limits": limits}})
    assert made["resources"]["limits"] == limits


@pytest.mark.parametrize(
    ("given", "request_", "limit"),
    [
        ({}, "1Gi", "6Gi"),
        ({"limits": {"memory": "512Mi"}}, None, "512Mi"),
        ({"requests": {"memory": "2Gi"}}, "2Gi", "6Gi"),
        ({"requests": {"memory": "20G"}}, "20G", "20G"),
    ],
)
def test_a_default_never_contradicts_the_resources_given(given, request_, limit):
    resources = container("preprocessor", preprocessor={"resources": given})["resources"]
    assert (resources["requests"].get("memory"), resources["limits"]["memory"]) == (request_, limit)


def test_scratch_holds_the_queue_and_a_body_for_each_worker():
    spec = {
        "media": {"limits": {"maxQueueBytes": "8Gi", "maxBodyBytes": GiB}},
        "preprocessor": {"resources": {"limits": {"cpu": "1500m"}}},
    }
    scratch = mounted("preprocessor", **spec)["/omnipipe/scratch"]
    assert scratch == {"emptyDir": {"sizeLimit": f"{(8 + 3) * 1024}Mi"}}


@pytest.mark.parametrize("tier", TIERS)
def test_pods_get_no_api_token_no_variables_for_services_and_every_sigterm(tier):
    made = pod(tier)
    assert made["automountServiceAccountToken"] is made["enableServiceLinks"] is False
    assert made["shareProcessNamespace"] is True


def test_only_thinkers_mount_the_cache_and_without_one_they_ask_for_disk():
    cached = {"model": {"cacheClaim": "weights"}}
    assert "weights" in str(mounted("thinker", **cached)["/omnipipe/cache"])
    assert "--model-cache=/omnipipe/cache" in container("thinker", **cached)["args"]
    assert "weights" not in str(pod("preprocessor", **cached))
    assert "ephemeral-storage" not in container("thinker", **cached)["resources"]["requests"]
    assert container("thinker")["resources"]["requests"]["ephemeral-storage"] == "80Gi"


@pytest.mark.parametrize(
    ("source", "folder", "name"),
    [
        ("pvc://models", "/omnipipe/model", "models"),
        ("pvc://models//a b/c/", "/omnipipe/model/a b/c", "models/a b/c"),
    ],
)
def test_a_claim_is_read_in_place_by_both_tiers(source, folder, name):
    spec = {"model": {"source": source}}
    for tier in TIERS:
        assert container(tier, **spec)["args"][-2:] == ["--", folder]
        claim = mounted(tier, **spec)["/omnipipe/model"]["persistentVolumeClaim"]
        assert claim == {"claimName": "models", "readOnly": True}
    assert f"--served-name={name}" in container("preprocessor", **spec)["args"]


def test_a_users_mount_or_variable_replaces_the_operators_but_a_label_cannot():
    options = {
        "labels": {"team": "a", names.TIER: "other"},
        "env": [{"name": "HOME", "value": "/data"}],
        "volumes": [{"name": "fast", "emptyDir": {"medium": "Memory"}}],
        "volumeMounts": [{"name": "fast", "mountPath": "/tmp"}],
    }
    spec = {"thinker": {"pod": options}}
    labels = pods.template(revision(**spec), "thinker")["metadata"]["labels"]
    assert (labels["team"], labels[names.TIER]) == ("a", "thinker")
    variables = container("thinker", **spec)["env"]
    assert [each["value"] for each in variables if each["name"] == "HOME"] == ["/data"]
    assert mounted("thinker", **spec)["/tmp"] == {"emptyDir": {"medium": "Memory"}}
    assert len(pod("thinker", **spec)["volumes"]) == len(pod("thinker")["volumes"])


def test_long_names_that_differ_only_at_the_end_give_distinct_valid_children():
    found = []
    for last in "ab":
        pipeline = OmniPipeline.of(resource("x-" * 31 + last))
        wanted = plan.desired(pipeline, Observed(), {}, IMAGES)
        found += [(each["kind"], each["metadata"]["name"]) for each in wanted.apply]
        found.append(("Secret", wanted.revision.token_secret))
    assert len(set(found)) == len(found)
    assert all(re.fullmatch("[a-z][-a-z0-9]{0,61}[a-z0-9]", name) for _, name in found)


def test_a_talkers_gpu_is_asked_for_and_is_no_rank():
    made = container("thinker", thinker={"gpus": 2, "speech": True, "speechGpus": 1})
    assert made["resources"]["limits"] == {"nvidia.com/gpu": 3}
    assert made["resources"]["requests"]["cpu"] == 4
    assert {"--gpus=2", "--speech-gpus=1"} <= set(made["args"])


def test_picture_limits_reach_the_thinkers_that_start_and_restart_none():
    spec = {"media": {"options": {"imageMaxPixels": 9000}}}
    wanted = plan.desired(OmniPipeline.of(resource(**spec)), Observed(), {}, IMAGES)
    (entries,) = [each["data"] for each in wanted.apply if each["kind"] == "ConfigMap"]
    variables = {each["name"]: each for each in container("thinker", **spec)["env"]}
    source = variables["OMNIPIPE_IMAGE_MAX_PIXELS"]["valueFrom"]["configMapKeyRef"]
    assert entries[source["key"]] == "9000"
    assert pod("thinker", **spec) == pod("thinker")


def test_a_lone_preprocessor_serves_on_while_its_replacement_starts():
    lone = {"preprocessor": {"replicas": 1}}
    hook = container("preprocessor", **lone)["lifecycle"]["preStop"]["exec"]["command"]
    graces = [pod("preprocessor", **spec)["terminationGracePeriodSeconds"] for spec in (lone, {})]
    assert hook == ["sleep", str(graces[0] - graces[1])]


def test_keys_are_read_from_a_volume_that_empties_with_its_secret_but_are_needed_to_start():
    volumes = mounted("preprocessor", auth={"apiKeySecretRef": {"name": "keys"}})
    assert volumes["/omnipipe/api-keys"] == {"secret": {"secretName": "keys", "optional": True}}
    assert {"secret": {"secretName": "keys"}} in volumes.values()


def test_a_slow_download_outlasts_no_probe():
    probe = container("thinker")["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] >= 24 * 3600
