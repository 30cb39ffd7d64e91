"""A drain goes on when the replacement of a tier's only pod can never start beside it."""

import pytest

from omnipipe_operator.api.spec import Spec
from omnipipe_operator.decisions.observed import Child, Fleet, Observed, Pod
from omnipipe_operator.decisions.workloads import ROOM_SECONDS, fewest_in_drain

ONLY = Pod("only", "thinker", "r", ready=True, node="first")
SECOND = Pod("second", "thinker", "r", mounting=True, node="second")
UNATTACHED = {"pods": (ONLY, SECOND), "mount_failures": {"second": "Multi-Attach error"}}
REFUSED = Child("Deployment", "thinkers", tier="thinker", failure="exceeded quota")


@pytest.mark.parametrize(
    ("state", "fewest"),
    [
        (UNATTACHED | {"now": ROOM_SECONDS}, 0),
        (UNATTACHED | {"now": ROOM_SECONDS - 1}, 1),
        ({"pods": (ONLY, SECOND), "now": ROOM_SECONDS}, 1),  # it is only slow to start
        ({"pods": (ONLY,), "children": (REFUSED,)}, 0),
    ],
)
def test_a_claim_or_a_quota_that_allows_one_pod_does_not_block_a_drain(state, fewest):
    spec = Spec.model_validate({"model": {"source": "hf://acme/one"}})
    observed = Observed(fleet=Fleet(draining_nodes=frozenset({"first"})), **state)
    assert fewest_in_drain(spec, observed, "thinker", 1) == fewest
