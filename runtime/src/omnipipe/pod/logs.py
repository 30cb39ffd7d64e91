"""Log lines that carry the request's id, and in which no text can pose as another line."""

import logging
import re
import traceback
from contextvars import ContextVar

request_id: ContextVar[str] = ContextVar("request_id", default="")

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_CHATTY = ("httpx", "httpx2", "httpcore", "botocore", "urllib3", "PIL")


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        if current := request_id.get():
            record.message += f" request={current}"
        line = super().formatMessage(record)
        return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)


def without_message(error: BaseException) -> str:
    """An error's type and where it was raised. Its message may quote a prompt."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"


def configure(tier: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s %(levelname)s {tier}: %(message)s"))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    for library in _CHATTY:  # they log whole URLs, credentials included
        logging.getLogger(library).setLevel(logging.WARNING)
