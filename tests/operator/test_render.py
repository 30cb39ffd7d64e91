import codecs
import json

import pytest
import yaml
from typer.testing import CliRunner

from omnipipe_operator.cli import app
from testbed.cluster.resources import resource

CLEAN = """\
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata: {name: omni}
spec:
  model:
    source: hf://acme/one
    version: "2025-01-31"
  thinker:
    pod:
      annotations:
        note: |
          café
          two lines
"""
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: other}\n"
AS_JSON = yaml.safe_load(CLEAN)


def render(content, *flags):
    return CliRunner().invoke(app, ["render", "-", *flags], input=content)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        codecs.BOM_UTF8 + f"---\n{CLEAN}".replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"---\n# nothing\n---\n{SECRET}---\n{CLEAN}---\n".encode(),
        f"\ufeff{SECRET}---\n\ufeff{CLEAN}".encode(),
        f"{CLEAN}  preprocessor:\n".encode(),
        CLEAN.replace('"2025-01-31"', "2025-01-31").encode(),
        json.dumps(AS_JSON, indent="\t").encode(),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [AS_JSON]}).encode(),
    ],
    ids=lambda _: "",
)
def test_a_file_renders_like_a_clean_one(content):
    clean, other = render(CLEAN.encode()), render(content)
    assert (clean.exit_code, other.exit_code) == (0, 0), other.output
    assert other.stdout == clean.stdout


def test_every_pipeline_in_a_file_is_rendered():
    output = render(yaml.dump_all([resource("one"), resource("two")]), "--registry=r.test/x/")
    manifests = list(yaml.safe_load_all(output.stdout))
    assert [m["metadata"]["labels"]["omnipipe.dev/pipeline"] for m in manifests] == [
        *["one"] * 7,
        *["two"] * 7,
    ]
    assert "image: r.test/x/omnipipe-thinker:" in output.stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "there is no OmniPipeline"),
        (SECRET, "there is no OmniPipeline"),
        (b"a: [", "not valid YAML"),
        (b"\x80\x81", "not valid YAML"),
        (b"a: !!binary AA==", "JSON has no form"),
        (b"just text", "not a Kubernetes object"),
        (b"&loop {kind: OmniPipeline, apiVersion: omnipipe.dev/v1alpha1, spec: *loop}", "itself"),
        (CLEAN.replace("v1alpha1", "v9"), "apiVersion must be omnipipe.dev/v1alpha1"),
        (f"{CLEAN}---\n{CLEAN.replace('OmniP', 'Omnip')}", "2: kind must be OmniPipeline"),
        (CLEAN.replace("spec:", "specs:"), "specs: unknown field"),
        (CLEAN.replace("metadata: {name: omni}", "metadata: 3"), "metadata.name"),
        (f"{SECRET}---\n{CLEAN}  rolout: {{}}\n", "document 2: spec.rolout: unknown field"),
    ],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(content, words):
    result = render(content)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_missing_file_is_named(tmp_path):
    result = CliRunner().invoke(app, ["render", str(tmp_path / "none.yaml")])
    assert result.exit_code == 1
    assert "none.yaml: No such file" in result.stderr
