"""What a tag publishes."""

import subprocess

import yaml

from omnipipe import __version__
from testbed import needs

WORKFLOW = needs.ROOT / ".github/workflows/ci.yaml"


def output(*command, **options):
    done = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_workflow_and_the_shell_scripts_pass_their_linters():
    shellcheck = needs.program("shellcheck")
    output(needs.program("actionlint"), f"-shellcheck={shellcheck}", WORKFLOW)
    scripts = ("images/build", "images/lock", "scripts/install-tools", "scripts/package-chart")
    output(shellcheck, ".ci/run", *scripts)


def test_the_workflow_publishes_every_image():
    built = yaml.safe_load(WORKFLOW.read_text())["jobs"]["images"]["strategy"]["matrix"]["image"]
    locks = needs.ROOT.glob("images/*/requirements.txt")
    assert set(built) == {file.parent.name for file in locks}


def test_a_packaged_chart_takes_its_images_from_where_they_were_pushed(tmp_path, monkeypatch):
    helm = needs.program("helm")
    monkeypatch.setenv("REGISTRY", "registry.example/ml")
    output("scripts/package-chart", tmp_path)
    manifests = output(helm, "template", tmp_path / f"omnipipe-{__version__}.tgz")
    assert f"registry.example/ml/omnipipe-operator:{__version__}" in manifests
    assert "--registry=registry.example/ml" in manifests
