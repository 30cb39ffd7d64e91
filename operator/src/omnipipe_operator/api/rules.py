"""Constraints written once, and enforced both by the API server (as CEL) and by pydantic."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    WithJsonSchema,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from omnipipe.protocol.settings import Settings


@dataclass(frozen=True)
class CelRule:
    message: str
    cel: str
    holds: Callable[[Any], object]
    field: str = ""
    """For a rule about an object: the field that a refusal names."""

    def __get_pydantic_core_schema__(self, source: type, inner: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, inner(source))

    def __get_pydantic_json_schema__(
        self, core: CoreSchema, inner: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return self.added_to(inner(core))

    def added_to(self, schema: JsonSchemaValue) -> JsonSchemaValue:
        rule = {"rule": self.cel, "message": self.message}
        if self.field:
            rule["fieldPath"] = f".{self.field}"
        return schema | {VALIDATIONS: [*schema.get(VALIDATIONS, []), rule]}

    def _check(self, value: object) -> object:
        if not self.holds(value):
            raise ValueError(f"{self.field} {self.message}".lstrip())
        return value


def matches(pattern: str, message: str) -> CelRule:
    return CelRule(message, f"self.matches(r'^(?:{pattern})$')", re.compile(pattern).fullmatch)


VALIDATIONS = "x-kubernetes-validations"
DNS_NAME = r"[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?"
_QUANTITY = r"^(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$"
_PERCENT = r"^(?:100|[1-9]?[0-9])%$"
_INT_OR_STRING = {"x-kubernetes-int-or-string": True}

ABOVE_ZERO = CelRule(
    "must be above 0", "type(self) == int ? self > 0 : self.matches('[1-9]')", bool
)

ObjectName = Annotated[
    str, Field(max_length=253), matches(DNS_NAME, "must be the name of a Kubernetes object")
]
Text = Annotated[str, Field(min_length=1, max_length=1024)]
Replicas = Annotated[int, Field(ge=0, le=10_000)]
Quantity = Annotated[
    Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(pattern=_QUANTITY)],
    BeforeValidator(lambda amount: str(amount) if isinstance(amount, float) else amount),
]
# A CRD has no type for "a number or a string", which `cpu: 0.5` needs, and CEL cannot see into a
# map of untyped values. So the usual kinds are listed, and the operator checks any other.
_UNTYPED = {"x-kubernetes-preserve-unknown-fields": True}
_AMOUNT = {"pattern": _QUANTITY, "minimum": 0}
Amounts = Annotated[
    dict[str, Quantity],
    WithJsonSchema(
        _UNTYPED
        | {
            "type": "object",
            "properties": {
                "cpu": _UNTYPED | _AMOUNT | {"description": "Cores, such as 0.5 or 500m."},
                "memory": _INT_OR_STRING | _AMOUNT | {"description": "Bytes, such as 8Gi."},
                "ephemeral-storage": _INT_OR_STRING | _AMOUNT | {"description": "Bytes of disk."},
                "nvidia.com/gpu": _INT_OR_STRING | _AMOUNT | {"description": "Whole GPUs."},
            },
        }
    ),
]
CountOrPercent = Annotated[
    Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(pattern=_PERCENT)],
    WithJsonSchema(_INT_OR_STRING | {"pattern": _PERCENT, "minimum": 0}),
]
Native = Annotated[dict[str, Any], WithJsonSchema({"type": "object"} | _UNTYPED)]
"""A Kubernetes type that passes through; its schema would take most of the CRD's room."""


class SecretRef(Settings):
    name: ObjectName
    """The name of a Secret in this namespace."""
