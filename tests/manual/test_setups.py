"""The product takes the resources, chart values and set-up commands that the manual shows."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
import yaml
from jsonschema import Draft202012Validator

from omnipipe.cli.options import settings_from
from omnipipe.protocol.settings import PreprocessorSettings, ThinkerSettings
from omnipipe_operator.children.revision import Images
from omnipipe_operator.render import render
from testbed import needs
from tests.manual.pages import examples
from tests.manual.test_requests import REQUESTS
from tests.surface.snapshots import CHART, PROGRAMS

SETTINGS = {
    "serve": (PreprocessorSettings, ThinkerSettings),
    "preprocessor": (PreprocessorSettings,),
    "thinker": (ThinkerSettings,),
}


def succeeds(*command, **options):
    done = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def closed(schema):
    """The API server refuses a field that the schema does not name."""
    if not isinstance(schema, dict):
        return schema
    is_open = "properties" not in schema or "x-kubernetes-preserve-unknown-fields" in schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner if is_open else inner | {"additionalProperties": False}


def check_resource(text):
    """A fragment is laid over the smallest resource."""
    given = yaml.safe_load(text)
    spec = {"model": {"source": "hf://org/name"}} | given["spec"]
    crd = yaml.load((needs.ROOT / "crds/omnipipelines.yaml").read_text(), yaml.CSafeLoader)
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    Draft202012Validator(closed(schema)).validate(spec)
    head = {
        "apiVersion": "omnipipe.dev/v1alpha1",
        "kind": "OmniPipeline",
        "metadata": {"name": "a"},
    }
    render(yaml.safe_dump(head | given | {"spec": spec}).encode(), Images())


def check_server(name, arguments):
    values = PROGRAMS["omnipipe"].commands[name].make_context(name, arguments).params
    for settings in SETTINGS.get(name, ()):
        settings_from(settings, {key: value for key, value in values.items() if value != ()})


@pytest.mark.parametrize("example", examples("yaml"), ids=str)
def test_yaml_is_a_resource_or_the_charts_values(example):
    if "spec" in yaml.safe_load(example.text):
        check_resource(example.text)
    else:
        succeeds(needs.program("helm"), "template", CHART, "--values=-", input=example.text)


@pytest.mark.parametrize("example", [e for e in examples("sh") if e not in REQUESTS], ids=str)
def test_a_command_that_sets_up_is_understood(example):
    match example.words:
        case ["omnipipe", name, *arguments]:
            check_server(name, arguments)
        case ["docker", "run", *arguments]:
            image = next(n for n, word in enumerate(arguments) if "/omnipipe-thinker" in word)
            check_server("thinker", arguments[image + 1 :])
        case ["helm", "install", release, _, *arguments]:
            succeeds(needs.program("helm"), "template", release, CHART, *arguments)
        case ["kubectl", "apply", "-f", file]:
            check_resource(example.heredoc if file == "-" else (needs.ROOT / file).read_text())
        case ["kubectl", "wait" | "port-forward" | "scale", *arguments]:
            # tests/e2e/test_manual.py runs these.
            assert {"omnipipeline/omni", "service/omni"} & set(arguments)
        case ["images/build", *_]:
            succeeds("bash", "-c", example.text, env=os.environ | {"BUILDER": "true"})
        case ["make", *arguments]:
            succeeds("make", "--dry-run", *arguments)
        case ["pip", "install", *arguments]:
            project = tomllib.loads((needs.ROOT / "pyproject.toml").read_text())["project"]
            (extras,) = re.findall(r"\[(.*?)]", " ".join(arguments))
            assert set(extras.split(",")) <= project["optional-dependencies"].keys()
        case ["python", "-m", module, *arguments]:
            usage = succeeds(sys.executable, "-m", module, "--help")
            assert {word for word in arguments if word[:2] == "--"} <= set(usage.split())
        case _:
            pytest.fail(f"say here how to check this command: {example.text}")
