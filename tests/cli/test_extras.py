"""A missing extra names the command that installs it."""

import json
import shlex
import subprocess
import sys

import pytest

from omnipipe.protocol.errors import StartFailure
from omnipipe.protocol.extras import install_command

# None in sys.modules makes a module's import fail as if it were not installed.
WITHOUT = "import sys, runpy; sys.modules[{!r}] = None; runpy.run_module({!r}, run_name='__main__')"


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("av", "omnipipe serve", "serve"),
        ("fastapi", "omnipipe preprocessor", "preprocessor"),
        ("torch", "omnipipe thinker", "thinker"),
        ("kopf", "omnipipe_operator run", "operator"),
    ],
)
def test_a_command_names_its_own_extra(module, command, extra):
    package, name = command.split()
    code = WITHOUT.format(module, package)
    done = subprocess.run([sys.executable, "-c", code, name], capture_output=True, text=True)
    assert done.returncode == StartFailure.BAD_SETTINGS, done.stderr
    assert done.stderr.endswith(f"{module} is not installed; run: {install_command(extra)}\n")


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        ({"url": "file:///a%20b", "dir_info": {"editable": True}}, ["--editable", "/a b[serve]"]),
        ({"url": "file:///o.whl", "archive_info": {}}, ["omnipipe[serve] @ file:///o.whl"]),
        (
            {"url": "file:///o", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            ["omnipipe[serve] @ git+file://localhost/o@abc"],
        ),
    ],
)
def test_the_extra_comes_from_where_omnipipe_came(tmp_path, monkeypatch, origin, requirement):
    (record := tmp_path / "omnipipe-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: omnipipe\nVersion: 1\n")
    (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    pip = [sys.executable, "-m", "pip", "install"]
    assert shlex.split(install_command("serve")) == pip + requirement
