import json
import shutil
import subprocess
import sys

import pytest

from omnipipe.checkpoint.source import BucketSource, HubSource, parse
from omnipipe.protocol import wire
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.settings import ModelSettings
from tests.checkpoint.models import CONFIGS, INDEX, SHARDS, get, refusal

A, B = "a" * 40, "b" * 40


@pytest.mark.parametrize(
    ("source", "commit", "meaning"),
    [
        ("acme/omni-1.5", "", HubSource("acme/omni-1.5", "main")),
        ("acme/omni@v2", "", HubSource("acme/omni", "v2")),
        ("hf://acme/omni/", "", HubSource("acme/omni", "main")),
        ("hf://acme/omni@refs/pr/7", "", HubSource("acme/omni", "refs/pr/7")),
        ("hf://acme/omni", A, HubSource("acme/omni", A)),
        ("hf://acme/omni@v2", A, HubSource("acme/omni", A)),
        (f"hf://acme/omni@{B}", A, HubSource("acme/omni", B)),
        ("s3://models", "", BucketSource("models", "")),
        ("s3://my.models/a b/omni/", A, BucketSource("my.models", "a b/omni")),
        ("s3://models/omni@v2", "", BucketSource("models", "omni@v2")),
    ],
)
def test_sources_mean_what_they_say(source, commit, meaning):
    assert parse(ModelSettings(source=source, model_commit=commit)) == meaning


@pytest.mark.parametrize(
    "source",
    [
        "",
        "hf://omni",
        "hf://acme/omni@",
        "hf://acme/omni@../../outside",
        "hf://me:hunter2@acme/omni",
        "s3://",
        "s3://me:hunter2@models/omni",
        "s3://models/omni?X-Amz-Signature=hunter2",
        "https://me:hunter2@example.com/omni",
        "pvc://claim/omni",
    ],
)
def test_a_malformed_source_is_refused_without_being_quoted(source):
    with pytest.raises(StartError) as caught:
        parse(ModelSettings(source=source))
    assert caught.value.failure.name == "BAD_SETTINGS"
    assert "hunter2" not in str(caught.value)


def test_a_short_commit_is_refused():
    with pytest.raises(StartError, match="all 40"):
        parse(ModelSettings(source="acme/omni", model_commit="abc1234"))


def test_a_folder_wins_over_a_name_on_the_hub(model, monkeypatch):
    monkeypatch.chdir(model.parent.parent)
    relative = f"{model.parent.name}/model"
    checkpoint = get(relative)
    assert (checkpoint.folder, checkpoint.name, checkpoint.commit) == (model, relative, "")
    assert checkpoint.fingerprint == get(model).fingerprint


def test_the_fingerprint_ignores_weights_and_context_length(model):
    before = get(model).fingerprint
    for name in (INDEX, *SHARDS, "README.md"):
        (model / name).unlink()
    assert get(model, weights=False, context_length=64).fingerprint == before


def test_the_fingerprint_follows_each_config_the_source_and_both_versions(model, monkeypatch):
    seen = [get(model), get(model, model_version="2"), get(shutil.copytree(model, f"{model}2"))]
    for name in CONFIGS:
        (model / name).write_text("{}")
        seen.append(get(model))
    monkeypatch.setattr(wire, "VERSION", wire.VERSION + 1)
    seen.append(get(model))
    assert len({checkpoint.fingerprint for checkpoint in seen}) == len(seen)


def test_a_path_that_is_no_model_says_so(model):
    assert refusal(model / "absent")[0] == "MODEL_NOT_FOUND"
    assert "has no config.json" in refusal(model.parent)[1]
    assert "give the folder" in refusal(model / SHARDS[0])[1]
    assert "the form org/name" in refusal("omni")[1]


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("config.json", lambda old: old[:-1], "config.json is not JSON"),
        ("config.json", lambda _: b"[]", "not a JSON object"),
        (INDEX, lambda _: b"{}", "no weight_map"),
        (INDEX, lambda _: b'{"weight_map": {"w": "../x.safetensors"}}', "not a safetensors file"),
        (INDEX, lambda _: b'{"weight_map": {"w": "pytorch_model.bin"}}', "not a safetensors file"),
        (INDEX, None, "only safetensors are loaded"),
        (SHARDS[1], None, f"lacks {SHARDS[1]}"),
        (SHARDS[1], lambda old: old[:-1], "cut short"),
        (SHARDS[1], lambda _: b"", "cut short"),
        (SHARDS[1], lambda _: b"version 1\noid sha256:00\nsize 4096\n", "Git LFS pointer"),
    ],
)
def test_a_broken_checkpoint_names_its_file(model, name, damage, words):
    path = model / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    failure, text = refusal(model)
    assert failure == "MODEL_BROKEN"
    assert words in text


def test_json_reads_a_file_or_names_the_missing_one(model):
    (model / "config.json").write_text(json.dumps({"word": "é"}), encoding="utf-8-sig")
    assert get(model).json("config.json") == {"word": "é"}
    with pytest.raises(StartError, match=r"has no vocab\.json"):
        get(model).json("vocab.json")


def test_a_folder_imports_no_client(model):
    script = (
        "import sys; from omnipipe.checkpoint import obtain;"
        "from omnipipe.protocol.settings import ModelSettings as S;"
        "obtain(S(source=sys.argv[1]), weights=True); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, model], text=True).split()
    assert not {"boto3", "botocore", "huggingface_hub", "torch"} & set(loaded)
