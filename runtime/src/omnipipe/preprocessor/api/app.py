"""The routes."""

import time

from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from omnipipe import __version__
from omnipipe.preprocessor.api.chat import Chat
from omnipipe.preprocessor.api.errors import error_body, error_headers
from omnipipe.preprocessor.api.parsing import check_model
from omnipipe.protocol.errors import RequestError


class Model(BaseModel):
    id: str
    object: str = "model"
    created: int
    owned_by: str = "omnipipe"
    max_model_len: int
    input_modalities: list[str]


class ModelList(BaseModel):
    object: str = "list"
    data: list[Model]


def api(chat: Chat) -> FastAPI:
    app = probes(chat)
    app.router.add_route("/v1/chat/completions", chat, ["POST"])  # type: ignore[arg-type]
    app.include_router(_models(chat))
    return app


def probes(chat: Chat) -> FastAPI:
    """Health and metrics alone."""
    app = FastAPI(title="omnipipe", version=__version__, openapi_url=None)

    @app.get("/healthz")
    async def healthz() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readyz() -> Response:
        # Ready with no thinker too: a request that waits here is what wakes one.
        if chat.drain.begun:
            return PlainTextResponse("draining\n", 503)
        return PlainTextResponse("ok\n")

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(chat.meters.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestError)
    async def refuse(_: Request, error: RequestError) -> Response:
        return JSONResponse(error_body(error), error.status, error_headers(error))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        message = f"there is no route {request.method} {request.url.path}"
        body = error_body(RequestError(message, "unknown_route", error.status_code))
        return JSONResponse(body, error.status_code, error.headers)

    return app


def _models(chat: Chat) -> APIRouter:
    async def authorise(authorization: str = Header("")) -> None:
        chat.keys.check(authorization)

    served = chat.served
    model = Model(
        id=served.name,
        created=int(time.time()),
        max_model_len=served.context_length,
        input_modalities=["text", *sorted(served.kinds)],
    )
    router = APIRouter(prefix="/v1/models", dependencies=[Depends(authorise)])

    @router.get("")
    async def list_models() -> ModelList:
        return ModelList(data=[model])

    @router.get("/{name:path}")
    async def get_model(name: str) -> Model:
        check_model(name, served)
        return model

    return router
