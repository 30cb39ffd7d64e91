"""The manual's pages, and the examples in them."""

import contextlib
import re
import shlex
from dataclasses import dataclass

from testbed.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Example:
    place: str
    text: str

    def __str__(self):
        return self.place

    @property
    def words(self):
        """Of a command, less the variables before it and the folder of its program."""
        words = shlex.split(re.split(r"<<EOF\n", self.text)[0].replace("\\\n", ""), comments=True)
        while re.match(r"[A-Z_]+=", words[0]):
            del words[0]
        return [words[0].removeprefix(".venv/bin/"), *words[1:]]

    @property
    def heredoc(self):
        return self.text.partition("<<EOF\n")[2].removesuffix("EOF\n")


def prose(page):
    return _FENCED.sub("", page.read_text())


def examples(language):
    """Each block in that language; for the shell, each command."""
    found = []
    for page in PAGES:
        text = page.read_text()
        for block in (match for match in _FENCED.finditer(text) if match[1] == language):
            line = text.count("\n", 0, block.start(2)) + 1
            for part in _commands(block[2]) if language == "sh" else [block[2]]:
                if shlex.split(part[:1], comments=True):
                    found.append(Example(f"{page.relative_to(ROOT)}:{line}", part))
                line += part.count("\n")
    return found


def _commands(script):
    command = ""
    for line in script.splitlines(keepends=True):
        command += line
        if _is_whole(command):
            yield command
            command = ""
    assert not command, f"this command does not end: {command}"


def _is_whole(command):
    if "<<EOF\n" in command:
        return command.endswith("\nEOF\n")
    with contextlib.suppress(ValueError):  # a quotation is open
        shlex.split(command, comments=True)
        return not command.endswith("\\\n")
    return False
