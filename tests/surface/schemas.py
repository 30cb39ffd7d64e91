"""Compares two JSON schemas, for what a program written against the older one would lose."""

import operator
from dataclasses import dataclass, replace
from itertools import chain, repeat

from jsonschema import Draft202012Validator

_RULES = "x-kubernetes-validations"
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_IS_TIGHTER = dict.fromkeys(_LOWER, operator.gt) | dict.fromkeys(_UPPER, operator.lt)
_UNORDERED = ("pattern", "format", "multipleOf", "propertyNames", "not")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_JSON_TYPES |= {type(None): "null", list: "array", dict: "object"}


@dataclass(frozen=True)
class Comparison:
    """`old_root` and `new_root` are the documents that a `$ref` points into."""

    old_root: dict
    new_root: dict
    is_reply: bool = False
    enclosing: tuple = ()
    """The pairs of schemas on the way here, since a schema may contain itself."""

    def losses(self, old, new, path):
        """An input must take all that it took, and a reply must give all that it gave."""
        if (pair := (id(old), id(new))) in self.enclosing:
            return []
        inner = replace(self, enclosing=(*self.enclosing, pair))
        before, after = _forms(old, self.old_root), _forms(new, self.new_root)
        found = []
        for form in before:
            rivals = [inner._form_losses(form, each, path) for each in after if _covers(each, form)]
            found += min(rivals, key=len, default=[f"{path}: {_name(form)} is gone"])
        if self.is_reply:
            types = {form.get("type") for form in before}
            added = [form for form in after if None not in types and form.get("type") not in types]
            found += [f"{path}: may now be {form.get('type', 'anything')}" for form in added]
        elif _default(old) is not None and _default(new) != _default(old):
            found.append(f"{path}: the default was {_default(old)} and is {_default(new)}")
        return list(dict.fromkeys(found))

    def _form_losses(self, old, new, path):
        found = [] if self.is_reply else _tightened(old, new, path)
        fields = new.get("properties", {})
        for name, schema in old.get("properties", {}).items():
            if name in fields:
                found += self.losses(schema, fields[name], f"{path}.{name}")
            else:
                found.append(f"{path}.{name}: is gone")

        was_required, is_required = (set(each.get("required", ())) for each in (old, new))
        if self.is_reply:
            found += [f"{path}.{n}: may now be absent" for n in sorted(was_required - is_required)]
        else:
            found += [f"{path}.{n}: is now required" for n in sorted(is_required - was_required)]

        if not self.is_reply or isinstance(old.get("additionalProperties"), dict):
            found += self._inner_losses(old, new, "additionalProperties", f"{path}.*")
        if "prefixItems" not in old:
            return found + self._inner_losses(old, new, "items", f"{path}[]")
        members = chain(new.get("prefixItems", ()), repeat(new.get("items", True)))
        for index, pair in enumerate(zip(old["prefixItems"], members, strict=False)):
            found += self.losses(*pair, f"{path}[{index}]")
        return found

    def _inner_losses(self, old, new, keyword, path):
        if keyword not in old and keyword not in new:
            return []
        return self.losses(old.get(keyword, True), new.get(keyword, True), path)


def resolved(node, root):
    if "$ref" not in node:
        return node
    for step in node["$ref"].split("/")[1:]:
        root = root[step]
    return root


def _forms(schema, root):
    """The alternatives that a schema allows, each with at most one type and one constant."""
    if isinstance(schema, bool):
        return [{}] * schema
    schema = resolved(schema, root)
    if "allOf" in schema:
        parts = [resolved(part, root) for part in schema["allOf"]]
        fields = {name: field for part in parts for name, field in part["properties"].items()}
        required = [name for part in parts for name in part.get("required", ())]
        return [parts[0] | {"properties": fields, "required": required}]
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return [schema | {"const": value, "type": _JSON_TYPES[type(value)]} for value in values]
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return [form for each in alternatives for form in _forms(each, root)]
    types = ["integer", "string"] if "x-kubernetes-int-or-string" in schema else schema.get("type")
    return [schema | {"type": each} for each in types] if isinstance(types, list) else [schema]


def _covers(new, old):
    types = (None, old.get("type"), *["number"] * (old.get("type") == "integer"))
    is_same_value = "const" not in new or ("const" in old and new["const"] == old["const"])
    return new.get("type") in types and is_same_value


def _name(form):
    return repr(form["const"]) if "const" in form else form.get("type", "any value")


def _default(schema):
    return schema.get("default") if isinstance(schema, dict) else None


def _tightened(old, new, path):
    if "const" in old:
        is_taken = Draft202012Validator(new).is_valid(old["const"])
        return [] if is_taken else [f"{path}: {_name(old)} is gone"]
    bounds = [
        keyword
        for keyword, is_tighter in _IS_TIGHTER.items()
        if keyword in new and (keyword not in old or is_tighter(new[keyword], old[keyword]))
    ]
    bounds += [
        keyword for keyword in _UNORDERED if keyword in new and new[keyword] != old.get(keyword)
    ]
    rules = {each["rule"] for each in old.get(_RULES, ())}
    return [f"{path}: {keyword} is now {new[keyword]}" for keyword in bounds] + [
        f"{path}: a new rule, '{each['message']}'"
        for each in new.get(_RULES, ())
        if each["rule"] not in rules
    ]
