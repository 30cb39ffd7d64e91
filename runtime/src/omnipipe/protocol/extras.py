"""Turns a missing optional dependency into the command that installs it."""

import contextlib
import json
import shlex
import sys
from collections.abc import Iterator
from importlib import metadata
from urllib.parse import unquote, urlsplit

from omnipipe.protocol.errors import bad_settings


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if str(error.name).startswith("omnipipe"):
            raise
        message = f"{error.name} is not installed; run: {install_command(extra)}"
        raise bad_settings(message) from None


def install_command(extra: str) -> str:
    """Adds the extra to this environment, from wherever omnipipe itself came."""
    return shlex.join([sys.executable, "-m", "pip", "install", *_requirement(extra)])


def _requirement(extra: str) -> list[str]:
    try:
        recorded = metadata.distribution("omnipipe").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return [f".[{extra}]"]
    if not recorded:
        return [f"omnipipe[{extra}]"]
    origin = json.loads(recorded)
    url = origin["url"]
    if origin.get("dir_info", {}).get("editable"):
        return ["--editable", f"{unquote(urlsplit(url).path)}[{extra}]"]
    if commit := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # pip 23 wants a host after git+
        url = f"{commit['vcs']}+{url}@{commit['commit_id']}"
    return [f"omnipipe[{extra}] @ {url}"]
