"""Reading sizes from a section of config.json, which may leave out its class's defaults."""

from typing import Annotated, TypeVar

from msgspec import Meta

from omnipipe.checkpoint import Checkpoint
from omnipipe.checkpoint.folder import convert

T = TypeVar("T")

Size = Annotated[int, Meta(gt=0)]


def read_section(checkpoint: Checkpoint, path: str, schema: type[T], **defaults: object) -> T:
    """`path` is as `thinker_config.text_config`, or empty for the top level."""
    where, section = f"{checkpoint.folder / 'config.json'}", checkpoint.json("config.json")
    for name in filter(None, path.split(".")):
        where = f"{name} in {where}"
        section = convert(section.get(name) or {}, dict, where)
    return convert(defaults | section, schema, where)
