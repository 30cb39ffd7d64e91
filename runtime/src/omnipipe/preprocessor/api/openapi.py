"""The OpenAPI document, from the types that read the requests and build the replies."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from omnipipe import __version__
from omnipipe.preprocessor.api.common import shapes
from omnipipe.preprocessor.api.common.json_schema import REFERENCE, Node, ShapeSchemas
from omnipipe.preprocessor.api.common.route import Route
from omnipipe.preprocessor.api.routes import ROUTES

_JSON = "application/json"
_TEXT = {"text/plain": {"schema": {"type": "string"}}}
_EVENTS = (
    "The answer. With `stream`, the schema is that of each event's `data`. A stream that fails "
    "ends in a Failure. Any other ends in `[DONE]`, except on /v1/responses."
)
_HEADERS = {
    "X-Request-Id": "The request's own, if it gave one, or a new one. Both tiers log it.",
    "Server-Timing": "The milliseconds in each stage before the first token.",
}
_FAILURES = {
    400: "A wrong body, source or medium, or one that this model cannot take.",
    401: "The API key is missing or wrong.",
    404: "No such model is served.",
    408: "The body came too slowly.",
    409: "A URL's content changed between two reads; send again.",
    413: "The request is over a limit.",
    422: "The model's call of a strict tool does not fit its schema.",
    429: "The queue or the memory for outputs is full.",
    500: "The server failed, for this request only.",
    502: "A thinker failed.",
    503: "There is no thinker or no scratch space, or the server is stopping.",
}
REPLIES = ShapeSchemas()
"""It holds every reply's shapes once `document` has run."""


@cache
def document() -> Node:
    name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
    ready = _open("get_readiness", "Whether it takes requests, which it does with no thinker too.")
    ready["responses"]["503"] = {"description": "It is draining.", "content": _TEXT}
    reads = {
        "/v1/models": _read("list_models", "The one model that is served.", shapes.ModelList, 401),
        "/v1/models/{name}": _read(
            "get_model", "That model by its name.", shapes.ModelCard, 401, 404
        )
        | {"parameters": [name]},
        "/tokenizer_info": _read(
            "get_tokenizer", "The special tokens and the chat template.", shapes.TokenizerInfo, 401
        ),
        "/version": _open(
            "get_version", "The server's release.", {_JSON: {"schema": REPLIES.of(shapes.Version)}}
        ),
        "/health": _open("get_health_alias", "vLLM's and SGLang's name for /healthz."),
        "/healthz": _open("get_health", "Whether the process is alive."),
        "/readyz": ready,
        "/metrics": _open("get_metrics", "Metrics for Prometheus."),
        "/openapi.json": _open("get_openapi", "This document.", {_JSON: {}}),
    }
    paths = {route.path: {"post": _ask(route)} for route in ROUTES}
    failures = {str(status): _failure(status) for status in _FAILURES}
    if shared := (requests := _requests()).keys() & REPLIES.components.keys():
        raise TypeError(f"a request and a reply both have a shape named {min(shared)}")
    return {
        "openapi": "3.1.0",
        "info": {"title": "omnipipe", "version": __version__},
        "security": [{"apiKey": []}, {}],
        "paths": paths | {path: {"get": operation} for path, operation in reads.items()},
        "components": {
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
            "responses": failures,
            "schemas": dict(sorted((requests | REPLIES.components).items())),
        },
    }


def _ask(route: Route) -> Node:
    body: Node = {"$ref": REFERENCE.format(route.request.__name__)}
    events = {"anyOf": [REPLIES.of(shape) for shape in (*route.events, shapes.Failure)]}
    content: Node = {name: {} for name in route.file_types}
    if route.whole:
        content[_JSON] = {"schema": REPLIES.of(route.whole)}
    if route.events:
        content["text/event-stream"] = {"schema": events}
    takes, headers = _JSON, _HEADERS
    if not route.takes_json:
        file = {"type": "string", "format": "binary"}
        body = {"allOf": [body, {"properties": {"file": file}, "required": ["file"]}]}
        takes, content = "multipart/form-data", content | _TEXT | {"text/vtt": _TEXT["text/plain"]}
    if route.file_types or not route.takes_json:
        headers = headers | {"X-Finish-Reason": "Of a whole reply: `length` if it was cut."}
    answer = {
        "description": _EVENTS if route.events else "The result.",
        "headers": _headers(headers),
        "content": content,
    }
    return {
        "operationId": route.name,
        "summary": route.summary,
        "requestBody": {"required": True, "content": {takes: {"schema": body}}},
        "responses": {"200": answer, **_failing(*_FAILURES)},
    }


def _read(name: str, summary: str, shape: type, *failures: int) -> Node:
    found = {"description": "It is found.", "content": {_JSON: {"schema": REPLIES.of(shape)}}}
    responses = {"200": found, **_failing(*failures)}
    return {"operationId": name, "summary": summary, "responses": responses}


def _open(name: str, summary: str, content: Node = _TEXT) -> Node:
    responses = {"200": {"description": "It needs no key.", "content": content}}
    return {"operationId": name, "summary": summary, "security": [], "responses": responses}


def _failing(*statuses: int) -> Node:
    return {str(status): {"$ref": f"#/components/responses/{status}"} for status in statuses}


def _failure(status: int) -> Node:
    content = {_JSON: {"schema": REPLIES.of(shapes.Failure)}}
    failure: Node = {"description": _FAILURES[status], "content": content}
    if status in (429, 503):
        failure["headers"] = _headers({"Retry-After": "Seconds to wait before sending again."})
    return failure


def _headers(meanings: Mapping[str, str]) -> Node:
    return {name: {"description": m, "schema": {"type": "string"}} for name, m in meanings.items()}


class _NullIsAbsent(GenerateJsonSchema):
    """Every field with a default also takes null."""

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner = schema["schema"]
        return super().default_schema(schema | {"schema": core_schema.nullable_schema(inner)})

    def encode_default(self, dft: Any) -> Any:
        default = super().encode_default(dft)
        return {} if isinstance(default, dict) else default  # its fields give their own

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _requests() -> Node:
    _, found = models_json_schema(
        [(route.request, "validation") for route in ROUTES],
        ref_template=REFERENCE.format("{model}"),
        schema_generator=_NullIsAbsent,
    )
    schemas: Node = found["$defs"]
    for route in ROUTES:
        if not route.takes_json:  # the form has its file besides
            del schemas[route.request.__name__]["additionalProperties"]
    return schemas
