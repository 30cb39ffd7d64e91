import re
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from testbed.needs import ROOT

IMAGES = ROOT / "images"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def pins(path):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", (IMAGES / path).read_text(), re.MULTILINE))


TESTED = pins(ROOT / "requirements/constraints.txt")


def required(extra):
    for text in (*PROJECT["dependencies"], *PROJECT["optional-dependencies"][extra]):
        requirement = Requirement(text)
        if requirement.name == "omnipipe":
            yield from (one for other in requirement.extras for one in required(other))
        else:
            yield requirement


def provided():
    return set(re.findall(r"^[\w-]+$", (IMAGES / "thinker/provided.txt").read_text(), re.MULTILINE))


def unmet(extra, pinned):
    return {
        name
        for one in required(extra)
        if (name := canonicalize_name(one.name)) not in pinned or pinned[name] not in one.specifier
    }


@pytest.mark.parametrize("image", ["operator", "preprocessor"])
def test_the_lock_satisfies_pyproject_without_torch(image):
    pinned = pins(f"{image}/requirements.txt")
    assert not unmet(image, pinned), "run `make lock`"
    assert not {"torch", "transformers"} & pinned.keys()


def test_the_cpu_thinkers_lock_satisfies_pyproject_without_cuda():
    pinned = pins("thinker-cpu/requirements.txt") | pins("thinker-cpu/torch.txt")
    assert not unmet("thinker", pinned), "run `make lock`"
    assert pinned["torch"].endswith("+cpu")
    assert not [name for name in pinned if re.match("nvidia|cuda|triton|torchvision", name)]


def test_the_gpu_thinkers_lock_adds_just_what_its_base_lacks():
    pinned = pins("thinker/requirements.txt")
    assert unmet("thinker", pinned) <= provided(), "run `make lock`"
    assert not pinned.keys() & provided()


@pytest.mark.parametrize("image", ["operator", "preprocessor", "thinker-cpu", "thinker"])
def test_the_image_gets_the_versions_that_the_tests_run_on(image):
    pinned = pins(f"{image}/requirements.txt")
    assert pinned == {name: TESTED.get(name) for name in pinned}, "run `make lock`"


def needed_by(name):
    requirements = map(Requirement, metadata.requires(name) or ())
    return {
        canonicalize_name(one.name): one.specifier
        for one in requirements
        if not one.marker or one.marker.evaluate({"extra": ""})
    }


def listed(file):
    return set(re.findall(r"^[\w-]+", (ROOT / file).read_text(), re.MULTILINE))


def test_sglang_does_bring_what_is_left_to_it():
    brought = set(needed_by("sglang"))
    for name in ("torch", "transformers", "typer"):
        assert name in brought
        brought |= set(needed_by(name))
    assert provided() <= brought
    assert not pins("thinker/requirements.txt").keys() & brought


def test_the_gpu_base_is_the_pinned_release():
    assert not unmet("sglang", TESTED | pins(ROOT / "requirements/torch.txt")), "run `make lock`"
    assert f"/sglang:v{TESTED['sglang']}\n" in (IMAGES / "thinker/Dockerfile").read_text()


def test_every_pin_but_torchs_is_one_that_sglang_allows():
    wanted = needed_by("sglang")
    unpinned = {name for name in wanted.keys() - TESTED if not re.match("cuda-|nvidia-", name)}
    exceptions = listed("requirements/sglang-kernels.txt") | listed("requirements/torch.txt")
    assert unpinned <= exceptions
    assert not {name for name in wanted.keys() & TESTED if TESTED[name] not in wanted[name]}


def test_the_tests_run_on_the_pinned_versions():
    installed = {canonicalize_name(one.name): one.version for one in metadata.distributions()}
    shared = (installed.keys() & TESTED) - {"setuptools"}  # every new venv has its own
    assert {name: installed[name] for name in shared} == {name: TESTED[name] for name in shared}


@pytest.mark.slow
def test_the_gpu_install_has_a_solution_with_the_torch_that_sglang_pins():
    """It reads the package index, as `make gpu-check` does, but installs nothing."""
    sources = ("pyproject.toml", "benchmarks/serving/requirements.txt")
    options = ("--extra=serve", "--extra=sglang", "--excludes=requirements/sglang-kernels.txt")
    target = ("--python-version=3.11", "--python-platform=x86_64-manylinux_2_34")
    command = [sys.executable, "-m", "uv", "pip", "compile", *sources, *options, *target]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"\ntorch{needed_by('sglang')['torch']}\n" in done.stdout


@pytest.mark.parametrize(
    ("requirement", "complaint"),
    [
        ("torch>=2", ""),
        ("torch<2", "added needs torch<2, but the base image has 2."),
        ("absent", "added needs absent, but the base image has none"),
    ],
)
def test_the_base_is_checked_only_for_what_the_image_adds(tmp_path, requirement, complaint):
    """This environment's SGLang lacks its kernels, so a check of everything would fail here."""
    packages = {"omnipipe": "sglang; extra == 'sglang'", "added": requirement}
    for name, needed in packages.items():
        (record := tmp_path / f"{name}-1.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: 1\nRequires-Dist: {needed}\n")
    (tmp_path / "lock").write_text("added==1\n")
    command = [sys.executable, IMAGES / "thinker/check_base.py", tmp_path / "lock"]
    done = subprocess.run(command, env={"PYTHONPATH": tmp_path}, capture_output=True, text=True)
    assert bool(done.returncode) == bool(complaint)
    assert complaint in done.stderr
