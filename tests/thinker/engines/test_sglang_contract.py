"""What omnipipe relies on in SGLang is in few places, and is as it was when it was last read."""

import ast
import re
from pathlib import Path

import pytest

import omnipipe
from tests.thinker.engines import sglang_contract as contract

pytestmark = pytest.mark.sglang

SOURCE = Path(omnipipe.__file__).parent
MAY_IMPORT_SGLANG = re.compile(
    r"thinker/engines/sglang/compat/.*|models/\w+/sglang\.py|models/common/sglang_\w+\.py"
    r"|models/deepseek_vl2/encoders\.py"
)


def imports():
    """(file, module below `sglang`, name) of each import from SGLang."""
    for path in SOURCE.rglob("*.py"):
        text = path.read_text()
        assert not re.search(r"(?m)^\s*import sglang", text), path
        for node in ast.walk(ast.parse(text)) if "from sglang" in text else ():
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "sglang":
                for alias in node.names:
                    yield str(path.relative_to(SOURCE)), node.module.partition(".")[2], alias.name


def test_no_symbol_has_changed():
    recorded = contract.recorded()
    assert "absent" not in recorded.values()
    assert [name for name, digest in recorded.items() if contract.digest(name) != digest] == []


def test_only_compat_and_the_families_models_import_sglang():
    assert {file for file, _, _ in imports() if not MAY_IMPORT_SGLANG.fullmatch(file)} == set()


def test_all_that_is_imported_is_in_the_contract():
    symbols = [f"{symbol}." for symbol in contract.recorded()]
    assert [
        (module, name)
        for _, module, name in imports()
        if not any(s.startswith((f"{module}:{name}.", f"{module}.{name}:")) for s in symbols)
    ] == []


def test_sglang_knows_each_variable_that_is_set():
    ours = (SOURCE / "thinker/engines/sglang/compat/environment.py").read_text()
    modules = ("srt.environ", "srt.utils.common", "srt.utils.log_utils", "srt.utils.network")
    theirs = "".join(contract.path_of(module).read_text() for module in modules)
    names = set(re.findall(r"\bSGLANG_\w+", ours))
    assert len(names) > 10
    assert {name for name in names if not re.search(rf"\b{name}\b", theirs)} == set()


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("srt.configs.model_config", '"User-specified"'),
        ("srt.configs.model_config", "Warning: {reason} context_length"),
        ("srt.model_executor.runner_backend_utils", "Possible solutions:"),
        ("srt.mem_cache.kv_cache_configurator", "Raise --mem-fraction-static"),
        ("srt.entrypoints.engine", "exit code: {"),
        ("srt.managers.scheduler", "Scheduler hit an exception: {traceback.format_exc()}"),
    ],
)
def test_sglang_still_writes_the_text_that_is_matched(module, text):
    assert text in contract.path_of(module).read_text()
