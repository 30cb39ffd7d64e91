"""The preprocessor process: its parts put together, served until a signal, and taken down."""

import asyncio
import contextlib
import gc
import logging
import os
from collections.abc import Iterator
from functools import partial

import msgspec
import uvloop

from omnipipe.checkpoint import Checkpoint, obtain
from omnipipe.models.registry import planner_for
from omnipipe.pod import quota
from omnipipe.pod.adapter_list import AdapterList
from omnipipe.pod.drain import Drain
from omnipipe.pod.listen import allow_many_connections, listen
from omnipipe.preprocessor.admission.output_memory import OutputMemoryBudget
from omnipipe.preprocessor.admission.queue import RequestQueue
from omnipipe.preprocessor.admission.scratch import Scratch
from omnipipe.preprocessor.api import app
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.http.cors import with_cors
from omnipipe.preprocessor.api.http.keys import Keys
from omnipipe.preprocessor.api.http.lifecycle import Lifecycle
from omnipipe.preprocessor.api.http.models import ServedModels
from omnipipe.preprocessor.api.http.sockets import HttpServer, IdleConnections
from omnipipe.preprocessor.api.http.websocket import WebSocketProtocol
from omnipipe.preprocessor.fetch.files import Fetcher
from omnipipe.preprocessor.fetch.folders import Folders
from omnipipe.preprocessor.fetch.guard import HostList
from omnipipe.preprocessor.fetch.web import Web
from omnipipe.preprocessor.output.detokenizer import TokenBytes
from omnipipe.preprocessor.pipeline import Pipeline
from omnipipe.preprocessor.routing.discovery import ThinkerDiscovery
from omnipipe.preprocessor.routing.pairing import Pairing
from omnipipe.preprocessor.routing.router import Router
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.media_reader import MediaReader
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import PoolCapacity
from omnipipe.prompt.planner import Planner
from omnipipe.protocol.errors import bad_settings, broken_model
from omnipipe.protocol.exchange import Hello
from omnipipe.protocol.flags import flag
from omnipipe.protocol.prompt import Sampling
from omnipipe.protocol.settings import PreprocessorSettings

log = logging.getLogger(__name__)

_LAST_WORDS_SECONDS = 5
_SAMPLING_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def run(settings: PreprocessorSettings) -> None:
    allow_many_connections()
    checkpoint = obtain(settings.model, weights=False)
    planner = planner_for(checkpoint, settings.model.context_length)
    with _setting("scratch"):
        scratch = Scratch(settings.scratch)
    with contextlib.closing(scratch):
        uvloop.run(_serve(settings, checkpoint, planner, scratch))


async def _serve(
    settings: PreprocessorSettings, checkpoint: Checkpoint, planner: Planner, scratch: Scratch
) -> None:
    limits, stats, drain = settings.media.limits, Stats(), Drain(settings)
    served = _served(settings, checkpoint, planner)
    stats.announce(
        "preprocessor", served.name, planner.family, checkpoint.fingerprint, checkpoint.commit
    )
    models = ServedModels(served, AdapterList(settings), stats)
    with _setting("api_keys"):
        keys = Keys(settings.api_keys, stats)
    if not settings.api_keys and "OMNIPIPE_API_KEY" in os.environ:
        log.warning("the API is open: OMNIPIPE_API_KEY is for `omnipipe ask`; see --api-keys")
    with _setting("thinkers"):
        discovery = ThinkerDiscovery(settings.thinkers)
    with _setting("allowed_hosts"):
        allowed = HostList(settings.media.allowed_hosts)
    capacity = PoolCapacity(
        settings.workers or quota.cpus(), settings.decode_memory or quota.memory() // 2
    )
    web, pool = Web(allowed), Pool(capacity, limits.decode_timeout, stats)
    pipeline = Pipeline(
        settings=settings,
        model_name=served.name,
        fingerprint=checkpoint.fingerprint,
        planner=planner,
        vocabulary=TokenBytes(planner.tokenizer),
        fetcher=Fetcher(web, Folders(settings.media.allowed_folders), limits),
        pool=pool,
        reader=MediaReader(pool, limits, stats),
        router=Router(
            discovery,
            limits.thinker_timeout,
            settings.stall_timeout,
            capacity.workers,
            stats,
            models.has_adapter,
        ),
        stats=stats,
    )
    queue = RequestQueue(limits, scratch, stats)
    output_budget = OutputMemoryBudget(settings.output_memory or quota.memory() // 4)
    pairing = Pairing(discovery, Hello(checkpoint.fingerprint, settings.thinker_token))
    lifecycle = Lifecycle(models, keys, queue, output_budget, pool, pipeline, pairing, drain, stats)
    await discovery.refresh()
    await pairing.check()
    watches = discovery.watch(), pairing.watch(), models.watch(), stats.watch_own_cpu()
    chores = [asyncio.create_task(watch) for watch in watches]
    try:
        await pool.start()
        gc.freeze()  # or each full collection would walk every module, and stall every stream
        await _listen(settings, lifecycle)
    finally:
        for chore in chores:
            chore.cancel()
        pool.close()
        await web.close()


async def _listen(settings: PreprocessorSettings, lifecycle: Lifecycle) -> None:
    with _setting("allowed_origins"):
        routes = with_cors(app.api(lifecycle), settings.allowed_origins)
    idle = IdleConnections()
    websocket = partial(WebSocketProtocol, lifecycle.output_budget, settings.calls.max_call_bytes)
    api = HttpServer(routes, listen(settings.host, settings.port), idle, websocket)
    servers = [api]
    if settings.metrics_port not in (None, settings.port):
        listener = listen(settings.host, settings.metrics_port or 0)
        servers.append(HttpServer(app.probes(lifecycle), listener, idle))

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
        raise broken_model(f"{file}: {error}") from None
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
        raise bad_settings(f"{flag(name)}: {error}") from None
