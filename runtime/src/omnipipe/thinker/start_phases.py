"""The phases of a thinker's start: how long each took, and a deadline for one that hangs."""

import contextlib
import faulthandler
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import psutil

from omnipipe.protocol import metrics
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.instruments import Instruments
from omnipipe.protocol.metrics import StartPhase
from omnipipe.thinker.hardware import is_out_of_memory

log = logging.getLogger(__name__)

DEADLINE_SECONDS = 3600.0
"""How long a phase may take. A download has this much again each time that it reports."""
_PROGRESS_SECONDS = 15
_STDERR = 2


class StartPhases:
    def __init__(self) -> None:
        """The time since the process began counts as its imports."""
        self._seconds: dict[str, float] = defaultdict(float)
        self._seconds["imports"] = max(time.time() - psutil.Process().create_time(), 0)

    @contextlib.contextmanager
    def timed(self, phase: StartPhase) -> Iterator[None]:
        began = time.monotonic()
        extend_deadline()
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._seconds[phase] += time.monotonic() - began

    @contextlib.contextmanager
    def step(self, phase: StartPhase, doing: str) -> Iterator[None]:
        """Log a long step as it goes on, and turn running out of memory into a StartError."""
        began, done = time.monotonic(), threading.Event()

        def report() -> None:
            while not done.wait(_PROGRESS_SECONDS):
                log.info("still %s (%.0f s)", doing, time.monotonic() - began)

        log.info("%s", doing)
        threading.Thread(target=report, daemon=True).start()
        try:
            with self.timed(phase):
                yield
        except Exception as error:
            if isinstance(error, StartError) or not is_out_of_memory(error):
                raise
            advice = "give the thinker more memory or GPUs, or use a smaller model or --dtype"
            message = f"out of memory while {doing}; {advice} ({error})"
            raise StartError(StartFailure.OUT_OF_MEMORY, message) from error
        finally:
            done.set()

    def publish(self, instruments: Instruments) -> None:
        gauge = instruments.gauge(metrics.START_PHASE_SECONDS)
        for phase in metrics.START_PHASE_SECONDS.labels["phase"]:
            gauge.labels(phase).set_function(partial(self._seconds.__getitem__, phase))


def extend_deadline() -> None:
    """Past it, the process prints its threads' stacks and exits, even if one holds the GIL."""
    faulthandler.dump_traceback_later(DEADLINE_SECONDS, file=_STDERR, exit=True)
