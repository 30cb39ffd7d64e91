"""Parts that a machine may lack. Their tests skip, except in CI, where a missing part fails."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name):
    search = os.pathsep.join([str(ROOT / ".cache/tools/bin"), os.environ["PATH"]])
    return shutil.which(name, path=search) or missing(f"{name} is not installed")


def shared(name):
    """Material beside the checkout. It is no part of the project, so CI may lack it too."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside the checkout")
    return path
