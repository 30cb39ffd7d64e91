"""Thinkers that are absent, foreign, or cut off part-way."""

import concurrent.futures
import contextlib
import signal
import socket
import threading

import openai
import pytest

from testbed import samples
from testbed.stack import Tier, eventually, free_port
from tests.preprocessor.asking import ROUTE, answered, body, first_logprob, part, post, refused

pytestmark = pytest.mark.slow


class Link:
    """A way to a real thinker that breaks each connection when the thinker says `cut_at`.

    With `freeze`, it leaves the connection open and passes on nothing more.
    """

    def __init__(self, thinker, cut_at=None, port=0, freeze=False):
        self._freeze, self._closed = freeze, threading.Event()
        self._thinker, self._cut_at = thinker, cut_at
        self._listener = socket.create_server(("127.0.0.1", port))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.cuts = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._thinker.port))
                for ends in ((near, far, None), (far, near, self._cut_at)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, cut_at):
        with contextlib.suppress(OSError):
            while content := source.recv(65536):
                if cut_at and cut_at in content:
                    self.cuts += 1
                    sink.sendall(content[: content.index(cut_at)])
                    if self._freeze:
                        self._closed.wait()
                    break
                sink.sendall(content)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def test_a_request_is_held_as_thinker_load_until_a_thinker_appears(start, omni_thinker):
    port = free_port()
    with (
        start(thinkers=f"localhost:{port}") as tier,
        tier.http.stream("POST", ROUTE, json=body(stream=True)) as response,
    ):
        lines = response.iter_lines()
        assert next(lines) == ": waiting"
        waiting = tier.metrics()
        assert waiting("omnipipe_load", tier="thinker") > 0
        assert waiting("omnipipe_requests_in_flight", state="waiting") == 1
        assert waiting("omnipipe_workers", state="busy") == 0
        with Link(omni_thinker, port=port):
            assert [line for line in lines if line][-1] == "data: [DONE]"


def test_waiting_ends_in_503(start):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{reserved.getsockname()[1]}"
        with start("--thinker-timeout=1", thinkers=nobody) as tier:
            response = post(tier, stream=True)
    assert "--thinker-timeout" in refused(response, 503, "no_thinker")
    assert response.headers["Retry-After"] == "5"


def test_more_requests_than_the_thinker_takes_all_get_their_turn(front):
    with concurrent.futures.ThreadPoolExecutor(24) as threads:
        replies = list(threads.map(lambda _: answered(post(front, max_tokens=20)), range(24)))
    assert {reply["usage"]["completion_tokens"] for reply in replies} == {20}
    assert front.metrics()("omnipipe_thinker_retries_total", reason="busy") > 0


@pytest.mark.parametrize("moment", [b"Accepted", b"Started", b"Tokens"])
def test_a_thinker_lost_before_the_first_token_is_replaced(start, front, omni_thinker, moment):
    with (
        Link(omni_thinker, moment) as broken,
        start(thinkers=f"{broken.address},{omni_thinker.address}") as tier,
    ):
        for attempt in range(60):  # until a picture's key leads to the broken one first
            picture = part("image", samples.photo(size=(64, 64)) + moment * (attempt + 1))
            assert first_logprob(tier, picture) == first_logprob(front, picture)
            if broken.cuts:
                break
        assert tier.metrics()("omnipipe_thinker_retries_total", reason="broken") == 1


def test_a_prompt_that_breaks_every_thinker_is_given_up(start, omni_thinker):
    with Link(omni_thinker, b"Started") as broken, start(thinkers=broken.address) as tier:
        assert "3 tries" in refused(post(tier), 502, "thinker_failed")
        assert broken.cuts == 3


def test_a_thinker_lost_in_mid_answer_is_an_error_never_a_short_answer(start, omni_thinker):
    with Link(omni_thinker, b"End") as broken, start(thinkers=broken.address) as tier:
        assert "mid-answer" in refused(post(tier), 502, "thinker_failed")
        stream = tier.client.chat.completions.create(**body(stream=True))
        assert next(stream).choices[0].delta.role == "assistant"
        with pytest.raises(openai.APIError, match="mid-answer"):
            list(stream)
        assert "[DONE]" not in post(tier, stream=True).text


@contextlib.contextmanager
def unready(tier):
    """A preprocessor that says why it is not ready."""
    try:
        eventually(lambda: "serving" in tier.log())
        response = tier.http.get("/readyz")
        assert response.status_code == 503
        assert "refuse this preprocessor" in response.text
        yield tier
    finally:
        tier.stop()


def test_a_thinker_of_another_checkpoint_gets_no_work(start, omni_thinker):
    link = Link(omni_thinker)
    with unready(start("--model-version=other", thinkers=link.address)) as tier:
        with link:
            assert "refuse this preprocessor" in refused(post(tier), 503, "no_thinker")
        eventually(lambda: tier.metrics()("omnipipe_requests_total", outcome="server_error") == 1)
        assert tier.metrics()("omnipipe_requests_total", outcome="overloaded") == 0
        # With no thinker at all it is ready, since a waiting request is what wakes one.
        eventually(lambda: tier.http.get("/readyz").is_success)


def test_a_frozen_thinker_ends_its_answer_and_hands_on_requests_that_have_no_token(
    start, omni_thinker
):
    with (
        Link(omni_thinker, b"Started", freeze=True) as frozen,
        start("--stall-timeout=2", thinkers=f"{frozen.address},{omni_thinker.address}") as tier,
    ):
        for attempt in range(60):  # until a prompt leads to the frozen one first
            answered(post(tier, f"Number {attempt}."))
            if frozen.cuts:
                break
        assert "--stall-timeout" in tier.log()

        stream = tier.client.chat.completions.create(**body(stream=True, max_tokens=20_000))
        next(stream)
        omni_thinker.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(openai.APIError, match=r"mid-answer: it was silent for 2 s"):
                list(stream)
        finally:
            omni_thinker.process.send_signal(signal.SIGCONT)


def test_only_a_preprocessor_with_the_thinkers_token_is_served(start, tiny_omni):
    secret = {"OMNIPIPE_THINKER_TOKEN": "sesame"}
    with (
        Tier("thinker", tiny_omni, "--engine=transformers", env=secret) as thinker,
        start(thinkers=thinker.address, env=secret) as own,
        unready(start(thinkers=thinker.address)) as stranger,
    ):
        answered(post(own))
        assert "token" in refused(post(stranger), 503, "no_thinker")
        eventually(
            lambda: thinker.metrics()("omnipipe_thinker_offers_total", result="accepted") == 1
        )
