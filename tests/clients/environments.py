"""The clients' own environments, installed under .cache from the pins in `environment/`.

To move to newer releases, run in that folder:

    uv pip compile --upgrade --python-version 3.11 --no-header --no-annotate \
        requirements.in --output-file requirements.txt
    npx npm-check-updates --upgrade
    npm install --package-lock-only --omit-lockfile-registry-resolved
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from testbed import needs

HOME = needs.ROOT / ".cache/clients"
_PINS = Path(__file__).with_name("environment")
_PROGRAMS = Path(__file__).with_name("programs")


def command_for(client):
    """The command that runs a client's program, once its environment is installed."""
    if (program := _PROGRAMS / f"with_{client}.py").exists():
        return [_python(), program]
    node = _node()
    # Node looks for packages beside the importing file.
    shutil.copytree(_PROGRAMS, HOME / "programs", dirs_exist_ok=True)
    return [node, HOME / "programs" / f"with_{client}.mjs"]


def _python():
    uv, python = [sys.executable, "-m", "uv", "--quiet"], HOME / "python/bin/python"
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, HOME / "python"], check=True)
    sync = ["pip", "sync", "--system-certs", "--python", python, _PINS / "requirements.txt"]
    subprocess.run([*uv, *sync], check=True)
    return python


def _node():
    node, lock = Path(needs.program("node")), (_PINS / "package-lock.json").read_text()
    installed = HOME / "installed-lock.json"
    if not installed.exists() or installed.read_text() != lock:
        shutil.copytree(_PINS, HOME, dirs_exist_ok=True)
        install = [needs.program("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        path = {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(install, cwd=HOME, env=os.environ | path, check=True)
        installed.write_text(lock)
    return node
