import logging
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

from omnipipe.checkpoint import download, with_weights
from omnipipe.checkpoint.hub import Hub, silent_bar
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.settings import ModelSettings
from testbed.stack import eventually
from tests.checkpoint.hub import TOKEN
from tests.checkpoint.models import (
    CONFIGS,
    INDEX,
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

NAME = "acme/omni"


def test_each_tier_downloads_only_what_it_reads(hub, model, cache):
    commit = hub.publish(NAME, model)
    light = get(f"hf://{NAME}", cache, weights=False)
    assert sorted(hub.downloads) == sorted(CONFIGS)
    full = get(NAME, cache)
    assert sorted(hub.downloads) == sorted(CONFIGS | WEIGHTS)
    assert contents(full.folder) == contents(model, CONFIGS | WEIGHTS)
    assert full == light
    assert (full.name, full.commit) == (NAME, commit)


def test_an_unsharded_model_needs_no_index(hub, model, cache):
    (model / INDEX).unlink()
    (model / SHARDS[0]).rename(model / "model.safetensors")
    hub.publish(NAME, model)
    assert names_in(get(NAME, cache).folder) == {*CONFIGS, "model.safetensors"}


def test_the_default_cache_is_hugging_faces(hub, model):
    hub.publish(NAME, model)
    assert get(NAME).folder.is_relative_to(constants.HF_HUB_CACHE)


def test_a_commit_holds_a_branch_still_and_keeps_its_fingerprint(hub, model, tmp_path):
    hub.publish(NAME, model, branch="refs/pr/1")
    source = f"hf://{NAME}@refs/pr/1"
    first = get(source, tmp_path / "a")
    hub.publish(NAME, write_model(model, seed=1), branch="refs/pr/1")
    pinned = get(source, tmp_path / "b", model_commit=first.commit)
    assert (pinned.fingerprint, contents(pinned.folder)) == (
        first.fingerprint,
        contents(first.folder),
    )
    assert get(source, tmp_path / "a").fingerprint != first.fingerprint


def test_a_cached_commit_asks_the_hub_nothing(hub, model, cache):
    commit = hub.publish(NAME, model)
    first = get(NAME, cache)
    hub.requests.clear()
    assert get(NAME, cache, model_commit=commit) == first
    assert hub.requests == []


@pytest.mark.parametrize("outage", [503, 429, "offline", "stopped"])
def test_without_the_hub_only_a_cached_model_starts(hub, model, cache, outage, monkeypatch):
    hub.publish(NAME, model)
    cached = get(NAME, cache)
    if outage == "stopped":
        hub.shutdown()
        hub.server_close()
    elif outage == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    else:
        hub.outage = outage
    assert get(NAME, cache) == cached
    failure, text = refusal("acme/other", cache)
    words = {"offline": "HF_HUB_OFFLINE", "stopped": "connection refused"}.get(outage, str(outage))
    assert failure == "MODEL_UNREACHABLE"
    assert words in text


def test_cached_configs_do_not_pass_for_weights(hub, model, cache):
    hub.publish(NAME, model)
    get(NAME, cache, weights=False)
    hub.outage = 503
    failure, text = refusal(NAME, cache)
    assert failure == "MODEL_UNREACHABLE"
    assert f"the cached copy lacks {INDEX}" in text


def test_a_cache_that_hugging_face_filled_serves_without_the_hub(hub, model, cache, tmp_path):
    commit = hub.publish(NAME, model)
    for name in CONFIGS | WEIGHTS:
        hf_hub_download(NAME, name, cache_dir=cache, endpoint=hub.url)
    expected = get(NAME, tmp_path / "other").fingerprint
    hub.outage = 503
    assert get(NAME, cache).fingerprint == expected
    assert get(NAME, cache, model_commit=commit).fingerprint == expected


@pytest.mark.parametrize(
    ("source", "access", "token", "failure", "words"),
    [
        ("acme/absent", "public", None, "MODEL_NOT_FOUND", "check the name"),
        ("acme/absent", "public", TOKEN, "MODEL_NOT_FOUND", "check the name"),
        (f"{NAME}@v9", "public", None, "MODEL_NOT_FOUND", "no revision v9"),
        (NAME, "private", None, "MODEL_NOT_FOUND", "HF_TOKEN if the model is private"),
        (NAME, "gated", None, "MODEL_ACCESS_DENIED", "is gated"),
        (NAME, "gated", f"{TOKEN}x", "MODEL_ACCESS_DENIED", "HTTP 401"),
        ("acme/two--dashes", "public", None, "BAD_SETTINGS", "not a valid"),
    ],
)
def test_refusals_name_the_cause(
    hub, model, cache, monkeypatch, source, access, token, failure, words
):
    hub.publish(NAME, model, access=access)
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    found, text = refusal(source, cache)
    assert found == failure
    assert words in text
    assert TOKEN not in text


def test_a_refusal_waits_for_the_other_transfers_to_end(hub, model, cache, monkeypatch):
    hub.publish(NAME, model)
    fetch, running, both = Hub.fetch, set(), threading.Barrier(len(SHARDS))

    def refuse_one_shard(remote, listing, name, advance):
        if name not in SHARDS:
            return fetch(remote, listing, name, advance)
        running.add(name)
        try:
            both.wait(120)
            while name != SHARDS[0]:
                time.sleep(0.05)
                advance(1)
            raise StartError(StartFailure.MODEL_ACCESS_DENIED, "planted")
        finally:
            running.remove(name)

    monkeypatch.setattr(Hub, "fetch", refuse_one_shard)
    assert refusal(NAME, cache)[0] == "MODEL_ACCESS_DENIED"
    assert not running


@pytest.mark.parametrize("access", ["gated", "private"])
def test_a_token_opens_a_closed_model(hub, model, cache, monkeypatch, access):
    commit = hub.publish(NAME, model, access=access)
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\n")  # as `kubectl create secret --from-file` leaves it
    assert get(NAME, cache).commit == commit


def test_a_mirrors_password_is_never_shown(hub, cache, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", hub.url.replace("//", "//me:hunter2@"))
    hub.outage = 502
    _, text = refusal(NAME, cache)
    assert hub.url.removeprefix("http://") in text
    assert "hunter2" not in text


def test_a_model_with_only_pickles_is_refused(hub, model, cache):
    for name in WEIGHTS:
        (model / name).unlink()
    hub.publish(NAME, model)
    assert "only safetensors are loaded" in refusal(NAME, cache)[1]
    assert "pytorch_model.bin" not in hub.downloads


def test_processes_that_share_a_cache_download_each_file_once(hub, model, cache):
    hub.publish(NAME, model)
    hub.stall = SHARDS[0]
    processes = [start_getting(NAME, cache) for _ in range(3)]
    eventually(lambda: sum(path.endswith(SHARDS[0]) for path in hub.requests) == 4, 120)
    hub.resume.set()
    (folder,) = {process.communicate()[0].strip() for process in processes}
    assert contents(Path(folder)) == contents(model, CONFIGS | WEIGHTS)
    assert sorted(hub.downloads) == sorted(CONFIGS | WEIGHTS)


def test_a_killed_update_spoils_neither_the_old_model_nor_the_next_try(hub, model, cache):
    hub.publish(NAME, model)
    old = get(NAME, cache)
    hub.publish(NAME, write_model(model, seed=1))
    hub.stall = SHARDS[1]
    with start_getting(NAME, cache) as process:
        assert hub.stalled.wait(120)
        process.kill()
    assert partial_files(cache)
    hub.resume.set()

    hub.outage = 503
    assert get(NAME, cache) == old
    hub.outage = None
    assert contents(get(NAME, cache).folder) == contents(model, CONFIGS | WEIGHTS)
    assert not partial_files(cache)


def test_ctrl_c_ends_a_stalled_download(hub, model, cache):
    hub.publish(NAME, model)
    hub.stall = SHARDS[0]
    with start_getting(NAME, cache) as process:
        assert hub.stalled.wait(120)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == -signal.SIGINT
    assert hub.downloads.count(SHARDS[0]) == 1


def test_a_file_cut_short_in_the_cache_is_downloaded_again(hub, model, cache):
    hub.publish(NAME, model)
    folder = get(NAME, cache).folder
    (folder / SHARDS[0]).write_bytes(b"")
    assert contents(get(NAME, cache).folder) == contents(model, CONFIGS | WEIGHTS)


def test_a_cache_that_cannot_be_written_is_named(hub, model):
    hub.publish(NAME, model)
    failure, text = refusal(NAME, model / "config.json")
    assert failure == "BAD_SETTINGS"
    assert "--model-cache" in text


def test_a_full_disk_is_named(hub, model, cache, full_disk):
    hub.publish(NAME, model)
    assert refusal(NAME, cache)[0] == "OUT_OF_DISK"


def test_a_slow_download_shows_progress(hub, model, cache, caplog, monkeypatch):
    monkeypatch.setattr(download, "REPORT_SECONDS", 0.02)
    caplog.set_level(logging.INFO, "omnipipe")
    hub.publish(NAME, write_model(model, shard_bytes=2**20))
    hub.stall = SHARDS[1]
    with ThreadPoolExecutor() as pool:
        result = pool.submit(get, NAME, cache)
        try:
            eventually(lambda: f"weights of hf://{NAME}: 1 MiB of 2 MiB" in caplog.text)
        finally:
            hub.resume.set()
        result.result()


def test_a_download_fails_when_it_stops_but_not_while_it_crawls(hub, model, cache, monkeypatch):
    monkeypatch.setattr(download, "REPORT_SECONDS", 0.02)
    monkeypatch.setattr(download, "WIND_DOWN_SECONDS", 0)
    hub.publish(NAME, model)
    get(NAME, cache, weights=False)
    monkeypatch.setattr(download, "STALL_SECONDS", 1)
    crawled, given_up = [], threading.Event()
    fetch = Hub.fetch

    def crawl_then_stop(remote, listing, name, advance):
        if name != SHARDS[0]:
            return fetch(remote, listing, name, advance)
        # First this process makes progress, and then another whose partial file it sees.
        for make_progress in [lambda: advance(1)] * 30 + [theirs.touch] * 30:
            time.sleep(0.05)
            crawled.append(make_progress())
        return given_up.wait(120)

    theirs = cache / "models--acme--omni/blobs/theirs.1.incomplete"
    monkeypatch.setattr(Hub, "fetch", crawl_then_stop)
    failure, text = refusal(NAME, cache)
    given_up.set()
    assert (failure, len(crawled)) == ("MODEL_UNREACHABLE", 60)
    assert "no byte has arrived for 1 s" in text


def verified(cache):
    settings = ModelSettings(source=NAME, model_cache=str(cache))
    return with_weights(settings, get(NAME, cache, weights=False), print, verify=True)


def test_a_shard_that_fails_its_hash_is_downloaded_again(hub, model, cache):
    hub.publish(NAME, model)
    hub.garbles[SHARDS[0]] = 1
    assert contents(verified(cache).folder) == contents(model, CONFIGS | WEIGHTS)
    assert [hub.downloads.count(name) for name in SHARDS] == [2, 1]


def test_a_shard_that_fails_twice_is_refused_and_not_kept(hub, model, cache):
    hub.publish(NAME, model)
    hub.garbles[SHARDS[0]] = 2
    with pytest.raises(StartError, match=f"{SHARDS[0]} .* does not match its hash"):
        verified(cache)
    assert contents(get(NAME, cache).folder) == contents(model, CONFIGS | WEIGHTS)


def test_xet_downloads_count_each_byte_once():
    counts = []
    report = SimpleNamespace(
        total_bytes=10,
        total_bytes_completed=7,
        total_bytes_completion_rate=1.0,
        total_transfer_bytes_completed=5,
        total_transfer_bytes_completion_rate=1.0,
    )
    with XetDownloadProgressReporter(
        reconstruction_desc="", total=10, log_level=0, tqdm_class=silent_bar(counts.append)
    ) as reporter:
        reporter.update_progress(report)
    assert sorted(counts) == [0, 7]  # bytes that are not written yet are a sign of life
