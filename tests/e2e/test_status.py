"""Each cause is brought about for real, and read where a user would read it."""

import pytest

from omnipipe_operator.api.spec import GPU
from testbed import tiny as checkpoints
from testbed.cluster.resources import conditions
from tests.e2e.pipelines import DeployedPipeline, kill, tiny
from tests.e2e.traffic import ask
from tests.e2e.waiting import eventually

NO_THINKER = {"replicas": 0}

# Adds a route that drops every packet to the given addresses, as a NetworkPolicy would.
BLACKHOLE = """
import socket, struct, sys
NEW_ROUTE, CREATE, MAIN_TABLE, BLACKHOLE, DESTINATION = 24, 0x401, 254, 6, 1
for address in sys.argv[1:]:
    header = struct.pack("IHHII", 36, NEW_ROUTE, CREATE, 0, 0)
    route = struct.pack("8BI", socket.AF_INET, 32, 0, 0, MAIN_TABLE, 0, 0, BLACKHOLE, 0)
    to = struct.pack("HH4s", 8, DESTINATION, socket.inet_aton(address))
    socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).send(header + route + to)
"""


def told(pipeline, reason, *words):
    """The cause is in the status and in an Event."""
    message = pipeline.reported(reason)
    print(f"{reason}: {message}")
    assert all(each in message for each in words), message
    assert eventually(lambda: pipeline.events(reason))
    assert len(message) < 600 and "Traceback" not in message


@pytest.fixture
def space(module_space):
    yield module_space
    for each in module_space.list("OmniPipeline"):
        DeployedPipeline(module_space, each["metadata"]["name"]).delete()


def test_no_gpu_is_free_until_the_node_has_one(space, images, storage, fake_gpus):
    gpu = tiny(space, "gpu", thinker={"gpus": 1, "image": images.name("thinker-cpu")})
    told(gpu, "NoGPUFree", "No GPU is free for a thinker")
    assert gpu.reported("NoGPUFree").endswith(f"Insufficient {GPU}.")
    assert conditions(gpu.manifest)["Stalled"]["status"] == "True"
    fake_gpus(1)
    eventually(lambda: gpu.pods("thinker")[0]["spec"].get("nodeName") == storage.node)
    told(gpu, "GPUNotUsable", "CUDA sees 0")


def test_an_image_that_does_not_exist(space, hub):
    image = f"{hub.url.removeprefix('http://')}/absent:1"
    pipeline = tiny(space, "image", thinker=NO_THINKER, preprocessor={"image": image})
    told(pipeline, "ImageNotFound", image, "preprocessor.image")


@pytest.mark.parametrize(
    ("name", "reason", "advice"),
    [("absent", "ModelNotFound", "model.source"), ("gated", "ModelAccessDenied", "secretRef")],
)
def test_a_model_that_the_hub_does_not_give(space, hub, name, reason, advice):
    hub.publish("acme/gated", checkpoints.checkpoint("smolvlm"), access="gated")
    space.secret(name, hub.env)
    model = {"source": f"hf://acme/{name}", "secretRef": {"name": name}}
    told(tiny(space, name, model=model, thinker=NO_THINKER), reason, f"acme/{name}", advice)


def test_an_unsupported_architecture(space, storage):
    storage.run("cp -rT models/one models/bert; sed -i 's/smolvlm/bert/gi' models/bert/config.json")
    pipeline = tiny(space, "bert", model={"source": "pvc://models/bert"}, thinker=NO_THINKER)
    told(pipeline, "UnsupportedArchitecture", "bert")


def test_too_little_memory(space):
    little = {"memory": "24Mi"}
    pipeline = tiny(space, "memory", thinker={"resources": {"requests": little, "limits": little}})
    told(pipeline, "OutOfMemory", "A thinker ran out of memory", "thinker.resources")


@pytest.mark.parametrize(
    ("name", "spec", "reason"),
    [
        ("credentials", {"model": {"secretRef": {"name": "nil"}}}, "SecretNotFound"),
        ("keys", {"auth": {"apiKeySecretRef": {"name": "nil"}}}, "SecretNotFound"),
        ("claim", {"model": {"source": "pvc://nil/one"}}, "ClaimNotFound"),
    ],
)
def test_a_missing_secret_or_claim(space, name, spec, reason):
    told(tiny(space, name, thinker=NO_THINKER, **spec), reason, "nil", "does not exist")


def test_a_claim_that_cannot_be_mounted(space, storage):
    storage.claim(space, "lost", "no-such-folder")
    pipeline = tiny(space, "lost", model={"source": "pvc://lost/one"}, thinker=NO_THINKER)
    told(pipeline, "VolumeNotAttached", "no-such-folder")


@pytest.mark.thorough
def test_a_claim_that_cannot_be_attached(space, storage):
    storage.claim(space, "disk", csi={"driver": "absent.omnipipe.dev", "volumeHandle": "disk"})
    pipeline = tiny(space, "disk", model={"source": "pvc://disk/one"}, thinker=NO_THINKER)
    told(pipeline, "VolumeNotAttached", "AttachVolume.Attach failed")


@pytest.mark.thorough
def test_a_download_that_outgrows_the_disk(space, hub):
    hub.publish("acme/large", checkpoints.checkpoint("smolvlm"))
    space.secret("large", hub.env)
    disk = {"ephemeral-storage": "100Ki"}
    model = {"source": "hf://acme/large", "secretRef": {"name": "large"}}
    thinker = {"resources": {"requests": disk, "limits": disk}}
    pipeline = tiny(space, "large", model=model, thinker=thinker)
    told(pipeline, "OutOfDisk", "A thinker was evicted for lack of disk", "model.cacheClaim")


@pytest.mark.thorough
def test_files_that_changed_in_place_until_the_version_says_so(space, storage):
    storage.run("cp -rT models/one models/edited")
    pipeline = tiny(space, "edited", model={"source": "pvc://models/edited"}).settled()
    storage.run("sed -i 's/: 64/: 32/' models/edited/preprocessor_config.json")
    kill(space, *pipeline.pod_names("preprocessor"))
    told(pipeline, "FingerprintMismatch", "change model.version")
    assert ask(pipeline.change(model={"version": "2"}).settled().client()).text


@pytest.mark.thorough
def test_load_that_cannot_be_read(new_space, release, images):
    cut_off = {
        "name": "cut-off",
        "image": images.name("preprocessor"),
        "command": ["python", "-c", BLACKHOLE, *(p["status"]["podIP"] for p in release.pods())],
        "securityContext": {
            "runAsUser": 0,
            "runAsNonRoot": False,
            "capabilities": {"add": ["NET_ADMIN"]},
        },
    }
    preprocessor = {"autoscaling": {"maxReplicas": 2}, "pod": {"initContainers": [cut_off]}}
    with new_space("privileged") as space:
        pipeline = tiny(space, thinker=NO_THINKER, preprocessor=preprocessor)
        told(pipeline, "LoadUnreadable", "nothing scales down", "port 9090")
