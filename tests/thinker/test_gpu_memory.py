"""How the encoders, the talker and SGLang share the GPUs."""

import weakref
from types import SimpleNamespace

import pytest
import torch

from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.exchange import End
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.protocol.units import GiB, MiB
from omnipipe.thinker import hardware, loader
from omnipipe.thinker.engines.interface import EngineCapacity
from omnipipe.thinker.memory import reserve
from omnipipe.thinker.memory.estimate import (
    CONTEXT_BYTES,
    DRIVER_BYTES,
    HEADROOM_BYTES,
    NCCL_BYTES,
    SGLANG_MEDIA_BYTES,
    ModelSize,
    estimate,
)
from testbed import tiny
from testbed.planning import at
from testbed.tiny import qwen3_omni
from tests.thinker.local import local, picture

CUDA = torch.device("cuda:0")


@pytest.fixture
def steps(monkeypatch):
    """What loading does where there seem to be two 24 GiB GPUs, with a KV cache of 1,000 tokens."""
    done = []

    def start(config):
        done.append(config.settings.engine_args)
        return SimpleNamespace(capacity=EngineCapacity(1, 1, 1000))

    def encode(encoders, kind, data):
        done.append(sum(encoders.num_embeddings(kind, segment.shape) for segment in data))

    free = 24 * GiB - DRIVER_BYTES - CONTEXT_BYTES
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 24 * GiB))
    monkeypatch.setattr(hardware, "find_spec", lambda name: True)
    monkeypatch.setattr(hardware.Hardware, "device", torch.device("cpu"))
    monkeypatch.setattr(reserve, "run_pass", encode)
    monkeypatch.setattr(loader, "prepare", lambda config: None)
    monkeypatch.setattr(loader, "launch", start)
    monkeypatch.setattr(loader, "TransformersEngine", start)
    monkeypatch.setattr(reserve, "cap", lambda device: done.append("cap"))
    return done


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    """A folder with Qwen3-Omni-30B's configs and no weights."""
    qwen3_omni.write_configs(folder := tmp_path_factory.mktemp("full-size"), full_size=True)
    return folder


def load(folder=None, **settings):
    source = {"source": str(folder or tiny.checkpoint("qwen3_omni"))}
    return loader.load(ThinkerSettings(model=source, **settings), scratch=None)


@pytest.mark.parametrize(("pixels", "embeddings"), [(None, 12845056 // 32**2), (2**20, 1024)])
def test_the_reserve_holds_a_batch_and_the_largest_picture(steps, pixels, embeddings):
    assert load(tower_batch_tokens=260, image_max_pixels=pixels).encoder_batch_tokens == 260
    assert steps[:4] == [260, 260, 260, embeddings]
    assert steps[5:] == ["cap"]


def test_the_engine_gets_the_estimates_batches_and_then_the_users_arguments(steps):
    load(engine_args=("--page-size=16",))
    assert steps[4][1:] == (
        *("--max-running-requests=128", "--chunked-prefill-size=4096"),
        "--page-size=16",
    )


def test_an_engine_in_the_thinkers_own_process_is_not_capped(steps):
    load(engine="transformers")
    assert steps[-1] == ()


def test_a_small_kv_cache_is_logged_with_its_remedy(steps, caplog):
    assert load().bounds.context_length == 1000
    assert "holds 1000 tokens" in caplog.text
    assert "contextLength" in caplog.text


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_looked_for(steps, full_size):
    with pytest.raises(StartError, match=r"does not fit 1 × 24 GiB.*thinker\.gpus: 4") as raised:
        load(full_size)
    assert raised.value.failure == StartFailure.MODEL_TOO_LARGE
    with pytest.raises(StartError, match="only safetensors are loaded"):
        load(full_size, engine_args=("--mem-fraction-static=0.9",))


@pytest.mark.parametrize(("gpus", "gib"), [(1, 80), (2, 48), (4, 24)])
def test_sglangs_own_arithmetic_then_leaves_the_estimated_kv_cache(
    monkeypatch, full_size, gpus, gib
):
    result = estimate(ModelSize.of(at(full_size)), ThinkerSettings(gpus=gpus), gib * GiB)
    parts = result.gpus[0]
    ours = CONTEXT_BYTES + parts["encoders"] + parts["encoder_reserve"] - HEADROOM_BYTES
    free = gib * GiB - DRIVER_BYTES - ours
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, gib * GiB))
    fraction = float(reserve.sglang_arguments(result, CUDA, gpus)[0].partition("=")[2])
    # As in its KVCacheConfigurator._profile_available_bytes, on the rank that has least.
    before = free - CONTEXT_BYTES - NCCL_BYTES * (gpus > 1)
    kv = before - parts["language_model"] - before * (1 - fraction) - SGLANG_MEDIA_BYTES
    assert kv == pytest.approx(parts["kv_cache"], abs=8 * MiB)


def test_the_talkers_own_gpu_comes_after_the_engines(monkeypatch):
    monkeypatch.setattr(hardware, "find_spec", bool)
    settings = ThinkerSettings(gpus=2, speech=True, speech_gpus=1)
    assert hardware.choose(settings, 3).talker_device == torch.device("cuda:2")
    assert hardware.choose(ThinkerSettings(speech=True), 3).talker_device == CUDA
    with pytest.raises(StartError, match="need 3 GPUs, but CUDA sees 2"):
        hardware.choose(settings, 2)
    for wrong in ({"speech": False}, {"gpus": 0}):
        with pytest.raises(StartError, match="--speech-gpus needs"):
            hardware.choose(settings.model_copy(update=wrong), 3)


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
        reserve.cap(CUDA)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(GiB, dtype=torch.uint8, device=CUDA)
        torch.empty(512 * MiB, dtype=torch.uint8, device=CUDA)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, CUDA)
    torch.empty(GiB, dtype=torch.uint8, device=CUDA)
