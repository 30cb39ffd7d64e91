"""The choices of images/build, seen through builders that only record their arguments."""

import os
import subprocess

import pytest

from omnipipe import __version__
from testbed.needs import ROOT


@pytest.fixture
def build(tmp_path):
    def run(*arguments, working=("docker",), **variables):
        log = tmp_path / "log"
        log.write_text("")
        for name in ("docker", "podman", "buildah"):
            record = f'[ "$1" = info ] || echo {name} "$@" >>"{log}"'
            (tmp_path / name).write_text(f"#!/bin/sh\n{record if name in working else 'exit 1'}\n")
            (tmp_path / name).chmod(0o755)
        env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", **variables}
        command = [ROOT / "images/build", *arguments]
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        return result, log.read_text().splitlines()

    return run


def test_by_default_the_cpu_images_are_built_and_not_pushed(build):
    result, calls = build()
    names = ("operator", "preprocessor", "thinker-cpu")
    assert result.stdout.split() == [f"localhost/omnipipe-{name}:{__version__}" for name in names]
    assert [call.split()[:2] for call in calls] == [["docker", "build"]] * 3


def test_a_client_with_no_engine_is_passed_over(build):
    _, (call,) = build("operator", "--", "--pull-never", working=["buildah"])
    assert call.startswith("buildah build")
    assert call.endswith("--layers --pull-never .")


def test_each_image_gets_its_own_base_and_is_pushed(build):
    variables = {"REGISTRY": "r.example", "TAG": "7", "BASE_IMAGE": "py", "SGLANG_BASE_IMAGE": "sg"}
    _, calls = build("--push", "operator", "thinker", **variables)
    assert "images/Dockerfile --target operator" in calls[0] and "BASE_IMAGE=py" in calls[0]
    assert "images/thinker/Dockerfile" in calls[2] and "BASE_IMAGE=sg" in calls[2]
    assert calls[1::2] == [f"docker push r.example/omnipipe-{n}:7" for n in ("operator", "thinker")]


@pytest.mark.parametrize(
    ("arguments", "working", "words"),
    [
        ([], [], "found no working docker"),
        (["operator", "talker"], ["docker"], "talker is neither"),
    ],
)
def test_nothing_is_built_after_a_mistake(build, arguments, working, words):
    result, calls = build(*arguments, working=working)
    assert (result.returncode, calls) == (2, [])
    assert words in result.stderr
