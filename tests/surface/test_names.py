"""A setting has one name, whether it is a flag, a variable, a field or a chart value."""

import json
import re

import yaml
from pydantic.alias_generators import to_snake

from omnipipe.protocol.flags import flag, variable
from omnipipe_operator.children.revision import Images
from omnipipe_operator.render import render
from tests.surface.snapshots import CHART, PROGRAMS

FIELDS = {
    "model.version": "second",
    "model.servedName": "served",
    "model.contextLength": 4001,
    "thinker.gpus": 2,
    "thinker.engine": "sglang",
    "thinker.engineArgs": ["--page-size=16"],
    "thinker.speech": True,
    "media.options.videoFps": 3.5,
    "media.limits.maxMedia": 7,
    "media.allowedHosts": ["media.example"],
    "rollout.drainTimeout": 77,
}


def spellings(path):
    """Groups may be left out of a flag: `image.registry` is `--registry` or `--image-registry`."""
    words = [to_snake(word) for word in path.split(".")]
    return {flag("_".join(words[start:])) for start in range(len(words))}


def arguments(path=None, value=None):
    spec = node = {"model": {"source": "s3://bucket/model"}}
    if path:
        *groups, name = path.split(".")
        for group in groups:
            node = node.setdefault(group, {})
        node[name] = value
    head = {"apiVersion": "omnipipe.dev/v1alpha1", "kind": "OmniPipeline"}
    resource = json.dumps(head | {"metadata": {"name": "omni"}, "spec": spec})
    children = yaml.load_all(render(resource.encode(), Images()), yaml.CSafeLoader)
    pods = [
        child["spec"]["template"]["spec"] for child in children if child["kind"] == "Deployment"
    ]
    given = {argument for pod in pods for argument in pod["containers"][0]["args"]}
    return {each for each in given if not each.startswith("--thinkers=")}  # it names the revision


def test_a_field_of_the_resource_sets_the_flag_of_its_name():
    plain = arguments()
    for path, value in FIELDS.items():
        (changed,) = arguments(path, value) - plain
        assert changed.partition("=")[0] in spellings(path)


def test_a_chart_value_sets_the_flag_of_its_name():
    template = (CHART / "templates/deployment.yaml").read_text()
    passed = re.findall(r"- (--[\w-]+)=\{\{ \.Values\.([\w.]+)", template)
    passed += [m[::-1] for m in re.findall(r"range \.Values\.(\w+) }}\s+- (--[\w-]+)", template)]
    taken = {
        option for p in PROGRAMS["omnipipe-operator"].commands["run"].params for option in p.opts
    }
    assert len(passed) >= 4
    for name, path in passed:
        assert name in spellings(path) & taken


def test_a_variable_has_the_name_of_its_flag():
    commands = PROGRAMS["omnipipe"].commands.values()
    for parameter in (p for command in commands for p in command.params if p.envvar):
        assert parameter.envvar == variable(parameter.opts[0].lstrip("-").replace("-", "_"))
