"""What a test run says on a machine that lacks a program."""

import subprocess
import sys

import pytest

from testbed.needs import ROOT

TESTS = """
import pytest
from testbed import needs

@pytest.mark.parametrize("name", ["absent", "absent", "curl"])
def test_with(name):
    needs.program(name)
"""


@pytest.fixture
def run(tmp_path):
    def run(**variables):
        (tmp_path / "test_it.py").write_text(TESTS)
        command = [sys.executable, "-m", "pytest", "-p", "testbed.needs"]
        variables |= {"PATH": "", "PYTHONPATH": ROOT, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def test_the_last_line_says_what_was_skipped_and_how_to_get_it(run):
    last = run().stdout.splitlines()[-1]
    assert last.startswith("Skipped 3 tests for want of absent, curl: ")
    assert "`make tools`" in last and "install curl with your package manager" in last


def test_in_ci_a_missing_program_fails(run):
    assert "3 failed" in run(CI="true").stdout.splitlines()[-1]
