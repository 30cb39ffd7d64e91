"""Errors in OpenAI's shape."""

from omnipipe.preprocessor.api.common.shapes import Error, ErrorType, Failure
from omnipipe.protocol.errors import RequestError

_RETRY_AFTER_SECONDS = {429: 1, 503: 5}
_TYPES: dict[int, ErrorType] = {401: "authentication_error", 429: "rate_limit_error"}


def error_body(error: RequestError) -> Failure:
    usual: ErrorType = "server_error" if error.status >= 500 else "invalid_request_error"
    kind, param = _TYPES.get(error.status, usual), error.param or None
    return Failure(error=Error(message=str(error), type=kind, param=param, code=error.code))


def error_headers(error: RequestError) -> dict[str, str]:
    if error.status == 401:
        return {"www-authenticate": "Bearer"}
    if seconds := _RETRY_AFTER_SECONDS.get(error.status):
        return {"retry-after": str(seconds)}
    return {}
