"""JSON Schemas for the shapes of replies.

msgspec's own generator takes no union of TypedDicts, and pydantic's no `typing.TypedDict` on 3.11.
"""

import inspect
from types import UnionType
from typing import (
    Annotated,
    Any,
    NotRequired,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import msgspec

from omnipipe.preprocessor.api.http.connection import Blob

Node = dict[str, Any]

REFERENCE = "#/components/schemas/{}"


class ShapeSchemas:
    def __init__(self) -> None:
        self.components: dict[str, Node] = {}
        """The schema of each TypedDict or Struct that has been met, by its name."""
        self._shapes: dict[str, type] = {}

    def of(self, shape: Any) -> Node:
        origin, inner = get_origin(shape), get_args(shape)
        if origin is NotRequired:
            return self.of(inner[0])
        if origin is Annotated:
            return self.of(inner[0]) | {"description": inner[1].description}
        if origin in (Union, UnionType):
            return {"anyOf": [self.of(each) for each in inner]}
        if origin is list:
            return {"type": "array", "items": self.of(inner[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(inner[1])}
        if shape is Blob:
            return {"type": "string", "contentEncoding": "base64"}
        if is_typeddict(shape):
            return self._named(shape, shape.__required_keys__)
        if inspect.isclass(shape) and issubclass(shape, msgspec.Struct):
            return self._named(shape, {f.name for f in msgspec.structs.fields(shape) if f.required})
        return msgspec.json.schema(shape)

    def _named(self, shape: type, required: set[str]) -> Node:
        name = shape.__name__
        if self._shapes.setdefault(name, shape) is not shape:
            raise TypeError(f"two shapes are named {name}")
        if name not in self.components:
            self.components[name] = schema = {"title": name}  # already now: it may hold itself
            if shape.__doc__:
                schema["description"] = inspect.cleandoc(shape.__doc__)
            fields = get_type_hints(shape, include_extras=True).items()
            self.components[name] |= {
                "type": "object",
                "properties": {field: self.of(kind) for field, kind in fields},
                "required": sorted(required),
            }
        return {"$ref": REFERENCE.format(name)}
