"""Real tiers as processes on loopback, started as a user would start them."""

import collections
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

MODULE = (sys.executable, "-m", "omnipipe")
SCRIPT = (Path(sys.executable).with_name("omnipipe"),)
"""How the images start a tier."""
_RESERVED_PORTS = 64
_reservations = collections.deque()


def free_port():
    """A port that the system gives to nobody else, however long its server takes to start.

    It stays bound here, but not listening, so Linux lets a server that names it bind it too.
    Only the latest ports stay reserved, which bounds the open files.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port = reservation.getsockname()[1]
    _reservations.append(reservation.detach())
    if len(_reservations) > _RESERVED_PORTS:
        os.close(_reservations.popleft())
    return port


def eventually(condition, seconds=60, what=None, period=0.05):
    """The first true value of `condition()`. An assertion that fails in it counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := condition():
                return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(period)


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Metrics(dict):
    """Samples by (name, labels). Calling it sums those of a name that have the given labels."""

    def __init__(self, text):
        families = text_string_to_metric_families(text)
        samples = (sample for family in families for sample in family.samples)
        super().__init__({(s.name, frozenset(s.labels.items())): s.value for s in samples})

    def __call__(self, name, **labels):
        found = [v for (n, has), v in self.items() if n == name and labels.items() <= has]
        assert found, f"no sample {name} {labels}"
        return sum(found)


class Tier:
    """An `omnipipe preprocessor`, `thinker` or `serve`. Entering waits until it is ready."""

    def __init__(self, command, model, *flags, env=None, port=None, host=None, program=MODULE):
        self.host, self.port = host or "127.0.0.1", port or free_port()
        self.address = f"{self.host}:{self.port}"
        flags = (*flags, f"--host={host}") if host else flags
        self.url = f"http://{self.address}"
        self._log = tempfile.NamedTemporaryFile(suffix=f"-{command}.log")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*program, command, str(model), f"--port={self.port}", *flags],
            env=os.environ | {"OMP_NUM_THREADS": "1"} | (env or {}),
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=300)

    @cached_property
    def client(self):
        import openai  # which takes a second, and which the operator's tests do not need

        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="unused", max_retries=0, http_client=self.http
        )

    def __enter__(self):
        try:
            eventually(self._ready, 480, "the tier to be ready")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def _ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the tier exited:\n{self.log()}")
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def metrics(self):
        return Metrics(self.http.get("/metrics").text)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.http.close()
        print(self.log()[-4000:])


class Stack:
    """A thinker and a preprocessor that uses it."""

    def __init__(self, model, *flags, thinker=(), preprocessor=(), env=None):
        self.thinker = Tier("thinker", model, *flags, *thinker, env=env)
        front = (*flags, f"--thinkers={self.thinker.address}", *preprocessor)
        self.preprocessor = Tier("preprocessor", model, *front, env=env)
        self.url, self.client = self.preprocessor.url, self.preprocessor.client

    def __enter__(self):
        with contextlib.ExitStack() as tiers:
            tiers.callback(self.thinker.stop)
            tiers.enter_context(self.preprocessor)
            self.thinker.__enter__()
            self.model = self.client.models.list().data[0].id
            self._tiers = tiers.pop_all()
        return self

    def __exit__(self, *_):
        self._tiers.close()

    def metrics(self, tier):
        return getattr(self, tier).metrics()
