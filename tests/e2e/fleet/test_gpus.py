"""Pipelines that share a pool of GPUs, in which none is spare."""

from omnipipe_operator.api.spec import GPU
from testbed.cluster.resources import conditions
from tests.e2e.pipelines import ONE_GPU, tiny
from tests.e2e.traffic import Traffic
from tests.e2e.waiting import eventually

DRA = "resource.k8s.io/v1"


def reasons(versions):
    return {each["reason"] for version in versions for each in conditions(version).values()}


def test_a_freed_gpu_goes_back_to_its_pipeline_and_not_to_the_surge_of_another(space, fake_gpus):
    fake_gpus(2)
    frugal = tiny(space, "frugal", thinker=ONE_GPU, rollout={"maxSurge": 0})
    surging = tiny(space, "surging", thinker=ONE_GPU).settled()
    frugal.settled()
    change = {"source": "pvc://models/two"}
    with Traffic(frugal, clients=1), Traffic(surging, clients=1), surging.history() as versions:
        surging.change(model=change).reported("NoGPUFree")
        frugal.change(model=change).settled()
        surging.reported("NoGPUFree")
    # Had the surge got the GPU, its rollout would have ended and freed another for `frugal`.
    revisions = [each for version in versions for each in version["status"]["revisions"]]
    assert not any(r.get("readyThinkers") for r in revisions if r["source"] == change["source"])


def test_a_lost_token_is_named_and_replaced_with_no_spare_gpu(space, fake_gpus):
    fake_gpus(1)
    # The operator's own Secret is immutable, and a kubelet keeps its copy of such a Secret while a
    # pod uses it. With a mutable one, this node notices the loss as any other node would.
    space.secret("omni-thinker-token", {"token": "shared-by-both-tiers"})
    omni = tiny(space, thinker=ONE_GPU).settled()
    with Traffic(omni), omni.history() as versions:
        space.delete("Secret", "omni-thinker-token")
        omni.change(preprocessor={"replicas": 2})  # Only a pod that starts finds it missing.
        eventually(lambda: "TokenLost" in reasons(versions))
        omni.settled(600)
    assert omni.status["tokenGeneration"] == 1


def test_a_thinker_gets_its_gpu_from_a_resource_claim(space, storage, images):
    """No driver stands behind the device, so the pod is scheduled but cannot start."""
    owner = space.get("Namespace", space.namespace)["metadata"]
    owned = {"apiVersion": "v1", "kind": "Namespace", "name": owner["name"], "uid": owner["uid"]}
    meta = {"name": space.namespace, "ownerReferences": [owned]}
    driver = f"{space.namespace}.omnipipe.dev"
    of_driver = {"selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}]}
    request = {"name": "gpu", "exactly": {"deviceClassName": space.namespace}}
    space.apply(
        {"apiVersion": DRA, "kind": "DeviceClass", "metadata": meta, "spec": of_driver},
        {
            "apiVersion": DRA,
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": "one-gpu"},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        },
    )
    claims = [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]
    thinker = {"gpus": 1, "image": images.name("thinker-cpu"), "resources": {"claims": claims}}
    omni = tiny(space, thinker=thinker)
    omni.reported("NoGPUFree")

    pool = {"name": "pool", "generation": 1, "resourceSliceCount": 1}
    devices = {"driver": driver, "nodeName": storage.node, "pool": pool, "devices": [{"name": "a"}]}
    space.apply({"apiVersion": DRA, "kind": "ResourceSlice", "metadata": meta, "spec": devices})
    # It has no pod for a while if another pipeline has just handed a GPU to a replacement.
    (pod,) = eventually(lambda: [p for p in omni.pods("thinker") if p["spec"].get("nodeName")])
    assert pod["spec"]["nodeName"] == storage.node
    resources = pod["spec"]["containers"][0]["resources"]
    assert resources["claims"] == [{"name": "gpu"}]
    assert GPU not in resources.get("limits", {})
    allocated = "--output=jsonpath={.items[*].status.allocation.devices.results[*].device}"
    assert space.kubectl("get", "resourceclaims", allocated) == "a"
