"""The entry to each of SGLang's scheduler processes."""

import logging
import signal

from omnipipe.pod import logs
from omnipipe.thinker.engines.sglang import margin
from omnipipe.thinker.engines.sglang.handover import Handover


def run(*arguments: object, **options: object) -> None:
    from sglang.srt.managers import scheduler
    from sglang.srt.managers.scheduler import run_scheduler_process

    from omnipipe.thinker.engines.sglang.grammars import Grammars

    scheduler.GrammarManager = Grammars

    # A signal to the whole process group is for the thinker, which drains before it ends this.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    handover = Handover.received()
    logs.configure("sglang", handover.log_level)
    handover.register_config()
    margin.silence_warning()
    logging.getLogger(run_scheduler_process.__module__).addHandler(_LastError(handover))
    run_scheduler_process(*arguments, **options)


class _LastError(logging.Handler):
    def __init__(self, handover: Handover) -> None:
        super().__init__(logging.ERROR)
        self._file = handover.last_error

    def emit(self, record: logging.LogRecord) -> None:
        self._file.write_text(record.getMessage())
