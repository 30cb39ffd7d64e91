"""The start and the end of an oracle that asks SGLang's own code, in a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from testbed import sglang_cpu
from testbed.needs import ROOT


class SGLangOracle:
    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory()  # tmp_path is too long for Unix sockets

    def _start(self, module, folder, text=False):
        """`module` reads questions about the checkpoint in `folder`, and writes their answers."""
        scratch = self._scratch.name
        variables = {
            "OMP_NUM_THREADS": "1",
            "TMPDIR": scratch,
            "HF_MODULES_CACHE": scratch,
            "SGLANG_USE_CPU_ENGINE": "1",
            "TORCH_COMPILE_DISABLE": "1",
            "SGLANG_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": Path(scratch, "rendezvous").as_uri(),
        }
        self._server = subprocess.Popen(
            [sys.executable, "-m", module, folder],
            env=os.environ | sglang_cpu.environment() | variables,
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=text,
            start_new_session=True,
        )

    def close(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._server.communicate(timeout=30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()
        self._scratch.cleanup()
