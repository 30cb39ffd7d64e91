"""The preprocessor process: its parts put together, served until a signal, and taken down."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import msgspec
import uvicorn
import uvloop
from fastapi import FastAPI

from omnipipe.checkpoint import Checkpoint, obtain
from omnipipe.models.registry import planner_for
from omnipipe.pod import quota
from omnipipe.pod.drain import Drain
from omnipipe.pod.listen import listen
from omnipipe.preprocessor.admission.output_memory import OutputMemoryBudget
from omnipipe.preprocessor.admission.queue import RequestQueue
from omnipipe.preprocessor.admission.scratch import scratch_folder
from omnipipe.preprocessor.api import app
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.http.keys import Keys
from omnipipe.preprocessor.api.http.lifecycle import Lifecycle
from omnipipe.preprocessor.fetch.files import Fetcher
from omnipipe.preprocessor.fetch.folders import Folders
from omnipipe.preprocessor.fetch.guard import HostList
from omnipipe.preprocessor.fetch.web import Web
from omnipipe.preprocessor.output.detokenizer import TokenBytes
from omnipipe.preprocessor.pipeline import Pipeline
from omnipipe.preprocessor.routing.discovery import ThinkerDiscovery
from omnipipe.preprocessor.routing.router import Router
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.media_reader import MediaReader
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import PoolCapacity
from omnipipe.prompt.planner import Planner
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.flags import flag
from omnipipe.protocol.prompt import Sampling
from omnipipe.protocol.settings import PreprocessorSettings

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep an idle connection
_LAST_WORDS_SECONDS = 5
_SAMPLING_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def run(settings: PreprocessorSettings) -> None:
    checkpoint = obtain(settings.model, weights=False)
    planner = planner_for(checkpoint, settings.model.context_length)
    with contextlib.ExitStack() as cleanup:
        with _setting("scratch"):
            folder = cleanup.enter_context(scratch_folder(settings.scratch))
        uvloop.run(_serve(settings, checkpoint, planner, folder))


async def _serve(
    settings: PreprocessorSettings, checkpoint: Checkpoint, planner: Planner, scratch: Path
) -> None:
    limits, stats, drain = settings.media.limits, Stats(), Drain(settings)
    served = _served(settings, checkpoint, planner)
    stats.announce(
        "preprocessor", served.name, planner.family, checkpoint.fingerprint, checkpoint.commit
    )
    with _setting("api_keys"):
        keys = Keys(settings.api_keys)
    if not settings.api_keys and "OMNIPIPE_API_KEY" in os.environ:
        log.warning("the API is open: OMNIPIPE_API_KEY is for `omnipipe ask`; see --api-keys")
    with _setting("thinkers"):
        directory = ThinkerDiscovery(settings.thinkers)
    with _setting("allowed_hosts"):
        allowed = HostList(settings.media.allowed_hosts)
    capacity = PoolCapacity(
        settings.workers or quota.cpus(), settings.decode_memory or quota.memory() // 2
    )
    web, pool = Web(allowed), Pool(capacity, limits.decode_timeout, stats)
    pipeline = Pipeline(
        settings=settings,
        fingerprint=checkpoint.fingerprint,
        planner=planner,
        vocabulary=TokenBytes(planner.tokenizer),
        fetcher=Fetcher(web, Folders(settings.media.allowed_folders), limits),
        pool=pool,
        reader=MediaReader(pool, limits, stats),
        router=Router(directory, limits.thinker_timeout, settings.stall_timeout, stats),
        stats=stats,
    )
    queue = RequestQueue(limits, scratch, stats)
    output_budget = OutputMemoryBudget(settings.output_memory or quota.memory() // 4)
    lifecycle = Lifecycle(served, keys, queue, output_budget, pool, pipeline, drain, stats)
    chores = [asyncio.create_task(chore) for chore in (directory.watch(), stats.watch_own_cpu())]
    try:
        await pool.start()
        await _listen(settings, lifecycle)
    finally:
        for chore in chores:
            chore.cancel()
        pool.close()
        await web.close()


async def _listen(settings: PreprocessorSettings, lifecycle: Lifecycle) -> None:
    api = _Server(app.api(lifecycle), listen(settings.host, settings.port))
    servers = [api]
    if settings.metrics_port not in (None, settings.port):
        servers.append(
            _Server(app.probes(lifecycle), listen(settings.host, settings.metrics_port or 0))
        )

    async def close_to_new_work() -> None:
        await lifecycle.drain.refusal.wait()
        api.should_exit = True

    async with asyncio.TaskGroup() as group:
        for server in servers:
            group.create_task(server.serve([server.socket]))
        closing = group.create_task(close_to_new_work())
        log.info("serving %s on port %d", lifecycle.served.name, api.socket.getsockname()[1])
        await lifecycle.drain.finished()
        closing.cancel()
        lifecycle.stopping.set()
        for server in servers:
            server.should_exit = True
            # A client that has stopped reading would keep its connection, and this process, open.
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, server.give_up)


class _Server(uvicorn.Server):
    def __init__(self, application: FastAPI, listener: socket.socket) -> None:
        config = uvicorn.Config(
            application,
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self.socket = listener

    def give_up(self) -> None:
        self.force_exit = True
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are Drain's


def _served(
    settings: PreprocessorSettings, checkpoint: Checkpoint, planner: Planner
) -> ServedModel:
    file = "generation_config.json"
    advised = checkpoint.json(file) if (checkpoint.folder / file).exists() else {}
    defaults = {name: advised[name] for name in _SAMPLING_DEFAULTS if advised.get(name) is not None}
    defaults |= {"max_tokens": settings.default_max_tokens}
    defaults |= {"stop_token_ids": planner.stop_token_ids}
    try:
        sampling = msgspec.convert(defaults, Sampling)
    except msgspec.ValidationError as error:
        raise StartError(StartFailure.MODEL_BROKEN, f"{file}: {error}") from None
    return ServedModel(
        name=settings.served_name or checkpoint.name,
        kinds=planner.kinds,
        context_length=planner.context_length,
        vocab_size=planner.vocab_size,
        sampling=sampling,
        media=settings.media,
        capabilities=planner.capabilities,
        takes_tools=planner.takes_tools,
    )


@contextlib.contextmanager
def _setting(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise StartError(StartFailure.BAD_SETTINGS, f"{flag(name)}: {error}") from None
