"""Each limit, just under and just over, with the preprocessor's address space capped."""

import concurrent.futures
import json
import resource

import psutil
import pytest

from omnipipe.protocol.units import MiB
from testbed import samples
from testbed.stack import eventually
from tests.preprocessor.asking import ROUTE, answered, body, new_picture, part, post, refused

pytestmark = pytest.mark.slow

BODY, MEDIA, QUEUE = 2 * MiB, 3 * MiB, 5 * MiB
HEADROOM = 400 * MiB


@pytest.fixture(scope="module")
def strict(start):
    limits = f"""
        --max-body-bytes={BODY} --max-media-bytes={MEDIA} --max-queue-bytes={QUEUE} --max-media=3
        --max-source-pixels=65536 --max-source-duration=2 --max-queue-requests=3
        --allowed-hosts=127.0.0.1 --workers=1
    """
    with start(*limits.split(), env={"MALLOC_ARENA_MAX": "1"}) as preprocessor:
        answered(post(preprocessor, part("image", new_picture())))
        main = psutil.Process(preprocessor.process.pid)
        for process in (main, *main.children(recursive=True)):
            cap = process.memory_info().vms + HEADROOM
            process.rlimit(resource.RLIMIT_AS, (cap, cap))
        yield preprocessor


def over(tier, send, status, flag):
    """The message of a refusal for which nothing was decoded."""
    before = tier.metrics()("omnipipe_wire_bytes_total")
    message = refused(send(), status, "limit_exceeded")
    assert flag in message
    assert tier.metrics()("omnipipe_wire_bytes_total") == before
    return message


def padded(size):
    return new_picture().ljust(size, b"\0")


@pytest.mark.parametrize("sent", [bytes, lambda content: iter([content])], ids=["sized", "chunked"])
def test_the_body(strict, sent):
    def send(size):
        return strict.http.post(ROUTE, content=sent(json.dumps(body()).encode().ljust(size)))

    answered(send(BODY))
    assert "2 MiB" in over(strict, lambda: send(BODY + 1), 413, "--max-body-bytes")


def test_a_body_far_larger_than_memory_is_refused(strict):
    endless = (bytes(MiB) for _ in range(HEADROOM // MiB + 100))
    over(strict, lambda: strict.http.post(ROUTE, content=endless), 413, "--max-body-bytes")


@pytest.mark.parametrize("declared", [True, False])
def test_all_media_together(strict, origin, declared):
    def send(size):
        content = padded(size)
        length = size if declared else None
        url = origin.serve("/", lambda page: page.reply(200, content, Content_Length=length))
        return post(strict, part("image", padded(MiB)), part("image", url))

    answered(send(MEDIA - MiB))
    message = over(strict, lambda: send(MEDIA - MiB + 1), 413, "--max-media-bytes")
    assert message.startswith("messages[0].content[1]: ")


def test_the_number_of_media(strict):
    images = [part("image", new_picture()) for _ in range(4)]
    answered(post(strict, *images[:3]))
    message = over(strict, lambda: post(strict, *images), 400, "--max-media)")
    assert message.startswith("messages[0].content[3]: ")


@pytest.mark.parametrize(
    ("kind", "make"),
    [("image", new_picture), ("video", lambda size: samples.clock_video(1, size=size))],
)
def test_source_pixels(strict, kind, make):
    answered(post(strict, part(kind, make((256, 256)))))
    large = part(kind, make((258, 256)))
    message = over(strict, lambda: post(strict, large), 400, "--max-source-pixels")
    assert message.startswith("messages[0].content[0]: ")


@pytest.mark.parametrize(
    ("kind", "make"),
    [("audio", samples.tone), ("video", lambda seconds: samples.clock_video(seconds, 10))],
)
def test_source_duration(strict, kind, make):
    answered(post(strict, part(kind, make(2.0))))
    long = part(kind, make(2.1))
    over(strict, lambda: post(strict, long), 400, "--max-source-duration")


def test_the_queue_in_requests(strict, origin):
    def hold(count):
        held = [threads.submit(post, strict, stalled) for _ in range(count)]
        eventually(lambda: len(origin.requests) == len(waiting) + count)
        waiting.extend(held)

    stalled, waiting = part("image", origin.serve("/", origin.stall)), []
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        try:
            hold(2)
            answered(post(strict))
            hold(1)
            over(strict, lambda: post(strict), 429, "--max-queue-requests")
            assert post(strict).headers["Retry-After"] == "1"
        finally:
            origin.closing.set()
    answered(post(strict))


def test_the_queue_in_bytes(strict, origin):
    def most(page):
        page.reply(200, bytes(MEDIA - 1), Content_Length=MEDIA)
        origin.closing.wait()

    def send(size):
        return post(strict, part("image", origin.serve("/more", padded(size))))

    room = QUEUE - (MEDIA - 1)
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        try:
            threads.submit(post, strict, part("image", origin.serve("/most", most)))
            eventually(lambda: strict.metrics()("omnipipe_queue_bytes") == MEDIA - 1)
            answered(send(room))
            over(strict, lambda: send(room + 1), 429, "--max-queue-bytes")
        finally:
            origin.closing.set()
    answered(send(room + 1))


def test_a_large_body_gets_the_memory_that_its_values_need_or_is_refused(start):
    def send(prompts):
        padded = json.dumps({"prompt": [[1]] * prompts, "max_tokens": -1}).ljust(2 * MiB)
        return tier.http.post("/v1/completions", content=padded)

    with start("--decode-memory=128Mi") as tier:
        for prompts in (10, 10_000):  # the second needs more than is usual for its size
            assert "max_tokens" in refused(send(prompts), 400, "invalid_value")
        over(tier, lambda: send(50_000), 413, "--decode-memory")


def test_fetch_time_and_decode_memory(start, origin):
    with start("--fetch-timeout=3", "--decode-memory=40Mi", "--allowed-hosts=127.0.0.1") as tier:
        answered(post(tier, part("image", origin.serve("/quick", new_picture()))))
        stalled = part("image", origin.serve("/slow", origin.stall))
        assert "3 s" in over(tier, lambda: post(tier, stalled), 400, "--fetch-timeout")
        huge = part("image", new_picture((4000, 4000)))
        over(tier, lambda: post(tier, huge, image_max_pixels=4096), 413, "--decode-memory")
