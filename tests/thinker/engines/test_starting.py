"""How an engine starts: its warm-up, its kernel caches, and what a failed start is reported as."""

import os
import tempfile
from types import SimpleNamespace

import pytest

from omnipipe.protocol.errors import StartFailure
from omnipipe.protocol.exchange import End
from omnipipe.protocol.settings import ModelSettings, ThinkerSettings
from omnipipe.thinker.engines.sglang.compat import environment
from omnipipe.thinker.engines.sglang.compat.scheduler import process as scheduler
from omnipipe.thinker.engines.warm_up import warm_up
from tests.thinker.local import local

ADVICE = "\nPossible solutions:\n1. set --mem-fraction-static to a smaller value (e.g., 0.8 or 0.7)"


def reported(tmp_path, error):
    config = SimpleNamespace(last_error=tmp_path / "last-error")
    config.last_error.write_text(f'Traceback:\n  File "model.py", line 1\n    capture()\n{error}')
    return scheduler.start_error(scheduler.last_error(config))


def test_a_graph_that_cannot_be_captured_is_out_of_memory_only_if_it_is(tmp_path):
    failed = "Exception: Capture cuda graph failed: "
    error = reported(tmp_path, f"{failed}operation not permitted when stream is capturing{ADVICE}")
    assert error.failure == StartFailure.OTHER
    assert error.message.endswith("not permitted when stream is capturing")
    for text in (f"{failed}CUDA out of memory{ADVICE}", "ValueError: Raise --mem-fraction-static"):
        assert isinstance(reported(tmp_path, text), MemoryError)


def test_weights_that_the_scheduler_refuses_are_a_broken_model(tmp_path):
    error = reported(tmp_path, "omnipipe.protocol.errors.StartError: the weights leave 1 unfilled")
    assert (error.failure, error.message) == (
        StartFailure.MODEL_BROKEN,
        "the weights leave 1 unfilled",
    )


@pytest.mark.parametrize("given", [{}, {"SGLANG_CACHE_DIR": "/elsewhere"}])
def test_compiled_kernels_are_kept_in_the_model_cache_by_default(monkeypatch, tmp_path, given):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(tempfile, "tempdir", None)
    settings = ThinkerSettings(model=ModelSettings(model_cache=str(tmp_path)))
    hardware = SimpleNamespace(gpus=1, dtype_name="bfloat16")
    config = SimpleNamespace(scratch=tmp_path, settings=settings, hardware=hardware)
    environment.prepare(config, "Model")
    assert os.environ["SGLANG_CACHE_DIR"] == given.get("SGLANG_CACHE_DIR", f"{tmp_path}/kernels")
    assert ("TORCHINDUCTOR_CACHE_DIR" in os.environ) == (not given)


@pytest.mark.slow
async def test_a_gpus_warm_up_has_a_seed_penalties_a_grammar_and_a_long_prefill(monkeypatch):
    async with local() as here:
        engine, ended = here.thinker.model.engine, []
        generate = engine.generate

        async def recorded(job):
            async for output in generate(job):
                ended.extend([job] if isinstance(output, End) else [])
                yield output

        monkeypatch.setattr(engine, "generate", recorded)
        await warm_up(engine, on_gpu=True, step_tokens=512)
    samplings = [job.sampling for job in ended]
    assert any(each.seed is not None and each.temperature for each in samplings)
    assert any(each.frequency_penalty and each.repetition_penalty != 1 for each in samplings)
    assert any(each.grammar for each in samplings)
    assert max(job.prompt.length for job in ended) > 512
