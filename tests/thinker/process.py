"""A real `omnipipe thinker` on the tiny Qwen3-Omni, with its steps recorded and faults on cue."""

import contextlib
import json
import os
import tempfile
from collections import Counter
from functools import cached_property
from pathlib import Path

import psutil

from testbed import sglang_cpu, tiny
from testbed.stack import Tier
from tests.thinker.client import Client

TOKEN = "a shared secret"
RETRACTING = {"SGLANG_TEST_RETRACT": "1"}
"""Has SGLang evict a running request every few steps."""


class ThinkerProcess(Tier):
    def __init__(self, engine, *engine_args, gpus=0, model=None, flags=(), env=None):
        self.engine = engine
        self._folder = tempfile.TemporaryDirectory()  # tmp_path is too long for Unix sockets
        self.temporary = Path(self._folder.name)
        self._fault = self.temporary / "fault"
        self._fault.write_text("")
        self._lines_read = Counter()
        paths = [str(Path(__file__).parent / "tampering")]
        if inherited := (os.environ if gpus else sglang_cpu.environment()).get("PYTHONPATH"):
            paths.append(inherited)
        ours = {
            "PYTHONPATH": os.pathsep.join(paths),
            "TAMPERING": self._folder.name,
            "TMPDIR": self._folder.name,
            "OMNIPIPE_THINKER_TOKEN": TOKEN,
        }
        super().__init__(
            "thinker",
            model or tiny.checkpoint("qwen3_omni"),
            f"--engine={engine}",
            f"--gpus={gpus}",
            *flags,
            *(f"--engine-args={argument}" for argument in engine_args),
            env=ours | (env or {}),
        )

    def stop(self):
        super().stop()
        self._folder.cleanup()

    @cached_property
    def wire(self):
        info = next(labels for name, labels in self.metrics() if name == "omnipipe_model_info")
        return Client(self.port, dict(info)["fingerprint"], TOKEN)

    @contextlib.contextmanager
    def fault(self, name):
        before = self._fault.read_text()
        self._fault.write_text(name)
        try:
            yield
        finally:
            self._fault.write_text(before)

    @contextlib.contextmanager
    def caching_hidden_states(self):
        """At other times they are not cached, so that a planted fault leaves nothing behind."""
        flag = self.temporary / "keeps hidden states"
        flag.touch()
        try:
            yield
        finally:
            flag.unlink()

    def steps(self):
        """The batches with media since the last call: (start, length, media) for each window."""
        return self._news("steps")

    def captures(self):
        """The steps since the last call: their windows, and the rows kept of each that had any."""
        return self._news("captures")

    def _news(self, name):
        """The engine may be appending, so the file is never emptied, and a part of a line waits."""
        file = self.temporary / name
        file.touch()
        lines = file.read_text().split("\n")[self._lines_read[name] : -1]
        self._lines_read[name] += len(lines)
        return [json.loads(line) for line in lines]

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def scheduler(self):
        return next(each for each in self.children() if "scheduler" in " ".join(each.cmdline()))

    @contextlib.contextmanager
    def held_in_prefill(self):
        """Meanwhile the engine stops in the next step that has media, once it is recorded."""
        hold = self.temporary / "hold"
        hold.touch()
        try:
            yield
        finally:
            hold.unlink()

    def idle(self):
        """Whether nothing is pinned, queued or running."""
        metrics = self.metrics()
        return not (
            metrics("omnipipe_thinker_requests")
            or metrics("omnipipe_engine_requests")
            or metrics("omnipipe_engine_queued_tokens")
            or metrics("omnipipe_kv_usage_ratio")
            or metrics("omnipipe_embedding_cache_bytes", state="pinned")
        )
