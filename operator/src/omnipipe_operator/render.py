"""The manifests for the resources in a file, with no cluster."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from omnipipe_operator.api.pipeline import (
    API_VERSION,
    GROUP,
    KIND,
    InvalidPipelineError,
    Manifest,
    OmniPipeline,
)
from omnipipe_operator.children.revision import Images
from omnipipe_operator.decisions import plan
from omnipipe_operator.decisions.observed import Observed

_TIMESTAMP = "tag:yaml.org,2002:timestamp"


class _Loader(yaml.SafeLoader):
    """Reads `2025-01-31` as text, as kubectl does."""


_Loader.add_constructor(_TIMESTAMP, lambda _, node: node.value)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def render(file: bytes, images: Images) -> str:
    """Raises InvalidPipelineError. Documents of other kinds are passed over."""
    parts = []
    for pipeline in pipelines(file):
        wanted = plan.desired(pipeline, Observed(), {}, images)
        secret = wanted.revision.token_secret
        note = f"# The operator also creates the Secret {secret}, with a random `token`.\n"
        parts.append(note + "---\n".join(map(dump, wanted.apply)))
    if not parts:
        raise InvalidPipelineError(f"there is no {KIND} in it")
    return "---\n".join(parts)


def pipelines(file: bytes) -> Iterator[OmniPipeline]:
    for number, document in enumerate(_documents(file), 1):
        ours = str(document.get("apiVersion")).startswith(f"{GROUP}/")
        if document.get("kind") != KIND and not ours:
            continue
        try:
            if document.get("kind") != KIND:
                raise InvalidPipelineError(f"kind must be {KIND}")
            if document.get("apiVersion") != API_VERSION:
                raise InvalidPipelineError(f"apiVersion must be {API_VERSION}")
            if unknown := document.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
                raise InvalidPipelineError(f"{min(unknown)}: unknown field")
            yield OmniPipeline.of(_without_nulls(document | {"status": None}))
        except InvalidPipelineError as error:
            raise InvalidPipelineError(f"document {number}: {error}") from None


def dump(manifest: Manifest) -> str:
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def _documents(file: bytes) -> Iterator[Manifest]:
    wide = file.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>`
    try:
        # Files that were joined have a byte-order mark at the start of each.
        text = re.sub("(?m)^\ufeff", "", file.decode("utf-16" if wide else "utf-8"))
        documents = [_as_json(each) for each in _parsed(text) if each is not None]
    except (UnicodeDecodeError, yaml.YAMLError, RecursionError) as error:
        raise InvalidPipelineError(f"it is not valid YAML: {error}") from None
    for document in documents:
        listed = isinstance(document, dict) and str(document.get("kind")).endswith("List")
        items = document.get("items") or [] if listed else [document]
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise InvalidPipelineError("it holds something that is not a Kubernetes object")
        yield from items


def _parsed(text: str) -> list[object]:
    with contextlib.suppress(ValueError):  # YAML would refuse JSON that is indented with tabs
        return [json.loads(text)]
    return list(yaml.load_all(text, _Loader))


def _as_json(document: object) -> Any:
    """As kubectl would send it."""
    try:
        return json.loads(json.dumps(document))
    except ValueError:
        raise InvalidPipelineError("an anchor in it refers to itself") from None
    except TypeError as error:
        raise InvalidPipelineError(f"it holds a value that JSON has no form for: {error}") from None


def _without_nulls(node: Manifest) -> Manifest:
    """The API server treats `thinker:` with nothing under it as absent."""

    def clean(value: object) -> object:
        if isinstance(value, dict):
            return _without_nulls(value)
        return [clean(item) for item in value] if isinstance(value, list) else value

    return {key: clean(value) for key, value in node.items() if value is not None}
