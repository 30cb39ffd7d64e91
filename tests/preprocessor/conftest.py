import contextlib

import pytest

from testbed.stack import Tier
from tests.preprocessor.collector import Collector
from tests.preprocessor.origin import Origin


@pytest.fixture(scope="package")
def start(tiny_omni, omni_thinker):
    """Makes a preprocessor, in front of the shared thinker unless told otherwise."""

    def start(*flags, thinkers=None, **options):
        thinkers = thinkers or omni_thinker.address
        flags = (f"--thinkers={thinkers}", "--served-name=omni", *flags)
        return Tier("preprocessor", tiny_omni, *flags, **options)

    return start


@pytest.fixture(scope="package")
def front(start):
    with start() as preprocessor:
        yield preprocessor


@pytest.fixture
def collector():
    with Collector() as server:
        yield server
        server.shutdown()


@pytest.fixture
def origin():
    with contextlib.closing(Origin()) as server:
        yield server
