"""The operator's life: stand by, lead, hand over."""

import asyncio
import logging
import secrets
import signal
import socket
from collections.abc import Coroutine
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from omnipipe_operator.children.revision import Images
from omnipipe_operator.cluster import rights, watches
from omnipipe_operator.cluster.api import KubeApi, connect
from omnipipe_operator.cluster.lease import LeaderLease
from omnipipe_operator.cluster.queue import WorkQueue
from omnipipe_operator.cluster.readings import PodScraper
from omnipipe_operator.cluster.reconciler import Reconciler
from omnipipe_operator.cluster.store import ObjectStore, PipelineKey
from omnipipe_operator.decisions.fleet import FleetLedger
from omnipipe_operator.metrics import OperatorMetrics

_RESYNC_SECONDS = 300

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunOptions:
    namespaces: tuple[str, ...]
    images: Images
    lease_namespace: str
    lease_name: str
    host: str
    metrics_port: int
    concurrent_upgrades: int


async def run(options: RunOptions) -> None:
    """Returns on a signal. Raises LeaseLostError, so that the process restarts as a standby."""
    metrics, stop = OperatorMetrics(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
    # No limit: pods that do not answer must not keep the others from being read.
    pods = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=pods) as session, await connect() as connection:
        api = KubeApi(connection)
        lease = LeaderLease(api, options.lease_namespace, options.lease_name, identity)
        server = await _serve(options, metrics, lease)
        try:
            log.info("standing by for the Lease %s/%s", options.lease_namespace, options.lease_name)
            await _until_first(lease.acquire(), stop.wait())
            if not stop.is_set():
                log.info("leading as %s", identity)
                metrics.leader.set(1)
                leading = _lead(options, api, PodScraper(session, metrics), metrics, identity)
                await _until_first(leading, lease.hold(), stop.wait())
        finally:
            await lease.release()
            await server.cleanup()


async def _lead(
    options: RunOptions, api: KubeApi, reader: PodScraper, metrics: OperatorMetrics, name: str
) -> None:
    queue: WorkQueue[PipelineKey] = WorkQueue()
    store = ObjectStore(queue.add)
    metrics.follow(store.pipelines)
    metrics.queue_depth.set_function(queue.__len__)
    denied = await rights.denied_kinds(api, options.namespaces)
    kinds = [kind for kind in watches.WATCHED if kind not in denied]

    async def resync() -> None:
        while True:
            await asyncio.sleep(_RESYNC_SECONDS)
            await watches.relist(api, store, options.namespaces, kinds)
            for key in store:
                queue.add(key)

    # No pass may run on half a picture.
    await watches.relist(api, store, options.namespaces, kinds)
    draining = await watches.draining_nodes(api)
    fleet = FleetLedger(options.concurrent_upgrades, draining, may_run_jobs="Job" in kinds)
    await _until_first(
        queue.run(Reconciler(api, store, reader, metrics, options.images, fleet)),
        watches.watch(store, options.namespaces, kinds, name, draining),
        resync(),
    )


async def _until_first(*coroutines: Coroutine[object, object, object]) -> None:
    """Runs them until one ends, stops the rest, and raises what that one raised."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


async def _serve(
    options: RunOptions, metrics: OperatorMetrics, lease: LeaderLease
) -> web.AppRunner:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        """A standby is ready too, or a rolling update would wait for ever."""
        if lease.reachable:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the Lease cannot be read\n")

    async def page(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(metrics.registry), headers=headers)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
    app.add_routes([web.get("/metrics", page)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, options.host, options.metrics_port).start()
    return runner
