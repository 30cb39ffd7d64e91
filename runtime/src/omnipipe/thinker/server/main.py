"""A thinker's life: load, warm up, serve, drain."""

import contextlib
import logging
from pathlib import Path

import uvloop

from omnipipe.pod.listen import allow_many_connections
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker.server import cleanup

log = logging.getLogger(__name__)


def run(settings: ThinkerSettings) -> None:
    allow_many_connections()
    with cleanup.swept() as scratch:
        uvloop.run(_load_and_serve(settings, scratch))


async def _load_and_serve(settings: ThinkerSettings, scratch: Path) -> None:
    # Importing takes many seconds, in which a signal should already end the process.
    log.info("importing torch and transformers")
    from omnipipe.thinker.loader import load
    from omnipipe.thinker.server.lifecycle import serve
    from omnipipe.thinker.server.state import ThinkerState

    # This blocks the loop, which has nothing else to do yet; SGLang needs the main thread.
    model = load(settings, scratch)
    with contextlib.closing(model.engine):
        await serve(thinker := ThinkerState(settings, model))
    if thinker.stalled.is_set():
        # Python would wait for the hung thread, and Kubernetes for the whole grace period.
        cleanup.exit_now(scratch)
