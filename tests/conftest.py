import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.stack import Tier

# No test may reach for cloud credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs two halves at once, each with whole folders, whose tests share servers."""
    for item in items:
        with_models = item.path.parent.name in ("conformance", "families", "parity", "thinker")
        item.add_marker(pytest.mark.xdist_group("models" if with_models else "rest"))


@pytest.fixture(scope="session")
def tiny_omni():
    from tests import tiny

    return tiny.checkpoint("qwen3_omni")


@pytest.fixture(scope="session")
def omni_thinker(tiny_omni):
    """One thinker for every test that needs nothing special of it; preprocessors start quickly."""
    with Tier("thinker", tiny_omni, "--engine=transformers", "--gpus=0", "--speech") as thinker:
        yield thinker
