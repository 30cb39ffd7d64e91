"""What stands in for a store: refusals that say what to send instead, and ids that hold their item.

A client may send back a message's id in place of the message. So the id of a whole reply's message
holds its text, and any preprocessor can read it. A stream has to name a message before its text
exists, so those ids hold nothing.
"""

import base64
from contextlib import suppress

from omnipipe.preprocessor.api.common.validation import unsupported
from omnipipe.protocol.errors import RequestError

REASONING_ID = "rs_"

_ID_WITH_TEXT = "msg_said_"
_UNIQUE_CHARACTERS = 16
_NOT_STORED = "this server stores nothing; "
_SEND_HISTORY = (
    f"{_NOT_STORED}send the whole conversation as `input`, with each earlier response's `output`"
)
_SEND_FILE = (
    f"{_NOT_STORED}send a file's content as a data: URL, or its http(s) URL, "
    "in the part that uses it"
)
_ROUTES = {
    "/v1/responses/": _SEND_HISTORY,
    "/v1/conversations": _SEND_HISTORY,
    "/v1/files": _SEND_FILE,
}

INSTEAD_OF_FIELDS = {
    "previous_response_id": _SEND_HISTORY,
    "conversation": _SEND_HISTORY,
    "prompt": f"{_NOT_STORED}send the prompt's text as `instructions` and `input`",
    "background": f"{_NOT_STORED}wait for the response, or set `stream`",
}


def file_id_refusal(place: str) -> RequestError:
    return unsupported(f"{place}.file_id", _SEND_FILE)


def advice_for(path: str) -> str:
    """The end of the error for an unknown route, if it is one of OpenAI's that need a store."""
    return next((f": {advice}" for start, advice in _ROUTES.items() if path.startswith(start)), "")


def id_with_text(unique: str, text: str) -> str:
    encoded = base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")
    return _ID_WITH_TEXT + unique[-_UNIQUE_CHARACTERS:] + encoded


def text_of(item_id: str, place: str) -> str:
    if item_id.startswith(_ID_WITH_TEXT):
        encoded = item_id[len(_ID_WITH_TEXT) + _UNIQUE_CHARACTERS :]
        with suppress(ValueError):
            return base64.b64decode(encoded + "=" * (-len(encoded) % 4), "-_", True).decode()
    instead = (
        f"{_NOT_STORED}send the item itself in place of its id. "
        "With the Vercel AI SDK, set providerOptions: { openai: { store: false } }"
    )
    raise unsupported(place, instead)
