"""The probes and the metrics, which need no API key."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from omnipipe.preprocessor.api.http.lifecycle import Lifecycle


def health_routes(lifecycle: Lifecycle) -> APIRouter:
    router = APIRouter()

    @router.get("/health")  # as vLLM and SGLang name it
    @router.get("/healthz")
    async def healthz() -> Response:
        return PlainTextResponse("ok\n")

    @router.get("/readyz")
    async def readyz() -> Response:
        trouble = _unready(lifecycle)
        return PlainTextResponse(f"{trouble or 'ok'}\n", 503 if trouble else 200)

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(lifecycle.stats.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _unready(lifecycle: Lifecycle) -> str:
    """Having no thinker is no reason: a request that waits here is what wakes one."""
    if lifecycle.drain.begun:
        return "draining"
    if refusal := lifecycle.pairing.refusal:
        return f"the thinkers refuse this preprocessor: {refusal}"
    try:
        lifecycle.queue.scratch.folder()
    except OSError as error:
        return f"cannot make a folder in --scratch: {error.strerror}"
    return ""
