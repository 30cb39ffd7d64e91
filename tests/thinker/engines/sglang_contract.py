"""Digests of the parts of SGLang that omnipipe relies on, from its source and with no import.

After moving to a new SGLang and rereading what has changed, record them again with
`python -m tests.thinker.engines.sglang_contract`. To add a symbol, add its name to the file first.
"""

import ast
import hashlib
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

RECORD = Path(__file__).with_suffix(".txt")


def recorded():
    """Digests by symbol, such as `srt.managers.scheduler:GrammarManager`."""
    lines = [line.split() for line in RECORD.read_text().splitlines()]
    return {line[0]: line[-1] for line in lines if line and line[0] != "#"}


def path_of(module):
    base = Path(find_spec("sglang").origin).parent.joinpath(*module.split("."))
    return base / "__init__.py" if base.is_dir() else base.with_suffix(".py")


def digest(symbol):
    """Of its code without docstrings; `absent` if it is gone."""
    module, _, name = symbol.partition(":")
    node = _find(module, name.split("."))
    if node is None:
        return "absent"
    for each in ast.walk(node):
        if isinstance(each, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(each):
            each.body[0] = ast.Pass()
    # Versions of Python differ in how they write quotes and brackets.
    text = ast.unparse(node).translate(str.maketrans("", "", "'\"\\()"))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@cache
def _tree(module):
    path = path_of(module)
    return ast.parse(path.read_text()) if path.exists() else ast.Module([], [])


def _find(module, names):
    node = _tree(module)
    for depth, name in enumerate(names):
        for statement in _statements(node):
            if isinstance(statement, ast.ImportFrom) and name in [a.name for a in statement.names]:
                package = (
                    module if path_of(module).stem == "__init__" else module.rpartition(".")[0]
                )
                source = resolve_name("." * statement.level + statement.module, f"sglang.{package}")
                return _find(source.removeprefix("sglang."), names[depth:])
            targets = getattr(statement, "targets", [getattr(statement, "target", statement)])
            if name in [getattr(each, "id", getattr(each, "name", None)) for each in targets]:
                node = statement
                break
        else:
            return None
    return node


def _statements(node):
    for statement in node.body:
        yield from _statements(statement) if isinstance(statement, ast.If) else [statement]


if __name__ == "__main__":
    lines = RECORD.read_text().splitlines()
    symbols = [line if line[:1] in "#" else line.split()[0] for line in lines]
    RECORD.write_text("".join(f"{s}\n" if s[:1] in "#" else f"{s} {digest(s)}\n" for s in symbols))
