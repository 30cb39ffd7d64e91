"""One request as logs, headers, metrics and traces show it."""

import pytest

from testbed.stack import Stack, eventually
from tests.preprocessor.asking import ROUTE, answered, body, new_picture, part

pytestmark = pytest.mark.slow

TRACE = "0af7651916cd43dd8448eb211c80319c"
STAGES = {"fetch", "probe", "plan", "wait", "decode", "transfer", "towers", "prefill"}


def test_a_request_can_be_followed_through_both_tiers(tiny_omni, collector):
    env = collector.environment
    with Stack(tiny_omni, "--log-level=debug", thinker=["--engine=transformers"], env=env) as stack:
        request = body(part("image", new_picture()), "a private matter", model=stack.model)
        headers = {"X-Request-Id": "mine-1", "traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
        response = stack.preprocessor.http.post(ROUTE, json=request, headers=headers)
        usage = answered(response)["usage"]

        assert response.headers["X-Request-Id"] == "mine-1"
        timed = {entry.split(";")[0] for entry in response.headers["Server-Timing"].split(", ")}
        assert timed == STAGES | {"request"}
        for tier in (stack.preprocessor, stack.thinker):
            eventually(lambda tier=tier: "request=mine-1" in tier.log())
            assert "private matter" not in tier.log()

        eventually(lambda: (TRACE, "omnipipe-preprocessor", "decode") in collector.spans)
        eventually(lambda: (TRACE, "omnipipe-thinker") in {span[:2] for span in collector.spans})

        metrics = stack.metrics("preprocessor")
        assert metrics("omnipipe_requests_total", outcome="ok") == 1
        assert metrics("omnipipe_tokens_total") == usage["total_tokens"]
        assert metrics("omnipipe_tokens_total", kind="image") == 4
        assert metrics("omnipipe_wire_bytes_total", kind="image") == 64 * 64 * 3
        assert {metrics("omnipipe_stage_seconds_count", stage=stage) for stage in STAGES} == {1}


def test_a_request_id_that_is_not_plain_text_is_replaced(front):
    response = front.http.post(ROUTE, json=body(), headers={"X-Request-Id": 'a", evil;dur=1'})
    assert response.headers["X-Request-Id"].isalnum()
    assert "evil" not in response.headers["Server-Timing"] + front.log()
