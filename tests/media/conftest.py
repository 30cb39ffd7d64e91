import pytest

from testbed.stack import Tier


@pytest.fixture(scope="package")
def client(tiny_omni, omni_thinker):
    flags = (f"--thinkers={omni_thinker.address}", "--served-name=omni")
    with Tier("preprocessor", tiny_omni, *flags) as front:
        yield front.client
