"""`make e2e-fleet`: what a platform team does to pipelines that are in use."""

import pytest

from testbed import needs
from tests.e2e.pipelines import routable


@pytest.fixture(scope="package", autouse=True)
def route_to_services(cluster):
    """The API server's proxy drops API keys, and spreads no requests as a Service does."""
    if not routable(cluster):
        needs.missing("these scenarios need a route to the cluster's Services and pods")
