"""A decoding backlog is the preprocessor's alone."""

import contextlib
import json
import socket

import pytest

from testbed import samples
from testbed.stack import eventually
from tests.preprocessor.asking import ROUTE, answered, body, new_picture, part, post, workers

pytestmark = pytest.mark.slow

SLOTS = 8


def sent(tier, request):
    """A connection that has sent its request. Closing it hangs up."""
    content = json.dumps(request).encode()
    client = socket.create_connection((tier.host, tier.port))
    client.sendall(f"POST {ROUTE} HTTP/1.1\r\nContent-Length: {len(content)}\r\n\r\n".encode())
    client.sendall(content)
    return client


def test_videos_that_wait_for_a_worker_hold_nothing_on_the_thinker(start, omni_thinker):
    video = part("video", samples.clock_video(8, fps=30, size=(1280, 720)))
    small = {"video_max_pixels": 64 * 64, "video_max_frames": 4}
    with start("--workers=1") as tier, contextlib.ExitStack() as clients:
        answered(post(tier, video, **small))
        # The worker that was used last is the next to be used. Stopped, it decodes for ever.
        slow = max(workers(tier), key=lambda worker: sum(worker.cpu_times()[:2]))
        slow.suspend()
        clients.callback(slow.kill)
        before = omni_thinker.metrics()("omnipipe_thinker_offers_total", result="accepted")
        for pace in range(1, 10 * SLOTS + 2):  # each pace makes it another medium
            request = body(video, video_position_id_per_seconds=pace + 0.5, **small)
            clients.enter_context(sent(tier, request))
        eventually(lambda: tier.metrics()("omnipipe_requests_received_total") == 10 * SLOTS + 2)
        eventually(lambda: tier.metrics()("omnipipe_requests_in_flight", state="waiting") == 0)

        thinker = omni_thinker.metrics()
        assert thinker("omnipipe_thinker_requests") == 1
        assert thinker("omnipipe_thinker_offers_total", result="accepted") == before + 1
        answered(post(tier))
        answered(post(tier, part("image", new_picture())))
        answered(post(tier, video, **small))
        assert tier.metrics()("omnipipe_requests_in_flight", state="preparing") == 10 * SLOTS + 1
        assert tier.metrics()("omnipipe_load", tier="thinker") < 0.7
        eventually(lambda: tier.metrics()("omnipipe_load", tier="preprocessor") > 2)
