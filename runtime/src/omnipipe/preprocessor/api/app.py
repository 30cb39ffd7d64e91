"""The application: every route, and the errors for paths that have none."""

import contextlib
import time
from collections.abc import Mapping
from functools import partial

from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import WebSocketRoute
from starlette.types import Receive, Scope, Send

from omnipipe import __version__
from omnipipe.preprocessor.api import openapi
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.common.shapes import ModelCard, ModelList, TokenizerInfo, Version
from omnipipe.preprocessor.api.http.connection import ClientConnection, HungUp
from omnipipe.preprocessor.api.http.errors import error_body, error_headers
from omnipipe.preprocessor.api.http.health import health_routes
from omnipipe.preprocessor.api.http.lifecycle import Lifecycle
from omnipipe.preprocessor.api.realtime import route as realtime
from omnipipe.preprocessor.api.responses.stateless import advice_for
from omnipipe.preprocessor.api.routes import ROUTES
from omnipipe.preprocessor.playground.routes import playground_routes
from omnipipe.protocol.errors import RequestError


class _Unrouted(Response):
    """An error for a request whose body nothing has read."""

    def __init__(self, error: RequestError, headers: Mapping[str, str] | None) -> None:
        super().__init__(status_code=error.status)
        self._error = error
        self._own = {name.lower(): value for name, value in (headers or {}).items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = ClientConnection(scope, receive, send, lambda: self._own)
        with contextlib.suppress(HungUp):
            await client.fail(self._error)
            await client.linger()


def api(lifecycle: Lifecycle) -> FastAPI:
    app = probes(lifecycle)
    for route in ROUTES:
        # Starlette gives a function a Request, but an object the plain ASGI calls.
        app.router.add_route(route.path, partial(lifecycle, route), ["POST"])  # type: ignore[arg-type]
    app.router.routes.append(WebSocketRoute(realtime.PATH, realtime.Calls(lifecycle)))
    app.include_router(_about_the_model(lifecycle))
    if lifecycle.pipeline.settings.playground:
        app.include_router(playground_routes())

    @app.get("/version")
    async def version() -> Response:
        return JSONResponse(Version(version=__version__))

    @app.get("/openapi.json")
    def describe() -> Response:
        return JSONResponse(openapi.document())

    return app


def probes(lifecycle: Lifecycle) -> FastAPI:
    """Health and metrics alone."""
    app = FastAPI(
        openapi_url=None,
        # FastAPI's own spans would hold what a client wrote in the URL.
        telemetry={
            "tracing": False,
            "metrics": False,
            "logs": False,
            "operation_spans": False,
            "auto_configure": False,
        },
    )

    app.include_router(health_routes(lifecycle))

    @app.exception_handler(RequestError)
    async def refuse(_: Request, error: RequestError) -> Response:
        return JSONResponse(error_body(error), error.status, error_headers(error))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        message = f"there is no route {request.method} {request.url.path}"
        message += advice_for(request.url.path) + realtime.advice_for(request.url.path)
        return _Unrouted(RequestError(message, "unknown_route", error.status_code), error.headers)

    return app


def _about_the_model(lifecycle: Lifecycle) -> APIRouter:
    async def authorise(authorization: str = Header("")) -> None:
        lifecycle.keys.check(authorization)

    def card(served: ServedModel) -> ModelCard:
        voice = served.capabilities.voice
        others = (each for each in lifecycle.pairing.voices or () if each != voice)
        supported = {"reasoning": served.capabilities.reasons, "tools": served.takes_tools}
        made = ModelCard(
            id=served.name,
            object="model",
            created=created,
            owned_by="omnipipe",
            max_model_len=served.context_length,
            input_modalities=["text", *sorted(served.kinds)],
            output_modalities=["text", "audio"] if voice else ["text"],
            voices=[voice, *others] if voice else [],
            supports=[name for name, is_so in supported.items() if is_so],
        )
        if served.adapter:
            made["parent"] = lifecycle.served.name
        return made

    created = int(time.time())
    router = APIRouter(dependencies=[Depends(authorise)])

    @router.get("/v1/models")
    async def list_models() -> Response:
        base = lifecycle.offered
        cards = [card(base.named(name)) for name in (base.name, *base.adapters)]
        return JSONResponse(ModelList(object="list", data=cards))

    @router.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Response:
        return JSONResponse(card(lifecycle.offered.named(name)))

    @router.get("/tokenizer_info")
    async def tokenizer_info() -> Response:
        planner = lifecycle.pipeline.planner
        info = TokenizerInfo(
            eos_token=planner.named_tokens["eos_token"],
            bos_token=planner.named_tokens.get("bos_token"),
            pad_token=planner.named_tokens.get("pad_token"),
            chat_template=planner.chat_template,
        )
        return JSONResponse(info)

    return router
