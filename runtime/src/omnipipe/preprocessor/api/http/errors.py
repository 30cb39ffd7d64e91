"""Errors in OpenAI's shape."""

from omnipipe.protocol.errors import RequestError

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_RETRY_AFTER_SECONDS = {429: 1, 503: 5}


def error_body(error: RequestError) -> dict[str, object]:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    fields = {
        "message": str(error),
        "type": _TYPES.get(error.status, kind),
        "param": error.param or None,
        "code": error.code,
    }
    return {"error": fields}


def error_headers(error: RequestError) -> dict[str, str]:
    if error.status == 401:
        return {"www-authenticate": "Bearer"}
    if seconds := _RETRY_AFTER_SECONDS.get(error.status):
        return {"retry-after": str(seconds)}
    return {}
