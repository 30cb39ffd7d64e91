"""`omnipipe download` and `omnipipe prune`, as the operator's Jobs run them."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest
from huggingface_hub import hf_hub_download

from omnipipe.checkpoint.pruning import prune
from omnipipe.protocol.errors import StartError, StartFailure
from testbed import last_release
from testbed.stack import eventually, free_port
from tests.checkpoint.models import (
    CONFIGS,
    SHARDS,
    WEIGHTS,
    contents,
    get,
    start_getting,
    write_model,
)

NAME = "acme/omni"
TEXT = {"max_position_embeddings": 64, "vocab_size": 8, "hidden_size": 8}


def write_servable(folder, **options):
    write_model(folder, **options)
    config = {"model_type": "smolvlm", "image_token_id": 1, "scale_factor": 2, "text_config": TEXT}
    config["vision_config"] = {"image_size": 32, "patch_size": 8}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def start(*arguments):
    command = [sys.executable, "-m", "omnipipe", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def result_of(process):
    out, log = process.communicate()
    assert process.returncode == 0, log
    return json.loads(out)


def fill(source, cache):
    """In another process, since this one would hold the snapshot for as long as it lives."""
    with start_getting(source, cache) as process:
        return Path(process.communicate()[0].strip())


def stored_bytes(cache):
    return sum(p.lstat().st_size for p in cache.rglob("*") if p.is_file() and not p.is_symlink())


def test_a_download_shows_its_progress_and_reports_the_commit(hub, model, cache):
    commit = hub.publish(NAME, write_servable(model))
    hub.stall, port = SHARDS[1], free_port()
    first, total = (
        sum((model / n).stat().st_size for n in names) for names in (SHARDS[:1], SHARDS)
    )
    with start("download", NAME, "--model-cache", cache, "--metrics-port", port) as process:
        try:
            assert hub.stalled.wait(120)
            url = f"http://127.0.0.1:{port}/metrics"
            page = lambda: httpx.get(url, trust_env=False, timeout=60).text  # noqa: E731
            eventually(lambda: f'omnipipe_download_bytes{{state="done"}} {first}.0' in page())
            assert f'omnipipe_download_bytes{{state="total"}} {total}.0' in page()
        finally:
            hub.resume.set()
        result = result_of(process)
    assert (result["commit"], result["digest"], result["bytes"]) == (commit, "", total)
    hub.requests.clear()
    assert get(NAME, cache, model_commit=commit).folder == Path(result["folder"])
    assert hub.requests == []


def test_an_unsupported_model_is_refused_before_its_weights(hub, model, cache):
    hub.publish(NAME, model)
    with start("download", NAME, "--model-cache", cache) as process:
        assert "model_type" in process.communicate()[1]
    assert process.returncode == StartFailure.UNSUPPORTED_ARCHITECTURE
    assert not set(SHARDS) & set(hub.downloads)


def test_prune_frees_what_is_on_no_list_and_spares_shared_blobs(hub, model, cache):
    hub.publish(NAME, write_model(model, shard_bytes=10**5))
    old = fill(NAME, cache)
    commit = hub.publish(NAME, write_model(model, seed=1, shard_bytes=10**5))
    new, before = fill(NAME, cache), stored_bytes(cache)
    assert prune(cache, "me", [f"hf://{NAME}@main"]).removed == []

    result = result_of(
        start("prune", "--model-cache", cache, f"--keep=hf://{NAME}@{commit}", "--owner=me")
    )
    assert result["removed"] == [f"models--acme--omni/{old.name}"]
    assert before - stored_bytes(cache) >= result["bytes"] > 2 * 10**5
    assert contents(new) == contents(model, CONFIGS | WEIGHTS)

    assert prune(cache, "another namespace", []).removed == []
    assert prune(cache, "me", []).removed == [f"models--acme--omni/{commit}"]
    assert stored_bytes(cache / "models--acme--omni") == 0
    assert contents(get(NAME, cache).folder) == contents(model, CONFIGS | WEIGHTS)


def test_prune_tells_a_buckets_snapshots_apart(s3, model, cache):
    source = s3.upload(model, prefix := f"{uuid.uuid4().hex}@v2")
    old = fill(source, cache)
    new = fill(s3.upload(write_model(model, seed=1), prefix), cache)
    assert prune(cache, "me", [source]).removed == []
    assert len(prune(cache, "me", [f"{source}@{old.name}"]).removed) == 1
    assert (old.exists(), new.exists()) == (True, False)
    assert contents(get(source, cache).folder) == contents(model, CONFIGS | WEIGHTS)


def test_prune_spares_what_is_open_or_downloading_or_not_omnipipes(hub, model, cache):
    for name in (NAME, "acme/slow", "acme/theirs"):
        hub.publish(name, model)
    theirs = hf_hub_download("acme/theirs", SHARDS[0], cache_dir=cache, endpoint=hub.url)
    held = get(NAME, cache)
    hub.stall = SHARDS[0]
    with start_getting("acme/slow", cache):
        assert hub.stalled.wait(120)
        pruned = prune(cache, "me", [])
        hub.resume.set()
    assert (pruned.removed, len(pruned.in_use)) == ([], 2)
    assert [name.partition("/")[0] for name in prune(cache, "me", []).removed] == [
        "models--acme--slow"
    ]
    assert Path(theirs).exists()
    assert contents(held.folder) == contents(model, CONFIGS | WEIGHTS)


@pytest.mark.parametrize("keep", ["acme/omni", "pvc://claim/omni", "hf://omni"])
def test_a_list_that_is_not_understood_removes_nothing(cache, keep):
    (record := cache / "models--acme--omni/listings/0.json").parent.mkdir(parents=True)
    record.write_text("{}")
    with pytest.raises(StartError) as caught:
        prune(cache, "me", [keep])
    assert (caught.value.failure, record.exists()) == (StartFailure.BAD_SETTINGS, True)


def test_the_last_release_and_this_one_share_a_cache(hub, s3, model, cache, tmp_path):
    last_release.unpack(tmp_path, "runtime/src")
    hub.publish(NAME, model)
    sources = [f"hf://{NAME}", s3.upload(model, uuid.uuid4().hex)]

    def as_released():
        script = (
            "import sys, omnipipe.checkpoint as c; from omnipipe.protocol.settings import *\n"
            "assert not hasattr(c, 'with_weights')\n"
            "for source in sys.argv[2:]:\n"
            "  settings = ModelSettings(source=source, model_cache=sys.argv[1])\n"
            "  print(c.obtain(settings, weights=True).folder)"
        )
        env = os.environ | {"PYTHONPATH": str(tmp_path / "runtime/src")}
        command = [sys.executable, "-c", script, cache, *sources]
        return [Path(line) for line in subprocess.check_output(command, env=env, text=True).split()]

    def written():
        """Every file and link but the listings. One that is fetched again gets a new inode."""
        paths = (path for path in cache.glob("[!.]*/**/*") if path.parent.name != "listings")
        stats = {path: path.lstat() for path in paths if not path.is_dir()}
        return {path: (stat.st_ino, stat.st_mtime_ns) for path, stat in stats.items()}

    def listed():
        """A listing gains the hub's hashes, which the last release reads past."""
        return {path: json.loads(path.read_text())["sizes"] for path in cache.glob("*/listings/*")}

    folders, before = as_released(), (written(), listed())
    assert all(before)
    pins = [f"{source}@{folder.name}" for source, folder in zip(sources, folders, strict=True)]
    assert prune(cache, "me", pins).removed == []
    assert [get(source, cache).folder for source in sources] == folders
    assert (written(), listed()) == before
    assert as_released() == folders
    assert (written(), listed()) == before
    assert all(contents(folder) == contents(model, CONFIGS | WEIGHTS) for folder in folders)
    assert sorted(hub.downloads) == sorted(CONFIGS | WEIGHTS)
