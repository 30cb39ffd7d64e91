import json
import socket
import uuid
from pathlib import Path

import pytest

from omnipipe.checkpoint.bucket import Bucket
from omnipipe.checkpoint.source import BucketSource
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.units import MiB
from tests.checkpoint.models import (
    CONFIGS,
    SHARDS,
    WEIGHTS,
    contents,
    get,
    names_in,
    partial_files,
    refusal,
    start_getting,
    write_model,
)
from tests.checkpoint.s3 import BUCKET, KEY_ID, PUBLIC_BUCKET, SECRET


@pytest.fixture
def prefix():
    return f"a team/{uuid.uuid4().hex}"


@pytest.fixture
def closed_endpoint():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_each_tier_downloads_only_what_it_reads(s3, model, prefix, tmp_path):
    source = s3.upload(model, prefix)
    s3.upload(write_model(tmp_path / "sibling", seed=1), f"{prefix}-v2")
    light, full = get(source, tmp_path / "a", weights=False), get(f"{source}/", tmp_path / "b")
    assert names_in(light.folder) == CONFIGS
    assert contents(full.folder) == contents(model, CONFIGS | WEIGHTS)
    assert light.fingerprint == full.fingerprint
    assert (full.name, full.commit) == (f"{BUCKET}/{prefix}", "")


def test_a_public_bucket_needs_no_credentials(s3, model, cache, prefix, monkeypatch):
    public, private = s3.upload(model, prefix, PUBLIC_BUCKET), s3.upload(model, prefix)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert names_in(get(public, cache).folder) == CONFIGS | WEIGHTS
    failure, text = refusal(private, cache)
    assert failure == "MODEL_ACCESS_DENIED"
    assert "there are no credentials" in text


def test_unchanged_files_are_kept_and_changed_ones_get_a_new_folder(s3, model, cache, prefix):
    source = s3.upload(model, prefix)
    old = get(source, cache)
    kept, inode = contents(old.folder), (old.folder / SHARDS[0]).stat().st_ino
    assert (get(source, cache).folder / SHARDS[0]).stat().st_ino == inode

    s3.upload(write_model(model, seed=1), prefix)
    new = get(source, cache, model_version="2")
    assert contents(new.folder) == contents(model, CONFIGS | WEIGHTS)
    assert contents(old.folder) == kept
    assert new.fingerprint != old.fingerprint


def test_without_the_store_only_the_cached_version_starts(
    s3, model, cache, prefix, closed_endpoint, monkeypatch
):
    source = s3.upload(model, prefix)
    cached = get(source, cache, model_version="1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed_endpoint.replace("//", "//me:hunter2@"))
    assert get(source, cache, model_version="1") == cached
    failure, text = refusal(source, cache, model_version="2")
    assert failure == "MODEL_UNREACHABLE"
    assert f"{closed_endpoint.removeprefix('http://')}: connection refused" in text
    assert "hunter2" not in text


def test_the_documented_layout_opens(model, cache, closed_endpoint, monkeypatch):
    """Released versions have left this on volumes: it must keep working."""
    root = cache / "s3--models--cfb12585da56e4c0"
    folder = write_model(root / "snapshots/0123456789abcdef")
    sizes = {name: (folder / name).stat().st_size for name in CONFIGS | WEIGHTS}
    for name, text in {
        "listings/0123456789abcdef.json": json.dumps({"sizes": sizes}),
        "refs/main": "0123456789abcdef",
        "refs/version-d4735e3a265e16ee": "0123456789abcdef",
    }.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed_endpoint)
    assert get("s3://models/omni", cache).folder == folder
    assert get("s3://models/omni", cache, model_version="2").folder == folder


@pytest.mark.parametrize(
    ("source", "variables", "failure", "words"),
    [
        ("s3://absent/omni", {}, "MODEL_NOT_FOUND", "no bucket absent"),
        ("s3://models/absent", {}, "MODEL_NOT_FOUND", "s3://models/absent has no config.json"),
        ("s3://models/a", {"AWS_SECRET_ACCESS_KEY": f"{SECRET}x"}, "MODEL_ACCESS_DENIED", "Signat"),
        ("s3://models/a", {"AWS_ACCESS_KEY_ID": f"{KEY_ID}x"}, "MODEL_ACCESS_DENIED", "AccessKey"),
        ("s3://models/a", {"AWS_SECRET_ACCESS_KEY": ""}, "MODEL_ACCESS_DENIED", "cannot be loaded"),
        (
            "s3://models/a",
            {"AWS_ACCESS_KEY_ID": f"{KEY_ID}\n"},
            "MODEL_ACCESS_DENIED",
            "line break",
        ),
        ("s3://models/a", {"AWS_ENDPOINT_URL": "no scheme"}, "BAD_SETTINGS", "AWS_ENDPOINT_URL"),
        ("s3://models/a", {"AWS_PROFILE": "absent"}, "BAD_SETTINGS", "AWS_PROFILE"),
    ],
)
def test_refusals_name_the_cause(s3, cache, monkeypatch, source, variables, failure, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found, text = refusal(source, cache)
    assert found == failure
    assert words in text
    assert SECRET not in text
    assert KEY_ID not in text


def test_an_object_replaced_after_the_listing_is_not_kept(s3, model, cache, prefix):
    s3.upload(model, prefix)
    bucket = Bucket(BucketSource(BUCKET, prefix), cache, version="")
    listing = bucket.look_up()
    s3.upload(write_model(model, seed=1), prefix)
    with pytest.raises(StartError, match="changed during the download"):
        bucket.fetch(listing, SHARDS[0], lambda _: None)
    assert not bucket.cached.holds(listing, SHARDS[0])


def test_a_full_disk_is_named(s3, model, cache, prefix, full_disk):
    assert refusal(s3.upload(model, prefix), cache)[0] == "OUT_OF_DISK"


def test_processes_fill_the_cache_that_a_killed_one_left(s3, model, cache, prefix):
    source = s3.upload(write_model(model, shard_bytes=40 * MiB), prefix)
    get(source, cache, weights=False)
    with start_getting(source, cache) as process:
        while len(partial_files(cache)) < len(SHARDS):
            assert process.poll() is None
        process.kill()
    assert partial_files(cache)

    processes = [start_getting(source, cache) for _ in range(3)]
    (folder,) = {process.communicate()[0].strip() for process in processes}
    assert contents(Path(folder)) == contents(model, CONFIGS | WEIGHTS)
    assert not partial_files(cache)
