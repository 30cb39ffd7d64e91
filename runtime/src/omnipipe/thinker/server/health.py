"""Health and metrics over HTTP."""

from aiohttp import web

from omnipipe.thinker.server.state import ThinkerState

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def application(thinker: ThinkerState) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        return _verdict(thinker.dead)

    async def readyz(_: web.Request) -> web.Response:
        return _verdict(thinker.unready)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await thinker.metrics(), headers={"Content-Type": _METRICS_TYPE})

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    return app


def _verdict(trouble: str) -> web.Response:
    return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ok'}\n")
