"""Parts that a machine may lack. Their tests skip, except in CI, where a missing part fails.

This is also a pytest plugin, which ends a run with one line about the programs that were missing.
"""

import os
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
_FROM_THE_SYSTEM = {"chromium", "curl", "kind", "openssl"}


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


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    reasons = [str(each.longrepr) for each in reporter.stats.get("skipped", ())] if reporter else []
    lacking = re.findall(r"Skipped: (\S+) is not installed", "\n".join(reasons))
    if not lacking:
        return
    advice = []
    if set(lacking) - _FROM_THE_SYSTEM:
        advice.append("install micromamba (or mamba, or conda) and run `make tools`")
    if others := sorted(set(lacking) & _FROM_THE_SYSTEM):
        advice.append(f"install {' and '.join(others)} with your package manager")
    names = ", ".join(sorted(set(lacking)))
    line = f"Skipped {len(lacking)} tests for want of {names}: {'; '.join(advice)}."
    reporter.write_line(line, yellow=True)
