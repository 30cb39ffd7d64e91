"""Both tiers for one subject and engine at a time, over the real wire."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil

from testbed import adapters, sglang_cpu, tiny
from testbed.needs import ROOT
from testbed.stack import Tier, ended, eventually, free_port

WITH_ADAPTERS = ("transformers", "sglang") if os.environ.get("ADAPTERS") else ("transformers",)
_PREPROCESSOR = ("--workers=1", "--served-name=tiny", "--thinker-timeout=30")
_SGLANG = ("--max-total-tokens=32768", "--log-level=info")


class Zygote:
    def __init__(self, engine):
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tests.conformance.zygote", engine],
            env=os.environ | sglang_cpu.environment() | {"OMP_NUM_THREADS": "1"},
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def fork(self, log, arguments):
        print(json.dumps([log, *arguments]), file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        assert reply, "the zygote exited"
        return psutil.Process(int(reply))

    def close(self):
        self._process.communicate()


class Thinker:
    def __init__(self, zygote, subject, engine, port, adapter_list):
        given = [f"--chunked-prefill-size={subject.chunk}"] if engine in subject.chunked else []
        given += [*(_SGLANG if engine == "sglang" else ()), *subject.engine_args.get(engine, ())]
        command = ["thinker", str(tiny.checkpoint(subject.checkpoint)), f"--port={port}"]
        command += [f"--engine={engine}", "--gpus=0", *(f"--engine-args={each}" for each in given)]
        command += [f"--adapters-file={adapter_list}"] if engine in WITH_ADAPTERS else []
        self._log = tempfile.NamedTemporaryFile(suffix="-thinker.log")  # noqa: SIM115
        self._process = zygote.fork(self._log.name, command)
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=300)

    def ready(self):
        if ended(self._process):
            raise RuntimeError(f"the thinker exited:\n{self.log()[-6000:]}")
        try:
            return self._http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def stop(self):
        self._http.close()
        self._process.send_signal(signal.SIGINT)
        try:
            eventually(lambda: ended(self._process), 120, "the thinker to end")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)


class Stage:
    """A subject's preprocessor stays while its thinker is replaced by one on the next engine."""

    def __init__(self):
        self._zygotes = {}
        self._folder = tempfile.TemporaryDirectory()
        self._adapter_list = Path(self._folder.name, "adapters.json")
        adapters.write_list(self._adapter_list, {})
        self._subject = self._preprocessor = self.engine = self.thinker = None

    def show(self, subject, engine):
        if engine not in self._zygotes:
            self._zygotes[engine] = Zygote(engine)
        if subject is not self._subject:
            self._clear()
            self._port = free_port()
            flags = (f"--thinkers=127.0.0.1:{self._port}", *_PREPROCESSOR)
            flags += (f"--adapters-file={self._adapter_list}",)
            self._preprocessor = Tier("preprocessor", tiny.checkpoint(subject.checkpoint), *flags)
            self._preprocessor.__enter__()
            self._subject, self.client, self.model = subject, self._preprocessor.client, "tiny"
        if engine != self.engine:
            self._stop_thinker()
            self.thinker = Thinker(
                self._zygotes[engine], subject, engine, self._port, self._adapter_list
            )
            self.engine = engine
        eventually(self.thinker.ready, 480, "the thinker to be ready")

    @contextlib.contextmanager
    def serving(self, name, adapter):
        adapters.write_list(self._adapter_list, {name: adapter})
        try:
            eventually(lambda: self._preprocessor.metrics()("omnipipe_adapter_info", adapter=name))
            yield
        finally:
            adapters.write_list(self._adapter_list, {})

    def close(self):
        self._clear()
        self._folder.cleanup()
        for zygote in self._zygotes.values():
            zygote.close()

    def _stop_thinker(self):
        thinker, self.thinker, self.engine = self.thinker, None, None
        if thinker:
            thinker.stop()

    def _clear(self):
        if self._subject:
            self._preprocessor.stop()
        self._subject = None
        self._stop_thinker()
