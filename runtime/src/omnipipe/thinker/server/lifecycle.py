"""A loaded thinker at work."""

import gc
import logging

from omnipipe.pod.tasks import first
from omnipipe.thinker.server.sockets import listening
from omnipipe.thinker.server.state import ThinkerState

log = logging.getLogger(__name__)


async def serve(thinker: ThinkerState) -> None:
    """Returns when it has drained. Raises if a part that should run for ever fails."""
    async with listening(thinker) as port:
        await first(
            thinker.drain.finished(),
            thinker.encoders.run(),
            thinker.workload.follow(),
            thinker.adapters.follow(),
            _warm_up_and_watch(thinker, port),
        )


async def _warm_up_and_watch(thinker: ThinkerState, port: int) -> None:
    with thinker.model.phases.step("warm_up", "warming up"):
        await thinker.warm_up()
    gc.freeze()  # or each full collection would walk all of torch, and stall every stream
    gc.collect()  # or the next one would wait for as many new objects as a quarter of torch's
    settings = thinker.settings
    log.info("ready on %s:%d", settings.host, port)
    if not settings.thinker_token and settings.host not in ("127.0.0.1", "::1", "localhost"):
        log.warning("anyone who reaches this port can use the model; set --thinker-token")
    await first(thinker.watch(), thinker.watch_for_stalls())
