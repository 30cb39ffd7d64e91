"""An adapter comes from any source that a model can have."""

import uuid

import pytest

from omnipipe.checkpoint.adapter import obtain_adapter
from omnipipe.checkpoint.pruning import prune
from omnipipe.protocol.adapters import AdapterEntry
from omnipipe.protocol.errors import StartError
from tests.checkpoint.models import names_in

NAME = "acme/tuned"
FILES = {"adapter_config.json", "adapter_model.safetensors"}


@pytest.fixture
def adapter(tmp_path):
    (folder := tmp_path / "adapter").mkdir()
    for name in (*FILES, "tokenizer.json", "optimizer.pt"):
        (folder / name).write_text(f"first {name}")
    return folder


@pytest.fixture(params=["folder", "hub", "s3"])
def publish(request):
    def to(folder):
        if request.param == "hub":
            request.getfixturevalue("hub").publish(NAME, folder)
            return f"hf://{NAME}"
        if request.param == "s3":
            return request.getfixturevalue("s3").upload(folder, uuid.uuid4().hex)
        return str(folder)

    return to


def get(source, cache, **fields):
    return obtain_adapter(AdapterEntry("a", source, **fields), str(cache))


def test_only_its_two_files_are_downloaded(publish, adapter, cache):
    files = get(publish(adapter), cache)
    assert files.weights.read_text() == "first adapter_model.safetensors"
    assert files.config.parent == adapter or names_in(files.config.parent) == FILES


@pytest.mark.parametrize(
    ("lacking", "words"),
    [("adapter_config.json", "holds no PEFT adapter"), ("adapter_model.safetensors", "only safe")],
)
def test_a_source_that_lacks_a_file_is_refused(publish, adapter, cache, lacking, words):
    (adapter / lacking).unlink()
    with pytest.raises(StartError, match=words):
        get(publish(adapter), cache)


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize("source", ["/no/such/folder", f"hf://{NAME}", "ftp://me:secret@host"])
def test_an_error_speaks_of_the_adapter(source, cache):
    with pytest.raises(StartError, match=r"^the adapter") as caught:
        get(source, cache)
    assert "secret" not in caught.value.message


def test_a_commit_holds_a_branch_still_and_the_cache_outlasts_an_outage(hub, adapter, cache):
    first = hub.publish(NAME, adapter)
    (adapter / "adapter_model.safetensors").write_text("second")
    second = hub.publish(NAME, adapter)
    assert get(NAME, cache, commit=first).commit == first
    assert get(NAME, cache).commit == second
    hub.outage = 503
    assert get(NAME, cache).weights.read_text() == "second"


def test_an_adapter_that_no_list_keeps_is_pruned(hub, adapter, cache):
    hub.publish(NAME, adapter)
    weights = get(NAME, cache).weights
    assert not prune(cache, "owner", [f"hf://{NAME}"]).removed
    assert prune(cache, "owner", []).removed
    assert not weights.exists()
