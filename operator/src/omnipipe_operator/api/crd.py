"""The CustomResourceDefinition, as a structural schema made from the types."""

from pydantic import BaseModel

from omnipipe.protocol import units
from omnipipe_operator.api import pipeline
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.api.rules import ABOVE_ZERO, VALIDATIONS
from omnipipe_operator.api.spec import Spec
from omnipipe_operator.api.status import PipelineStatus

_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = (  # name, path, whether only -o wide shows it
    ("Ready", f"{_READY}.status", False),
    ("Status", f"{_READY}.reason", False),
    ("Available", '.status.conditions[?(@.type=="Available")].status', False),
    ("Thinkers", ".status.thinker.summary", False),
    ("Preprocessors", ".status.preprocessor.summary", False),
    ("Model", ".spec.model.source", False),
    ("URL", ".status.url", True),
    ("Gateway URL", ".status.route.url", True),
    ("Revision", ".status.revision", True),
    ("Message", f"{_READY}.message", True),
)


def definition() -> Manifest:
    columns = [
        {"name": name, "type": "string", "jsonPath": path, "priority": int(wide)}
        for name, path, wide in _COLUMNS
    ]
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    scale = {
        "specReplicasPath": ".spec.thinker.replicas",
        "statusReplicasPath": ".status.thinker.replicas",
        "labelSelectorPath": ".status.thinker.selector",
    }
    version = {
        "name": pipeline.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": [*columns, age],
        "schema": {"openAPIV3Schema": _root()},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{pipeline.PLURAL}.{pipeline.GROUP}"},
        "spec": {
            "group": pipeline.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": pipeline.KIND,
                "plural": pipeline.PLURAL,
                "singular": pipeline.KIND.lower(),
                "shortNames": ["omni"],
            },
            "versions": [version],
        },
    }


def spec_schema() -> Manifest:
    schema = _schema(Spec)
    fields = schema["properties"]
    # Stored defaults would pin today's runtime defaults into every resource.
    for group in ("media", "calls"):
        _describe_defaults(fields[group])
    limits = fields["calls"]["properties"]
    for timeout in ("callIdleTimeout", "maxCallDuration"):  # a duration's schema has no bounds
        limits[timeout] = ABOVE_ZERO.added_to(limits[timeout])
    for filled in ("thinker", "preprocessor", "rollout"):  # or /scale has no replicas to read
        fields[filled]["default"] = {}
    return schema | {"description": "The model to serve, and how."}


def status_schema() -> Manifest:
    schema = _schema(PipelineStatus)
    _describe_defaults(schema, silently=True)
    schema["properties"]["conditions"] |= {
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    }
    # Until the operator has seen the resource, tools must not take it for current.
    return schema | {"description": "What exists.", "default": {"observedGeneration": -1}}


def _root() -> Manifest:
    name_rule = f"self.metadata.name.matches('^{pipeline.NAME_PATTERN}$')"
    return {
        "description": "A model that sees, hears or speaks, served behind an OpenAI API.",
        "type": "object",
        "required": ["spec"],
        VALIDATIONS: [{"rule": name_rule, "message": pipeline.NAME_RULE}],
        "properties": {
            "apiVersion": {"type": "string", "description": pipeline.API_VERSION},
            "kind": {"type": "string", "description": pipeline.KIND},
            "metadata": {"type": "object"},
            "spec": spec_schema(),
            "status": status_schema(),
        },
    }


def _schema(model: type[BaseModel]) -> Manifest:
    schema = model.model_json_schema()
    return _structural(schema, schema.pop("$defs"))


def _structural(node: Manifest, definitions: Manifest) -> Manifest:
    """JSON Schema as a CRD allows it: no references, no null, no titles."""
    node = {key: value for key, value in node.items() if key != "title"}
    if options := node.pop("anyOf", None):
        (present,) = (option for option in options if option != {"type": "null"})
        return _structural(present | node, definitions)
    if reference := node.pop("$ref", None):
        return _structural(definitions[reference.rpartition("/")[2]] | node, definitions)
    if not isinstance(node.get("default"), int | float | str):
        node.pop("default", None)
    elif node.get("x-kubernetes-int-or-string"):
        node["default"] = int(node["default"])
    if "properties" in node:
        node.pop("additionalProperties", None)
        node["properties"] = {k: _structural(v, definitions) for k, v in node["properties"].items()}
    for nested in ("items", "additionalProperties"):
        if nested in node:
            node[nested] = _structural(node[nested], definitions)
    return _bounded(node)


def _bounded(node: Manifest) -> Manifest:
    """Adds the lower bounds that the API server would otherwise miss."""
    if 0 < (least := node.get("minimum", 0)) < 1:  # it compares a whole number with int(minimum)
        rule = {"rule": f"self >= {least}", "message": f"must be at least {least}"}
        return node | {VALIDATIONS: [rule]}
    if node.get("pattern") == units.BYTES_PATTERN:
        rule = {"rule": "type(self) == int || self.matches('[1-9]')", "message": "must be above 0"}
        return node | {"minimum": 1, VALIDATIONS: [rule]}
    if node.get("pattern") == units.SECONDS_PATTERN:
        return node | {"minimum": 0}
    return node


def _describe_defaults(node: Manifest, *, silently: bool = False) -> None:
    """Moves defaults out of the schema, and into the descriptions."""
    default = node.pop("default", None)
    if default is not None and not silently:
        if node.get("pattern") == units.BYTES_PATTERN:
            default = units.format_bytes(default)
        elif node.get("pattern") == units.SECONDS_PATTERN:
            default = f"{default}s"
        node["description"] += f" Default: {default}."
    for child in (*node.get("properties", {}).values(), *filter(None, [node.get("items")])):
        _describe_defaults(child, silently=silently)
