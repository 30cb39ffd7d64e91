import re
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
    tested = {
        canonicalize_name(n): v for n, v in pins(ROOT / "requirements/constraints.txt").items()
    }
    pinned = pins(f"{image}/requirements.txt")
    pinned.pop("setuptools", None)  # `pip freeze` leaves it out
    assert pinned == {name: tested.get(name) for name in pinned}, "run `make lock`"


def test_sglang_does_bring_what_is_left_to_it():
    def needed_by(name):
        requirements = map(Requirement, metadata.requires(name))
        return {canonicalize_name(r.name) for r in requirements if "extra" not in str(r.marker)}

    brought = needed_by("sglang")
    for name in ("torch", "transformers", "typer"):
        assert name in brought
        brought |= needed_by(name)
    assert provided() <= brought
    assert not pins("thinker/requirements.txt").keys() & brought


def test_the_gpu_base_is_the_pinned_release():
    (sglang,) = {one for one in required("sglang") if one.name == "sglang"}
    version = str(sglang.specifier).removeprefix("==")
    assert f"/sglang:v{version}\n" in (IMAGES / "thinker/Dockerfile").read_text()
    assert f" {sglang} " in (ROOT / "tests/images/sglang_stand_in/Dockerfile").read_text()


def test_the_cpu_images_share_their_first_stages():
    def shared(image):
        text = (IMAGES / image / "Dockerfile").read_text()
        return text[text.index("ARG BASE_IMAGE") : text.rindex("FROM ")]

    assert shared("operator") == shared("preprocessor") == shared("thinker-cpu")
