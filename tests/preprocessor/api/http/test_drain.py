import concurrent.futures
import signal
import threading

import httpx
import psutil
import pytest

from testbed.stack import ended, eventually, free_port
from tests.preprocessor.asking import answered, new_picture, part, post, refused

pytestmark = pytest.mark.slow


def closed(tier):
    try:
        httpx.get(f"{tier.url}/healthz", trust_env=False)
    except httpx.TransportError:
        return True
    return False


def test_sigterm_serves_on_then_closes_and_lets_running_requests_finish(start, origin, tmp_path):
    def late(page):
        go.wait(60)
        page.reply(200, new_picture())

    go, port = threading.Event(), free_port()
    flags = ["--drain-delay=5", f"--metrics-port={port}", f"--scratch={tmp_path}"]
    with (
        start(*flags, "--allowed-hosts=127.0.0.1") as tier,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as probes,
        concurrent.futures.ThreadPoolExecutor(1) as threads,
    ):
        family = psutil.Process(tier.process.pid).children(recursive=True)
        assert probes.get("/v1/models").status_code == 404
        running = threads.submit(post, tier, part("image", origin.serve("/", late)))
        eventually(lambda: origin.requests)

        tier.process.terminate()
        eventually(lambda: probes.get("/readyz").status_code == 503)
        assert post(tier).raise_for_status().headers["Connection"] == "close"
        eventually(lambda: closed(tier))
        assert probes.get("/healthz").status_code == 200

        go.set()
        answered(running.result())
        assert tier.process.wait(30) == 0
        eventually(lambda: all(map(ended, family)))
        assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_request_that_outlasts_the_server_gets_an_error(start, origin, number):
    with (
        start("--drain-timeout=0.5", "--allowed-hosts=127.0.0.1") as tier,
        concurrent.futures.ThreadPoolExecutor(1) as threads,
    ):
        running = threads.submit(post, tier, part("image", origin.serve("/", origin.stall)))
        eventually(lambda: origin.requests)
        tier.process.send_signal(number)
        refused(running.result(), 503, "shutting_down")
        assert tier.process.wait(30) == 0
