"""The entry point of SGLang's scheduler processes, and how they report a failure."""

import logging
import signal

from omnipipe.pod import logs
from omnipipe.protocol.errors import StartError, StartFailure, broken_model
from omnipipe.thinker.engines.sglang.compat import environment
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig

_OUT_OF_MEMORY = ("exit code: -9", "out of memory", "mem-fraction-static")


def run(*arguments: object, **options: object) -> None:
    from sglang.srt.managers import scheduler

    from omnipipe.thinker.engines.sglang.compat.scheduler import patches

    patches.install()
    # A signal to the whole process group is for the thinker, which drains before it ends this.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    scheduler_config = SchedulerConfig.received()
    logs.configure("sglang", scheduler_config.log_level)
    scheduler_config.register_config()
    environment.silence_margin_warning()
    logging.getLogger(scheduler.__name__).addHandler(_LastError(scheduler_config))
    scheduler.run_scheduler_process(*arguments, **options)


def last_error(scheduler_config: SchedulerConfig) -> str:
    """A colon and the end of the traceback that a scheduler left; empty if none did."""
    if not scheduler_config.last_error.exists():
        return ""
    lines = scheduler_config.last_error.read_text().splitlines()
    frames = [index for index, line in enumerate(lines) if line.startswith("  ")]
    return ": " + " ".join(lines[max(frames, default=-1) + 1 :] or lines[-1:]).strip()


def start_error(reason: str) -> Exception:
    # Whatever stops a CUDA graph's capture, SGLang advises giving it more memory.
    reason = reason.partition("Possible solutions:")[0].strip()
    if (refusal := f"{StartError.__name__}: ") in reason:  # from `WeightLoader`
        return broken_model(reason.partition(refusal)[2])
    if any(sign in reason.lower() for sign in _OUT_OF_MEMORY):
        return MemoryError(f"SGLang did not start{reason}")
    return StartError(StartFailure.OTHER, f"SGLang did not start{reason}")


class _LastError(logging.Handler):
    def __init__(self, scheduler_config: SchedulerConfig) -> None:
        super().__init__(logging.ERROR)
        self._file = scheduler_config.last_error

    def emit(self, record: logging.LogRecord) -> None:
        self._file.write_text(record.getMessage())
