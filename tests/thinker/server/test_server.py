"""How a thinker starts, fails to start, and ends."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from omnipipe.pod import quota
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.exchange import End
from omnipipe.protocol.prompt import Prompt
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker import hardware, loader
from omnipipe.thinker.engines.sglang.compat.frontend import sampling
from omnipipe.thinker.hardware import Hardware
from testbed import tiny
from testbed.stack import eventually
from tests.thinker.client import Request, until
from tests.thinker.local import local, picture
from tests.thinker.oracle import Case, agree, video
from tests.thinker.process import ThinkerProcess


@pytest.mark.parametrize(
    ("settings", "visible", "chosen"),
    [
        ({}, 0, Hardware(0, "float32", "transformers")),
        ({}, 4, Hardware(1, "bfloat16", "sglang")),
        ({"gpus": 0}, 4, Hardware(0, "float32", "transformers")),
        ({"gpus": 2, "dtype": "float16"}, 4, Hardware(2, "float16", "sglang")),
        ({"engine": "transformers"}, 1, Hardware(1, "bfloat16", "transformers")),
    ],
)
def test_defaults_follow_the_hardware(monkeypatch, settings, visible, chosen):
    monkeypatch.setattr(hardware, "find_spec", bool)
    assert (
        hardware.choose(ThinkerSettings(**settings), visible).for_checkpoint("bfloat16") == chosen
    )


@pytest.mark.parametrize(
    ("settings", "visible", "failure"),
    [
        ({"gpus": 1}, 0, StartFailure.NO_GPU),
        ({"gpus": 4}, 2, StartFailure.NO_GPU),
        ({"gpus": 2, "engine": "transformers"}, 2, StartFailure.BAD_SETTINGS),
    ],
)
def test_gpus_that_cannot_be_had_are_a_start_error(settings, visible, failure):
    with pytest.raises(StartError) as raised:
        hardware.choose(ThinkerSettings(**settings), visible)
    assert raised.value.failure == failure


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        ({}, "bfloat16"),
        ({"dtype": "float32"}, "float32"),
        ({"engine": "transformers"}, "float32"),
        ({"engine": "sglang", "gpus": 0}, "float32"),
    ],
)
def test_a_float32_checkpoint_is_halved_only_for_sglang_on_a_gpu(monkeypatch, settings, dtype):
    monkeypatch.setattr(hardware, "find_spec", bool)
    chosen = hardware.choose(ThinkerSettings(**settings), 1).for_checkpoint("float32")
    assert chosen.dtype_name == dtype


def test_without_sglang_one_gpu_gets_transformers_unless_sglang_is_needed(monkeypatch, caplog):
    monkeypatch.setattr(hardware, "find_spec", lambda name: None)
    assert hardware.choose(ThinkerSettings(), 2) == Hardware(1, "auto", "transformers")
    assert "Using the transformers engine" in caplog.text
    for settings in ({"engine": "sglang"}, {"gpus": 2}):
        with pytest.raises(StartError, match="SGLang is not installed"):
            hardware.choose(ThinkerSettings(**settings), 2)


@pytest.mark.parametrize(("status", "dies"), [(503, False), (500, True), (None, True)])
async def test_an_engine_that_sheds_load_stays_alive(monkeypatch, caplog, status, dies):
    finish = {"type": "abort", "status_code": status, "message": "planted"}

    async def abort(job):
        yield sampling.read({"output_ids": [], "meta_info": {"finish_reason": finish}}, None)

    async with local() as here:
        monkeypatch.setattr(here.thinker.model.engine, "generate", abort)
        assert (await here.wire.ask(picture())).last.code == "engine_error"
        await until(lambda: "the warm-up request" in caplog.text)
        assert bool(here.thinker.dead) == dies


@pytest.mark.parametrize("model_type", ["deepseek_vl_v2", "moss_vl"])
def test_the_embedded_engine_sends_models_that_it_lacks_to_sglang(model_type, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    settings = ThinkerSettings(model={"source": str(tmp_path)}, gpus=0)
    with pytest.raises(StartError, match="--engine=sglang") as raised:
        loader.load(settings, tmp_path)
    assert raised.value.failure == StartFailure.UNSUPPORTED_ARCHITECTURE


def test_threads_follow_the_cpu_quota(monkeypatch):
    threads = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(quota, "cpus", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 96)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    hardware.size_threads()
    assert (threads, os.environ) == ([3], {"OMP_NUM_THREADS": "3"})


def test_a_context_longer_than_the_models_is_a_start_error():
    settings = {"source": str(tiny.checkpoint("qwen3_omni")), "context_length": 65537}
    with pytest.raises(StartError, match="only 65536 positions"):
        loader.load(ThinkerSettings(model=settings, gpus=0), scratch=None)


@pytest.mark.parametrize("argument", ["--chunk-size=8", "--chunked-prefill-size=0"])
async def test_a_wrong_engine_argument_is_named(argument):
    with pytest.raises(StartError, match=argument.partition("=")[0]):
        async with local(engine_args=[argument]):
            pass


def assert_leaves_nothing(thinker, children):
    assert thinker.process.wait(120) == 0
    assert psutil.wait_procs(children, timeout=10)[1] == []
    assert not list(thinker.temporary.glob("omnipipe-*"))
    assert "Traceback" not in thinker.log()


@pytest.mark.slow
@pytest.mark.sglang
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_loading_leaves_nothing(ending):
    thinker = ThinkerProcess("sglang")
    try:
        if ending == signal.SIGTERM:
            eventually(lambda: len(thinker.children()) > 1, 480)
        else:
            eventually(lambda: "importing" in thinker.log(), 480)
        children = thinker.children()
        thinker.process.send_signal(ending)
        assert_leaves_nothing(thinker, children)
        assert "ready on" not in thinker.log()
    finally:
        thinker.stop()


@pytest.mark.slow
@pytest.mark.sglang
class TestSGLangWithItsOwnRotary:
    """The last test ends the thinker."""

    @pytest.fixture(scope="class")
    @classmethod
    def thinker(cls):
        with ThinkerProcess(
            "sglang", "--round-positions", flags=["--context-length=512"]
        ) as process:
            yield process

    async def test_positions_are_rounded(self, thinker, oracle):
        case = oracle.case("a", video(1, 8), "what", fps=1.7)
        rounded = np.frombuffer(case.prompt.positions, "<f4").reshape(3, -1).round()
        assert rounded.tobytes() != case.prompt.positions
        inputs = case.inputs | {"position_ids": torch.from_numpy(rounded)}
        await agree(thinker, oracle, Case(case.prompt, case.data, inputs))

    async def test_the_whole_context_is_served(self, thinker):
        answer = await thinker.wire.ask(Request(Prompt([9] * 511)), max_tokens=1)
        assert (len(answer.ids), answer.last) == (1, End("length"))

    async def test_positions_past_its_table_are_refused(self, thinker, oracle):
        answer = await thinker.wire.ask(oracle.case("a", video(1, 4), fps=0.0003))
        assert "--round-positions" in answer.last.message

    async def test_sigterm_to_the_whole_group_drains_and_leaves_nothing(self, thinker):
        children = thinker.children()
        files = [each.path for each in thinker.scheduler().memory_maps() if "/shm/" in each.path]
        async with thinker.wire.offer(picture()) as call:
            os.killpg(thinker.process.pid, signal.SIGTERM)
            await until(lambda: "draining 1 requests" in thinker.log())
            await call.send_missing()
            assert (await call.finish()).last == End("length")
        assert_leaves_nothing(thinker, children)
        assert files
        assert not any(Path(file).exists() for file in files)
