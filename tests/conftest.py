import os
import signal
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from testbed.stack import Tier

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
# Hypothesis also draws the constants in whichever of our modules are imported. A test's examples
# would then depend on the tests that its worker ran before, whatever the seed.
mock.patch.object(providers, "is_local_module_file", lambda path: False).start()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two halves run at once, each with whole folders or families, whose tests share servers."""
    for item in items:
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        if folder == "conformance":
            is_first = any(family in item.nodeid for family in ("gemma3", "gemma4", "qwen3_vl"))
        else:
            is_first = folder in ("media", "models", "monitoring", "operator", "prompt", "thinker")
        item.add_marker(pytest.mark.xdist_group("first" if is_first else "second"))


@pytest.fixture(scope="session")
def tiny_omni():
    from testbed import tiny

    return tiny.checkpoint("qwen3_omni")


@pytest.fixture(scope="session")
def omni_thinker(tiny_omni):
    """One thinker for every test that needs nothing special of it; preprocessors start quickly."""
    with Tier("thinker", tiny_omni, "--engine=transformers", "--gpus=0", "--speech") as thinker:
        yield thinker
