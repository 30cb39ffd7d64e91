"""The entry to each of SGLang's scheduler processes."""

import logging
import signal

from omnipipe.pod import logs
from omnipipe.thinker.engines.sglang.compat import context_margin
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig


def run(*arguments: object, **options: object) -> None:
    from sglang.srt.managers import scheduler
    from sglang.srt.managers.scheduler import run_scheduler_process

    from omnipipe.thinker.engines.sglang.compat.grammar import Grammars

    scheduler.GrammarManager = Grammars

    # A signal to the whole process group is for the thinker, which drains before it ends this.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    scheduler_config = SchedulerConfig.received()
    logs.configure("sglang", scheduler_config.log_level)
    scheduler_config.register_config()
    context_margin.silence_warning()
    logging.getLogger(run_scheduler_process.__module__).addHandler(_LastError(scheduler_config))
    run_scheduler_process(*arguments, **options)


class _LastError(logging.Handler):
    def __init__(self, scheduler_config: SchedulerConfig) -> None:
        super().__init__(logging.ERROR)
        self._file = scheduler_config.last_error

    def emit(self, record: logging.LogRecord) -> None:
        self._file.write_text(record.getMessage())
