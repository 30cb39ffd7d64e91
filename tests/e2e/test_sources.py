"""Models that pods download, from servers on this machine."""

import pytest

from omnipipe_operator.children import names
from testbed import tiny as checkpoints
from tests.checkpoint.hub import TOKEN
from tests.checkpoint.s3 import s3_server
from tests.e2e.pipelines import PATIENT, metrics_page, tiny
from tests.e2e.traffic import ask
from tests.e2e.waiting import eventually

WEIGHTS = "model.safetensors"


def test_a_killed_download_is_redone_at_the_same_commit_and_thinkers_share_it(space, storage, hub):
    commit = hub.publish("acme/tiny", checkpoints.checkpoint("smolvlm"), access="private")
    hub.stall = WEIGHTS
    space.secret("hub", hub.env | PATIENT | {"HF_TOKEN": TOKEN})
    cache = storage.empty_claim(space, "cache")
    model = {"source": "hf://acme/tiny", "secretRef": {"name": "hub"}, "cacheClaim": "cache"}
    omni = tiny(space, model=model)

    assert hub.stalled.wait(300)
    eventually(lambda: omni.status.get("commit") == commit)
    hub.publish("acme/tiny", checkpoints.checkpoint("smolvlm", seed=1), access="private")
    preprocessors = omni.processes("preprocessor")
    assert storage.run(f"find {cache} -name '*.incomplete'")
    assert not omni.pods("thinker")
    storage.signal(*space.list("Pod", f"{names.TIER}=weights"), "KILL")
    hub.resume.set()
    omni.change(thinker={"replicas": 2}).settled()

    assert ask(omni.client()).text
    assert hub.downloads.count(WEIGHTS) == 2  # the killed one, and one for both thinkers
    assert not storage.run(f"find {cache} -name '*.incomplete'")
    assert all(f'commit="{commit}"' in metrics_page(space, pod) for pod in omni.pod_names())
    assert omni.processes("preprocessor") == preprocessors


@pytest.mark.thorough
def test_a_bucket_needs_the_right_key_and_then_fills_the_cache(space, storage, host):
    with s3_server(host) as s3:
        source = s3.upload(checkpoints.checkpoint("smolvlm"), "tuned/tiny")
        space.secret("wrong", s3.env | {"AWS_SECRET_ACCESS_KEY": "wrong"})
        space.secret("right", s3.env)
        cache = storage.empty_claim(space, "cache")
        model = {"source": source, "secretRef": {"name": "wrong"}, "cacheClaim": "cache"}
        omni = tiny(space, model=model)
        assert "Check model.secretRef" in omni.reported("ModelAccessDenied")
        omni.change(model={"secretRef": {"name": "right"}}).settled()
    assert ask(omni.client()).text
    assert storage.run(f"find {cache} -name {WEIGHTS}")
