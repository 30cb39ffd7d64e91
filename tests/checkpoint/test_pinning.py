"""One digest is one set of weights, for a folder and for a bucket."""

import os
import shutil
import uuid

import numpy as np
import pytest
from safetensors.numpy import save_file

from omnipipe.checkpoint import check_unchanged, digest, with_weights
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.settings import ModelSettings
from tests.checkpoint.models import CONFIGS, SHARDS, contents, get, refusal, write_model


def test_a_copy_of_a_folder_has_its_digest(model, tmp_path):
    pinned = get(model).digest
    copy = shutil.copytree(model, tmp_path / "copy", copy_function=shutil.copyfile)
    os.utime(copy / SHARDS[0], (0, 0))
    (copy / "README.md").write_text("Nothing reads this.")
    assert get(copy, model_digest=pinned).digest == pinned


def test_an_overwritten_folder_is_refused_with_both_digests_and_the_remedy(model):
    old = get(model)
    new = get(write_model(model, seed=1))
    failure, text = refusal(model, model_digest=old.digest)
    assert failure == "MODEL_CHANGED"
    assert all(words in text for words in (old.digest, new.digest, "model.version"))
    assert get(model, weights=False, model_digest=old.digest).fingerprint == old.fingerprint


def test_a_change_to_any_one_tensor_or_config_changes_the_digest(model, monkeypatch):
    monkeypatch.setattr(digest, "SAMPLE_BYTES", 3000)  # a small part of the shard
    tensors = {f"t{i}": np.zeros(size, np.uint8) for i, size in enumerate([1, 10**6, 300, 10**4])}
    seen = set()
    for changed in (None, *tensors):
        save_file({n: t + (n == changed) for n, t in tensors.items()}, model / SHARDS[1])
        seen.add(get(model).digest)
    for name in CONFIGS:
        (model / name).write_text("{}")
        seen.add(get(model).digest)
    assert len(seen) == 1 + len(tensors) + len(CONFIGS)


def test_a_folder_overwritten_while_it_loads_is_refused(model):
    settings, loaded = ModelSettings(source=str(model)), get(model)
    check_unchanged(settings, loaded)
    write_model(model, seed=1)
    with pytest.raises(StartError) as caught:
        check_unchanged(settings, loaded)
    assert caught.value.failure == StartFailure.MODEL_CHANGED


def test_an_overwritten_bucket_serves_from_the_cache_or_is_refused(s3, model, cache, tmp_path):
    source = s3.upload(model, prefix := uuid.uuid4().hex)
    old = get(source, cache)
    kept = contents(old.folder)
    assert get(source, tmp_path / "early", model_digest=old.digest).digest == old.digest

    s3.upload(write_model(model, seed=1), prefix)
    assert get(source, cache).digest != old.digest
    assert contents(get(source, cache, model_digest=old.digest).folder) == kept
    assert refusal(source, tmp_path / "late", model_digest=old.digest)[0] == "MODEL_CHANGED"
    assert not list(tmp_path.glob("late/*/snapshots/*/*"))


def test_weights_never_come_from_another_state_of_the_bucket_than_the_configs(s3, model, cache):
    source = s3.upload(model, prefix := uuid.uuid4().hex)
    configs = get(source, cache, weights=False)
    s3.upload(write_model(model, seed=1), prefix)
    with pytest.raises(StartError, match="have changed"):
        with_weights(ModelSettings(source=source, model_cache=str(cache)), configs, print)


def test_a_malformed_digest_is_refused(model):
    assert refusal(model, model_digest="../main")[0] == "BAD_SETTINGS"
