"""One revision is one set of weights, and they arrive before a GPU is taken."""

import re
import shutil

from safetensors.numpy import load_file, save

from omnipipe_operator.children import names
from testbed import tiny as checkpoints
from tests.checkpoint.s3 import s3_server
from tests.e2e.pipelines import ONE_GPU, PATIENT, name, serves, tiny
from tests.e2e.traffic import Traffic, ask, hello
from tests.e2e.waiting import eventually

WEIGHTS = "model.safetensors"


def padded(folder, seed):
    """A checkpoint of 50 MB. The Hugging Face client reports its progress every 10 MB."""
    shutil.copytree(checkpoints.checkpoint("smolvlm", seed), folder, dirs_exist_ok=True)
    metadata = {"format": "pt", "padding": " " * 50_000_000}
    (folder / WEIGHTS).write_bytes(save(load_file(folder / WEIGHTS), metadata))
    return folder


def texts(traffic):
    return {answer.text for answer in traffic.answers}


def test_no_pod_joins_with_files_that_changed_in_a_claim(space, storage):
    storage.run("cp -rT models/one models/overwritten")
    omni = tiny(space, model={"source": "pvc://models/overwritten"}).settled()
    with Traffic(omni, hello) as traffic:
        # The copy is renamed into place, since the running thinker has mapped the old file.
        storage.run(f"cd models; cp two/{WEIGHTS} new; mv new overwritten/{WEIGHTS}")
        assert "model.version" in omni.change(thinker={"replicas": 2}).reported("WeightsChanged")
        traffic.goes_on(10)
        assert sum(map(serves, omni.pods("thinker"))) == 1
        omni.change(thinker={"replicas": 1}).settled()

        storage.run("sed -i 's/: 64/: 32/' models/overwritten/preprocessor_config.json")
        first = omni.pod_names("preprocessor")
        message = omni.change(preprocessor={"replicas": 2}).reported("FingerprintMismatch")
        assert "model.version" in message
        traffic.goes_on(20)
        assert [name(pod) for pod in omni.pods("preprocessor") if serves(pod)] == first
        assert not omni.total("preprocessor", "omnipipe_requests_total", outcome="overloaded")
        (before,) = texts(traffic)

        omni.change(model={"version": "2"}, preprocessor={"replicas": 1}).settled()
    assert ask(omni.client(), tokens=24).text != before


def test_no_thinker_joins_with_weights_that_changed_in_a_bucket(space, host):
    with s3_server(host) as s3:
        source = s3.upload(checkpoints.checkpoint("smolvlm"), "tuned")
        space.secret("s3", s3.env)
        omni = tiny(space, model={"source": source, "secretRef": {"name": "s3"}}).settled()
        with Traffic(omni, hello) as traffic:
            s3.upload(checkpoints.checkpoint("smolvlm", seed=1), "tuned")
            omni.change(thinker={"replicas": 2}).reported("WeightsChanged")
            traffic.goes_on(10)
    assert len(texts(traffic)) == 1


def test_a_download_holds_no_gpu_and_unused_weights_are_removed(
    space, storage, hub, fake_gpus, tmp_path
):
    def downloading():
        """The Job is half-way through the weights, and the status says so."""
        assert hub.stalled.wait(300)
        print(omni.reported("Downloading"))
        print(eventually(progress)[0])

    def progress():
        status = omni.status
        (newest,) = (each for each in status["revisions"] if each["name"] == status["revision"])
        return re.fullmatch(r"[1-5]\d% of .*", newest.get("weights", ""))

    def snapshots():
        return storage.run(f"find {cache} -path '*/snapshots/*' -prune -printf '%f\\n'").split()

    fake_gpus(1)
    first = hub.publish("acme/tiny", padded(tmp_path, seed=0))
    hub.stall = WEIGHTS
    space.secret("hub", hub.env | PATIENT)
    cache = storage.empty_claim(space, "cache")
    model = {"source": "hf://acme/tiny", "secretRef": {"name": "hub"}, "cacheClaim": "cache"}
    omni = tiny(space, model=model, thinker=ONE_GPU, rollout={"maxSurge": 0})
    downloading()
    assert not omni.pods("thinker")
    (job,) = space.list("Pod", f"{names.TIER}=weights")
    assert "nvidia" not in str(job["spec"]["containers"][0]["resources"])
    hub.resume.set()
    omni.settled()
    for phase in ("imports", "download", "encoders", "engine", "warm_up"):
        assert omni.total("thinker", "omnipipe_start_phase_seconds", phase=phase) > 0
    assert snapshots() == [first]

    hub.stalled.clear()
    hub.resume.clear()
    second = hub.publish("acme/tiny", padded(tmp_path, seed=1))
    (thinker,) = omni.pod_names("thinker")
    with Traffic(omni, hello) as traffic:
        omni.change(model={"version": "2"})
        downloading()
        traffic.goes_on(40)
        assert [(name(pod), serves(pod)) for pod in omni.pods("thinker")] == [(thinker, True)]
        hub.resume.set()
        omni.settled()
        eventually(lambda: snapshots() == [second])
    assert len(texts(traffic)) == hub.downloads.count(WEIGHTS) == 2
