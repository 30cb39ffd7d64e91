"""Taking a tool's JSON Schema apart, for a syntax that writes its arguments one by one."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

Schema = Mapping[str, Any]

BRANCHES = ("anyOf", "oneOf", "allOf")
_RULES = frozenset(
    {
        *BRANCHES,
        *("$ref", "not", "if", "enum", "const", "minLength", "maxLength", "pattern", "format"),
        *("minProperties", "maxProperties", "patternProperties", "propertyNames"),
        *("dependencies", "dependentRequired", "dependentSchemas"),
    }
)


def schema_named(name: str, root: Schema) -> object:
    arguments = arguments_of(root)
    return properties_of(arguments).get(name, arguments.get("additionalProperties", True))


def arguments_of(root: Schema) -> Schema:
    """The schema that lists the parameters. Pydantic refers to it if it is recursive."""
    target = referred_to(root.get("$ref"), root)
    return target if isinstance(target, dict) and "properties" not in root else root


def properties_of(arguments: Schema) -> Schema:
    properties = arguments.get("properties")
    return properties if isinstance(properties, dict) else {}


def rules_of(schema: Schema) -> set[str]:
    """Its keywords that narrow a string, a boolean or the set of an object's keys."""
    return {keyword for keyword in _RULES if keyword in schema}


def referred_to(reference: object, root: Schema) -> object:
    """None unless the reference is a pointer to something in `root`."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    found: object = root
    for step in reference.split("/")[1:]:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, dict) else None
    return found


def self_contained(schema: object, root: Schema) -> object:
    """A parameter's schema, with what it refers to in `root` as definitions of its own.

    Raises ValueError for a reference to anything else.
    """
    references: dict[str, int] = {}
    targets: list[object] = []

    def moved(value: object) -> object:
        if isinstance(value, list):
            return [moved(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value is root:
            value = {k: v for k, v in value.items() if k not in ("$id", "$schema")}
        copy = {key: moved(item) for key, item in value.items()}
        if isinstance(reference := value.get("$ref"), str):
            if (target := referred_to(reference, root)) is None:
                raise ValueError(f"the reference {reference[:128]!r} is not inside them")
            if reference not in references:
                references[reference] = len(targets)
                targets.append(target)
            copy["$ref"] = f"#/$defs/{references[reference]}"
        return copy

    own = moved(schema)
    definitions = {str(index): moved(target) for index, target in enumerate(targets)}  # it grows
    if not isinstance(own, dict):
        return {}
    return own | {"$defs": definitions} if definitions else own
