import pytest

from tests.thinker.oracle import Oracle
from tests.thinker.process import RETRACTING, ThinkerProcess
from tests.thinker.speech_oracle import SpeechOracle

ENGINES = ["transformers", pytest.param("sglang", marks=pytest.mark.sglang)]
CHUNK = 32


@pytest.fixture(scope="package")
def oracle():
    return Oracle()


@pytest.fixture(scope="package")
def speech_oracle():
    return SpeechOracle()


@pytest.fixture(scope="package")
def embedded():
    flags = ["--max-requests=16", "--speech"]
    with ThinkerProcess("transformers", f"--chunked-prefill-size={CHUNK}", flags=flags) as process:
        yield process


@pytest.fixture(scope="package")
def sglang():
    arguments = [f"--chunked-prefill-size={CHUNK}", "--enable-mixed-chunk"]
    # A small cache has most rows shared with the scheduler, and the fewest sent to it.
    flags = ["--context-length=4096", "--embedding-cache-bytes=64Mi", "--speech"]
    with ThinkerProcess("sglang", *arguments, flags=flags, env=RETRACTING) as process:
        yield process


@pytest.fixture(params=ENGINES)
def thinker(request):
    return request.getfixturevalue("sglang" if request.param == "sglang" else "embedded")
