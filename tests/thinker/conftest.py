import tempfile
from pathlib import Path

import pytest

from tests.thinker.oracle import Oracle
from tests.thinker.process import ThinkerProcess

ENGINES = ["transformers", pytest.param("sglang", marks=pytest.mark.sglang)]
CHUNK = 32


@pytest.fixture(scope="package")
def oracle():
    return Oracle()


@pytest.fixture
def folder():
    """Shorter than tmp_path, since SGLang puts Unix sockets in it."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture(scope="package")
def embedded():
    arguments = [f"--chunked-prefill-size={CHUNK}"]
    with (
        tempfile.TemporaryDirectory() as name,
        ThinkerProcess(Path(name), "transformers", *arguments) as process,
    ):
        yield process


@pytest.fixture(scope="package")
def sglang():
    arguments = [f"--chunked-prefill-size={CHUNK}", "--enable-mixed-chunk"]
    # A small cache has most rows shared with the scheduler, and the fewest sent to it.
    flags = ["--gpus=0", "--context-length=4096", "--embedding-cache-bytes=64Mi"]
    retracting = {"SGLANG_TEST_RETRACT": "1"}
    with (
        tempfile.TemporaryDirectory() as name,
        ThinkerProcess(Path(name), "sglang", *arguments, flags=flags, env=retracting) as process,
    ):
        yield process


@pytest.fixture(params=ENGINES)
def thinker(request):
    return request.getfixturevalue("sglang" if request.param == "sglang" else "embedded")
