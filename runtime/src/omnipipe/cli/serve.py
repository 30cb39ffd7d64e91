"""`omnipipe serve`: both tiers as child processes that start, and end, together."""

import contextlib
import ctypes
import http.client
import logging
import os
import secrets
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

from omnipipe.pod.listen import listen
from omnipipe.protocol.extras import needing
from omnipipe.protocol.flags import to_flags, variable
from omnipipe.protocol.metrics import Tier
from omnipipe.protocol.settings import PreprocessorSettings, ServerSettings, ThinkerSettings

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 15
_PR_SET_PDEATHSIG = 1
_REQUIRED_MODULES = ("av", "fastapi", "torch", "transformers")


def run(preprocessor: PreprocessorSettings, thinker: ThinkerSettings) -> int:
    """Returns the exit code: a tier's own if it exited unasked, otherwise 0."""
    with needing("serve"):  # here, so that the error names this extra and not one tier's
        if missing := [module for module in _REQUIRED_MODULES if not find_spec(module)]:
            raise ModuleNotFoundError(name=missing[0])
    port, work_port = _free_port(preprocessor.host, preprocessor.port), _free_port(_LOOPBACK, 0)
    addresses = (f"{_LOOPBACK}:{work_port}",)
    preprocessor = preprocessor.model_copy(update={"port": port, "thinkers": addresses})
    thinker = thinker.model_copy(
        update={"host": _LOOPBACK, "port": work_port, "metrics_port": None}
    )
    host = {"0.0.0.0": _LOOPBACK, "::": "::1"}.get(preprocessor.host, preprocessor.host)

    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))

    token = secrets.token_urlsafe()
    tiers = [_start("preprocessor", preprocessor, token), _start("thinker", thinker, token)]
    try:
        announced = False
        while not signals:
            for tier in tiers:
                if tier.poll() is not None:
                    return _exit_code(tier)
            if not announced and _ready(_LOOPBACK, work_port) and _ready(host, port):
                log.info("ready at http://%s:%d/v1", f"[{host}]" if ":" in host else host, port)
                announced = True
            time.sleep(_POLL_SECONDS)
        if signals == [signal.SIGTERM]:
            tiers[0].terminate()  # it drains, with the thinker still there to answer
            while tiers[0].poll() is None and len(signals) == 1:
                time.sleep(_POLL_SECONDS)
        return 0
    finally:
        for tier in tiers:
            _stop(tier)


def _free_port(host: str, port: int) -> int:
    with listen(host, port) as trial:
        return int(trial.getsockname()[1])


def _start(tier: Tier, settings: ServerSettings, token: str) -> subprocess.Popen[bytes]:
    # The variables are in `settings` already, and some of them suit only one tier.
    prefix = variable("")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(prefix)}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "omnipipe", tier, *to_flags(settings)],
        env=environment | {variable("thinker_token"): token},
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # so that Ctrl-C reaches it once, from here
        preexec_fn=_end_with_parent,
    )


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGINT)


def _ready(host: str, port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=1)) as connection:
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


def _exit_code(tier: subprocess.Popen[bytes]) -> int:
    if tier.returncode >= 0:
        return tier.returncode
    log.error("a tier was killed by %s", signal.Signals(-tier.returncode).name)
    return 128 - tier.returncode


def _stop(tier: subprocess.Popen[bytes]) -> None:
    tier.send_signal(signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        tier.wait(_EXIT_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(tier.pid, signal.SIGKILL)
    tier.wait()
