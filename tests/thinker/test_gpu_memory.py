"""How the encoders and SGLang share a GPU."""

import weakref
from types import SimpleNamespace

import pytest
import torch

from omnipipe.protocol.exchange import End
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.protocol.units import GiB, MiB
from omnipipe.thinker import gpu_memory, hardware, loader
from omnipipe.thinker.engines.interface import EngineCapacity
from testbed import tiny
from tests.thinker.local import local, picture

CUDA = torch.device("cuda:0")


@pytest.fixture
def steps(monkeypatch):
    """What loading does where there seems to be a GPU, whose KV cache holds 1,000 tokens."""
    done = []

    def start(config):
        done.append("engine")
        return SimpleNamespace(capacity=EngineCapacity(1, 1, 1000))

    def encode(encoders, kind, inputs):
        done.append(sum(encoders.num_embeddings(kind, data.shape) for data in inputs))

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(hardware, "find_spec", lambda name: True)
    monkeypatch.setattr(hardware.Hardware, "device", torch.device("cpu"))
    monkeypatch.setattr(loader, "run_pass", encode)
    monkeypatch.setattr(loader, "prepare", lambda config: None)
    monkeypatch.setattr(loader, "launch", start)
    monkeypatch.setattr(loader, "TransformersEngine", start)
    monkeypatch.setattr(gpu_memory, "cap", lambda device: done.append("cap"))
    return done


def load(**settings):
    source = {"source": str(tiny.checkpoint("qwen3_omni"))}
    return loader.load(ThinkerSettings(model=source, **settings), scratch=None)


def test_the_reserve_holds_the_largest_picture_and_two_batches_and_the_cap_comes_last(steps):
    load(tower_batch_tokens=260)
    assert steps == [520, 520, 520, 12845056 // 32**2, "engine", "cap"]


def test_an_engine_in_the_thinkers_own_process_is_not_capped(steps):
    load(engine="transformers")
    assert steps[-1] == "engine"


def test_a_small_kv_cache_is_logged_with_its_remedy(steps, caplog):
    assert load().bounds.context_length == 1000
    assert "holds 1000 tokens" in caplog.text
    assert "contextLength" in caplog.text


@pytest.mark.parametrize(("free", "slack"), [(135, 6), (72, 6), (40, 6), (12, 3)])
def test_the_engines_slack_is_fixed_but_for_small_cards(monkeypatch, free, slack):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free * GiB, 140 * GiB))
    assert free * (1 - gpu_memory.static_fraction(CUDA)) == pytest.approx(slack, abs=0.1)


async def test_a_pass_that_runs_out_of_memory_lets_go_of_it_and_names_the_remedy():
    taken = []

    def run_out(data):
        if data.shape[1] == 96:
            activations = torch.zeros(1)
            taken.append(weakref.ref(activations))
            raise torch.OutOfMemoryError("CUDA out of memory")

    async with local() as here:
        here.fails = run_out
        failed = (await here.wire.ask(picture(96))).last
        assert "9 tokens at once; lower image_max_pixels" in failed.message
        assert [each() for each in taken] == [None]
        assert (await here.wire.ask(picture())).last == End("length")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_past_the_cap_this_process_fails_though_the_gpu_has_room():
    torch.cuda.empty_cache()
    torch.empty(256 * MiB, dtype=torch.uint8, device=CUDA)
    try:
        gpu_memory.cap(CUDA)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(GiB, dtype=torch.uint8, device=CUDA)
        torch.empty(512 * MiB, dtype=torch.uint8, device=CUDA)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, CUDA)
    torch.empty(GiB, dtype=torch.uint8, device=CUDA)
