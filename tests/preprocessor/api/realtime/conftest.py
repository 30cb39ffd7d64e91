import contextlib

import pytest

from tests.preprocessor.api.realtime.scripts import KEY, LIMITED, Script
from tests.preprocessor.scripted import Scripted


@pytest.fixture(scope="package")
def scripted():
    with contextlib.closing(Scripted(voices=("aiden", "chelsie", "ethan"))) as thinker:
        yield thinker


@pytest.fixture
def script(scripted):
    script = Script(scripted)
    script.says("Fine, thanks.", seconds=0.5)
    yield script
    script.go_on.set()


@pytest.fixture(scope="package")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    (folder / "phone").write_text(KEY)
    return folder


@pytest.fixture(scope="package")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="package")
def limited(start, scripted, keys, scratch):
    """A preprocessor with small limits, in front of the scripted thinker."""
    flags = (*LIMITED, f"--api-keys={keys}", f"--scratch={scratch}")
    with start(*flags, thinkers=scripted.address) as preprocessor:
        yield preprocessor
