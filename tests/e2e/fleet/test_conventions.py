"""A pipeline in a namespace with quotas, written with the habits of other Kubernetes resources."""

import openai
import pytest

from testbed.cluster.resources import conditions, resource
from tests.e2e.pipelines import MODEL, ApiClient, DeployedPipeline
from tests.e2e.traffic import Traffic, ask
from tests.e2e.waiting import eventually


def policy(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "team"}, "spec": spec}


def quota(memory):
    return policy("ResourceQuota", hard={"limits.cpu": "20", "limits.memory": memory})


@pytest.fixture(scope="module")
def omni(module_space):
    """Its thinkers have the default resources, which are above the namespace's default limits."""
    small = {"type": "Container", "default": {"cpu": "200m", "memory": "256Mi"}}
    module_space.apply(quota("40Gi"), policy("LimitRange", limits=[small]))
    half_a_core = {"requests": {"cpu": 0.05, "memory": "64Mi"}, "limits": {"cpu": 0.5}}
    spec = {
        "model": {"source": "pvc://models/one", "servedName": MODEL},
        "thinker": {"gpus": 0},
        "preprocessor": {"replicas": 1, "resources": half_a_core},
    }
    module_space.apply(resource("omni", **spec))
    return DeployedPipeline(module_space, "omni").settled(600)


def test_default_thinkers_start_under_a_quota_and_a_fraction_of_a_core_is_taken(omni):
    assert ask(omni.client()).text
    (pod,) = omni.pods("preprocessor")
    assert pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "500m"


def test_a_full_quota_names_the_field_to_set(omni):
    omni.space.apply(quota("7Gi"))
    with Traffic(omni, clients=1):
        message = omni.change(thinker={"replicas": 2}).reported("PodsRefused")
        assert "exceeded quota" in message and "thinker.resources.limits.memory" in message
        omni.change(thinker={"replicas": 1}).settled()
    omni.space.apply(quota("40Gi"))


def test_a_target_load_in_percent_gets_a_warning(omni):
    omni.change(thinker={"autoscaling": {"maxReplicas": 1, "targetLoad": 70}})
    (warning,) = eventually(lambda: omni.status.get("warnings"))
    assert "targetLoad" in warning and "0.7" in warning
    assert eventually(lambda: omni.events("SpecWarning"))
    omni.change(thinker={"autoscaling": None})
    eventually(lambda: not omni.status.get("warnings"))


def test_only_its_own_model_wakes_a_pipeline_and_it_stays_ready_throughout(omni):
    to_zero = {"minReplicas": 0, "maxReplicas": 2, "scaleDownDelay": "5s"}
    omni.change(thinker={"autoscaling": to_zero}).reported("ScaledToZero")
    eventually(lambda: not omni.pods("thinker"))
    mistaken = ApiClient(omni.client().base_url, model="another-model")

    def is_not_found(error):
        return isinstance(error, openai.NotFoundError)

    with omni.history() as versions:
        with Traffic(mistaken, clients=1, pause=1, excuse=is_not_found) as traffic:
            traffic.goes_on(10)  # The operator reads the load every 2 s.
        assert traffic.errors == [answer.error for answer in traffic.answers]
        assert {version["status"]["thinker"]["desiredReplicas"] for version in versions} == {0}

        with Traffic(omni, clients=1) as traffic:
            traffic.goes_on()
            omni.change(thinker={"autoscaling": {"minReplicas": 2}}).settled()
    ready = [conditions(version)["Ready"] for version in versions]
    assert {each["status"] for each in ready} == {"True"}
    assert "Waking" in {each["reason"] for each in ready}
