"""What users rely on, as the files that record it. Running this module records them anew."""

import difflib
import json

import typer
import yaml

from omnipipe.cli.main import app as omnipipe
from omnipipe.preprocessor.api import openapi
from omnipipe.protocol import metrics
from omnipipe.protocol.errors import StartFailure
from omnipipe_operator import metrics as operator_metrics
from omnipipe_operator.cli import app as operator
from testbed.needs import ROOT

CHART = ROOT / "charts/omnipipe"
PROGRAMS = {
    "omnipipe": typer.main.get_command(omnipipe),
    "omnipipe-operator": typer.main.get_command(operator),
}
_NOTICE = "# Recorded by `make generate`. What is released here must keep working.\n"


def files():
    """The CRD and the tiers' settings are recorded by their own generators."""
    recorded = {"commands": commands(), "metrics": _metrics(), "values": _values()}
    return {ROOT / "docs/openapi.json": json.dumps(openapi.document(), indent=1) + "\n"} | {
        ROOT / f"tests/surface/{name}.yaml": _NOTICE + yaml.safe_dump(content, width=1000)
        for name, content in recorded.items()
    }


def commands():
    found = {"exit codes": {failure.name: failure.value for failure in StartFailure}}
    for program, group in PROGRAMS.items():
        named = {f"{program} {name}": command for name, command in group.commands.items()}
        for name, command in ({program: group} | named).items():
            found[name] = dict(map(_parameter, command.params))
    return found


def _parameter(parameter):
    facts = [
        parameter.param_type_name,
        "repeated" * (parameter.multiple or parameter.nargs < 0),
        "required" * parameter.required,
        f"${parameter.envvar}" * bool(parameter.envvar),
        # The version is the default of some, and changes with each release.
        f"default {parameter.default}".replace(openapi.__version__, "VERSION")
        * (parameter.default not in (None, "")),
    ]
    return "/".join(parameter.opts + parameter.secondary_opts), ", ".join(filter(None, facts))


def _metrics():
    return {
        metric.name: {label: "|".join(values) or "any" for label, values in metric.labels.items()}
        | ({"le": "|".join(map(str, metric.buckets))} if metric.buckets else {})
        for module in (metrics, operator_metrics)
        for metric in vars(module).values()
        if isinstance(metric, metrics.Metric)
    }


def _values():
    """Each value that the chart's schema takes, with its default."""

    def leaves(schema, defaults, path):
        if "properties" not in schema:
            return {".".join(path): json.dumps(defaults)}
        inner = (leaves(s, defaults.get(n), (*path, n)) for n, s in schema["properties"].items())
        return {name: default for some in inner for name, default in some.items()}

    schema = json.loads((CHART / "values.schema.json").read_text())
    return leaves(schema, yaml.safe_load((CHART / "values.yaml").read_text()), ())


def changes(path, recorded, current):
    """The lines that went and came. In JSON and YAML a line is a value with its whole path."""

    def lines(text):
        if path.suffix == ".md" or "templates" in path.parts:
            return text.splitlines()
        return list(_flattened(yaml.load(text, yaml.CSafeLoader), ""))

    diff = difflib.unified_diff(lines(recorded), lines(current), n=0, lineterm="")
    return [line for line in list(diff)[2:] if not line.startswith("@@")]


def _flattened(node, path):
    if isinstance(node, dict) and node:
        for name, inner in node.items():
            yield from _flattened(inner, f"{path}.{name}" if path else name)
    elif isinstance(node, list) and node:
        for inner in node:
            yield from _flattened(inner, f"{path}[]")
    else:
        yield f"{path}: {node}"


if __name__ == "__main__":
    for file, text in files().items():
        file.write_text(text)
