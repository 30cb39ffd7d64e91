"""Errors in OpenAI's shape."""

from omnipipe.preprocessor.api.common.shapes import Error, Failure
from omnipipe.protocol.errors import RequestError

_RETRY_AFTER_SECONDS = {429: 1, 503: 5}


def error_body(error: RequestError) -> Failure:
    param = error.param or None
    body = Error(message=str(error), type="invalid_request_error", param=param, code=error.code)
    if error.status == 401:
        body["type"] = "authentication_error"
    elif error.status == 429:
        body["type"] = "rate_limit_error"
    elif error.status >= 500:
        body["type"] = "server_error"
    return Failure(error=body)


def error_headers(error: RequestError) -> dict[str, str]:
    if error.status == 401:
        return {"www-authenticate": "Bearer"}
    if seconds := _RETRY_AFTER_SECONDS.get(error.status):
        return {"retry-after": str(seconds)}
    return {}
