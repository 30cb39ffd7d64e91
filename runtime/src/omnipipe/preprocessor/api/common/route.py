"""What a route consists of: a way to read a body, and the shapes of its reply."""

from collections.abc import Callable
from dataclasses import dataclass
from types import UnionType

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.common.reply import Reply
from omnipipe.preprocessor.api.common.schema import Body
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.request import Request

Parse = Callable[[Source, ServedModel], tuple[Request, ReplyOptions]]


@dataclass(frozen=True)
class Route:
    name: str
    """Its name in logs and traces."""
    path: str
    parser: Callable[[str], Parse]
    """Takes the body's Content-Type. The result must be picklable, since a worker may run it."""
    reply: type[Reply]
    summary: str
    """This and the three types below are for the OpenAPI document."""
    request: type[Body]
    whole: type | UnionType | None
    events: tuple[type, ...] = ()
    takes_json: bool = True
    file_types: tuple[str, ...] = ()
    """The media types of a reply that is a file, in which case `whole` is None."""
