"""The last release, read from git history, for the tests that hold today's code to its promises."""

import functools
import subprocess

from testbed import needs

COMMIT, VERSION = "130ad26", "0.1.0"


@functools.cache
def text(path):
    return _git("show", f"{COMMIT}:{path}").decode()


def files(folder):
    return _git("ls-tree", "--name-only", COMMIT, f"{folder}/").decode().split()


def unpack(folder, *paths):
    """Writes the release's tree, or only `paths` of it, into `folder`."""
    subprocess.run(["tar", "-xC", folder], input=_git("archive", COMMIT, *paths), check=True)
    return folder


def _git(*arguments):
    git = ["git", "-C", needs.ROOT]
    if subprocess.run([*git, "cat-file", "-e", COMMIT], capture_output=True).returncode:
        needs.missing(f"this checkout's history lacks the last release, {COMMIT}")
    return subprocess.check_output([*git, *arguments])
