"""What each file that records the public surface has lost between two versions of it.

Each function takes the older text and the newer, and gives one line for each loss.
"""

import json
import re
import tomllib

import yaml

from tests.surface.schemas import Comparison, resolved


def api(old_text, new_text):
    old, new = json.loads(old_text), json.loads(new_text)
    for path, operations in old["paths"].items():
        for method, operation in operations.items():
            name = f"{method.upper()} {path}"
            if current := new["paths"].get(path, {}).get(method):
                yield from _operation(operation, current, Comparison(old, new), name)
            else:
                yield f"{name}: is gone"


def _operation(old, new, inputs, name):
    replies = Comparison(inputs.old_root, inputs.new_root, is_reply=True)
    yield from _contents(old.get("requestBody", {}), new.get("requestBody", {}), inputs, name)
    if new.get("security", inputs.new_root["security"]) != old.get(
        "security", inputs.old_root["security"]
    ):
        yield f"{name}: takes other credentials"
    for status, response in old["responses"].items():
        before = resolved(response, inputs.old_root)
        after = resolved(new["responses"].get(status, {}), inputs.new_root)
        yield from _missing(before.get("headers", {}), after.get("headers", {}), f"{name} {status}")
        yield from _contents(before, after, replies, f"{name} {status}")


def _contents(old, new, comparison, name):
    yield from _missing(old.get("content", {}), new.get("content", {}), name)
    for kind, content in old.get("content", {}).items():
        if kind in new.get("content", {}):
            schemas = (each.get("schema", {}) for each in (content, new["content"][kind]))
            yield from comparison.losses(*schemas, f"{name} {kind.partition('/')[2]}")


def resource(old_text, new_text):
    old, new = (_yaml(text)["spec"] for text in (old_text, new_text))
    yield from _mapping({key: old[key] for key in ("group", "scope", "names")}, new, "")
    served = {version["name"]: version for version in new["versions"] if version["served"]}
    for version in old["versions"]:
        name = version["name"]
        if name not in served:
            yield f"{name}: is not served"
            continue
        yield from _mapping(version["subresources"], served[name]["subresources"], f"{name} ")
        schemas = (each["schema"]["openAPIV3Schema"] for each in (version, served[name]))
        yield from Comparison({}, {}).losses(*schemas, name)


def chart_schema(old_text, new_text):
    old, new = json.loads(old_text), json.loads(new_text)
    return Comparison(old, new).losses(old, new, "values")


def chart_defaults(old_text, new_text):
    return _mapping(_yaml(old_text), _yaml(new_text), "")


def commands(old_text, new_text):
    old, new = _yaml(old_text), _yaml(new_text)
    yield from _mapping(old, new, "")
    for command in old.keys() & new.keys() - {"exit codes"}:
        for name, facts in new[command].items():
            if name not in old[command] and "required" in facts.split(", "):
                yield f"{command} {name}: is new and required"


def metrics(old_text, new_text):
    """A name and its buckets decide a metric's type. A label's values may grow."""
    old, new = _yaml(old_text), _yaml(new_text)
    yield from _missing(old, new, "")
    for name in old.keys() & new.keys():
        yield from _missing(old[name], new[name], name)
        # One more label may split a series, which changes what a query without `sum` gives.
        yield from (f"{name} {label}: is new" for label in new[name].keys() - old[name].keys())
        for label in old[name].keys() & new[name].keys():
            values = (str(each[name][label]).split("|") for each in (old, new))
            yield from _missing(*values, f"{name} {label}")


def alerts(old_text, new_text):
    """The chart's `monitoring.rules.disabled` takes their names."""
    return _missing(*(re.findall(r"- alert: (\w+)", text) for text in (old_text, new_text)), "")


def flag_defaults(old_text, new_text):
    """The settings page has each flag's choices, and its default in a cell or in a sentence."""

    def rows(text):
        found = re.findall(r"(?m)^\| `([^`]+)` \| (.*?) \| .*?(Default: .*)?\|$", text)
        return [f"{flag} ({default or sentence.strip()})" for flag, default, sentence in found]

    return _missing(rows(old_text), rows(new_text), "")


def error_codes(old_text, new_text):
    def codes(text):
        rows = re.findall(r"(?m)^\| ([45]\d\d(?:, \d+)*) \| (.*?) \|", text)
        return [
            f"{status} {code}"
            for statuses, cell in rows
            for status in statuses.split(", ")
            for code in re.findall(r"`(\w+)`", cell)
        ]

    return _missing(codes(old_text), codes(new_text), "")


def conditions(old_text, new_text):
    def names(text):
        cells = re.findall(r"(?m)^\| (`[A-Z].*?) \|", text)
        return re.findall(r"\w+", " ".join(cells))

    return _missing(names(old_text), names(new_text), "")


def extras(old_text, new_text):
    old, new = (tomllib.loads(text)["project"] for text in (old_text, new_text))
    for key in ("optional-dependencies", "scripts"):
        yield from _missing(old[key], new[key], key)


def _yaml(text):
    return yaml.load(text, yaml.CSafeLoader)


def _missing(old, new, where):
    return [f"{where} {name}: is gone".lstrip() for name in old if name not in new]


def _mapping(old, new, where):
    """Keys may be added, and nothing else may change."""
    for key, value in old.items():
        if key not in new:
            yield f"{where}{key}: is gone"
        elif isinstance(value, dict):
            yield from _mapping(value, new[key], f"{where}{key} ")
        elif new[key] != value:
            yield f"{where}{key}: was {value} and is {new[key]}"
