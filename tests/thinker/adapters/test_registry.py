"""The registry's states, with downloads and loads that a test can hold up or fail."""

import asyncio
import contextlib
import threading
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from omnipipe.checkpoint.adapter import AdapterFiles
from omnipipe.pod import adapter_list
from omnipipe.protocol.adapters import AdapterEntry, encode
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.instruments import Instruments
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker.adapters import registry
from omnipipe.thinker.errors import AdapterError, BusyError
from testbed.stack import Metrics
from tests.thinker.client import until

COMMIT = "c" * 40


class Bench:
    """It is the engine too. An adapter's weights are its source's text."""

    def __init__(self, file):
        self.file, self.loaded, self.obtained, self.down = file, {}, [], set()
        self.resume, self._instruments = threading.Event(), Instruments()
        self.list()
        listed = adapter_list.AdapterList(ThinkerSettings(adapters_file=str(file)))
        reader = SimpleNamespace(read=lambda files: files.weights)
        self.registry = registry.AdapterRegistry(listed, reader, self, None, self._instruments)

    def list(self, *entries, **sources):
        self.file.write_text(encode([*entries, *map(AdapterEntry, sources, sources.values())]))

    def obtain(self, entry, cache):
        self.obtained.append(entry)
        if entry.source == "slow":
            self.resume.wait()
        if entry.source in self.down:
            raise StartError(StartFailure.MODEL_UNREACHABLE, "it is down")
        return AdapterFiles(None, entry.source, entry.commit or COMMIT)

    async def load_adapter(self, adapter, weights):
        if weights == "bad":
            raise RuntimeError("a planted failure")
        self.loaded[adapter] = weights

    async def unload_adapter(self, adapter):
        del self.loaded[adapter]

    def answers(self, name):
        with self.registry.using(name) as adapter:
            return self.loaded[adapter]

    async def reaches(self, **labels):
        def series():
            return Metrics(generate_latest(self._instruments.registry).decode())

        await until(lambda: any(labels.items() <= has for _, has in series()))


@pytest.fixture
async def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path / "adapters.json")
    monkeypatch.setattr(registry, "obtain_adapter", bench.obtain)
    monkeypatch.setattr(registry, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(adapter_list, "_REREAD_SECONDS", 0.01)
    following = asyncio.create_task(bench.registry.follow())
    yield bench
    bench.resume.set()
    assert following.cancel(), following.exception()
    with contextlib.suppress(asyncio.CancelledError):
        await following


async def test_a_slow_or_failing_adapter_holds_up_no_other(bench):
    bench.list(a="slow", b="bad", c="good")
    await bench.reaches(adapter="c", state="ready", commit=COMMIT)
    await bench.reaches(adapter="b", state="refused", reason="Broken")
    assert (bench.answers("c"), bench.registry.refused) == ("good", ("b",))
    with pytest.raises(BusyError, match="a is loading"):
        bench.answers("a")


async def test_the_old_weights_answer_until_the_new_ones_are_loaded(bench):
    bench.list(a="old")
    await bench.reaches(state="ready")
    bench.list(a="slow")
    await bench.reaches(state="loading", entry=AdapterEntry("a", "slow").key)
    assert bench.answers("a") == "old"
    bench.resume.set()
    await until(lambda: list(bench.loaded.values()) == ["slow"])
    assert bench.answers("a") == "slow"


async def test_a_name_whose_new_source_is_refused_no_longer_answers_with_the_old(bench):
    bench.list(a="old")
    await bench.reaches(state="ready")
    bench.list(a="bad")
    await until(lambda: not bench.loaded)
    with pytest.raises(AdapterError, match="a planted failure"):
        bench.answers("a")


async def test_a_stalled_download_does_not_keep_a_corrected_entry_waiting(bench):
    bench.list(a="slow")
    await until(lambda: bench.obtained)
    bench.list(a="good")
    await bench.reaches(state="ready")
    assert bench.answers("a") == "good"


async def test_a_source_that_comes_back_is_loaded(bench):
    bench.down.add("good")
    bench.list(a="good")
    await bench.reaches(state="refused", reason="Unreachable", message="it is down")
    bench.down.clear()
    await bench.reaches(state="ready", reason="")


async def test_a_removed_adapter_is_unloaded_when_its_last_request_ends(bench):
    bench.list(a="good")
    await bench.reaches(state="ready")
    with bench.registry.using("a") as adapter:
        bench.list(b="other")
        await bench.reaches(adapter="b", state="ready")
        assert bench.loaded[adapter] == "good"
    await until(lambda: adapter not in bench.loaded)


async def test_pinning_the_loaded_commit_loads_nothing_and_another_commit_does(bench):
    bench.list(a="hub")
    await bench.reaches(state="ready")
    bench.list(AdapterEntry("a", "hub", commit=COMMIT), b="other")
    await bench.reaches(adapter="b", state="ready")
    assert [entry.name for entry in bench.obtained] == ["a", "b"]
    bench.list(AdapterEntry("a", "hub", commit="d" * 40))
    await bench.reaches(state="ready", commit="d" * 40)


async def test_a_list_that_is_half_written_or_gone_changes_nothing(bench, caplog):
    bench.list(a="good")
    await bench.reaches(state="ready")
    for count, content in enumerate(["", '[{"name": "a"}]', None], 1):
        bench.file.unlink() if content is None else bench.file.write_text(content)
        await until(lambda: caplog.text.count("keeping the last list") >= count)  # noqa: B023
        assert bench.answers("a") == "good"
