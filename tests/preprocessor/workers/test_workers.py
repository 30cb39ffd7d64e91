"""What workers are given, workers that die or overrun, and clients that hang up."""

import asyncio
import concurrent.futures
import contextlib
import json
import random
import re

import psutil
import pytest

from testbed import samples
from testbed.stack import MODULE, SCRIPT, eventually
from tests.preprocessor.asking import (
    ROUTE,
    answered,
    body,
    new_picture,
    part,
    post,
    refused,
    workers,
)

pytestmark = pytest.mark.slow


def busy(tier):
    return tier.metrics()("omnipipe_workers", state="busy")


def sent(tier):
    return tier.metrics()("omnipipe_wire_bytes_total")


@contextlib.contextmanager
def frozen_workers(tier):
    frozen = workers(tier)
    for worker in frozen:
        worker.suspend()
    try:
        yield frozen
    finally:
        for worker in frozen:
            worker.resume()


def probe(tier, *parts):
    """Refused after the probe, so that the next job on each of these is its decode."""
    refused(post(tier, *parts, max_tokens=70_000), 400, "context_length_exceeded")


@pytest.fixture(scope="module")
def one_worker(start):
    with start("--workers=1") as tier:
        yield tier


def test_a_new_image_in_a_conversation_is_all_that_is_decoded(front):
    old, new = (part("image", new_picture(size)) for size in ((128, 128), (96, 96)))
    answered(post(front, old))
    before = sent(front)
    answered(post(front, new, old, new))
    assert sent(front) - before == 96 * 96 * 3


def test_a_requests_media_decode_together_and_each_is_sent_when_ready(one_worker):
    pictures = [part("image", new_picture()) for _ in range(2)]
    probe(one_worker, *pictures)
    before = sent(one_worker)
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        with frozen_workers(one_worker) as frozen:
            request = threads.submit(post, one_worker, *pictures)
            eventually(lambda: busy(one_worker) == 2)
            frozen[0].resume()
            eventually(lambda: sent(one_worker) == before + 64 * 64 * 3)
        answered(request.result())


def test_long_videos_leave_a_process_free_for_a_photo(one_worker):
    def received():
        return one_worker.metrics()("omnipipe_requests_received_total")

    video = part("video", samples.clock_video(10, 10, (1920, 1088)))
    probe(one_worker, video)
    before = received()
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        with frozen_workers(one_worker):
            requests = [
                threads.submit(post, one_worker, video, video_max_frames=2, video_max_pixels=pixels)
                for pixels in (2**17, 2**18)
            ]
            eventually(lambda: received() == before + 2)
            answered(post(one_worker))  # by now both decodes have been asked for
            assert busy(one_worker) == 1
            requests.append(threads.submit(post, one_worker, part("image", new_picture())))
            eventually(lambda: busy(one_worker) == 2)
        for request in requests:
            answered(request.result())


def test_a_worker_killed_mid_decode_fails_only_its_request(start):
    video = part("video", samples.clock_video(2.3))
    with start("--workers=1") as tier, concurrent.futures.ThreadPoolExecutor(2) as threads:
        probe(tier, video)
        frozen = workers(tier)
        for worker in frozen:
            worker.suspend()
        requests = [threads.submit(post, tier, m) for m in (video, part("image", new_picture()))]
        eventually(lambda: busy(tier) == 2)
        frozen[0].kill()
        frozen[1].resume()
        lost, kept = sorted((request.result() for request in requests), key=lambda r: r.is_success)
        assert "messages[0].content[0]" in refused(lost, 500, "worker_died")
        answered(kept)
        assert tier.metrics()("omnipipe_worker_deaths_total") == 1

        for worker in (idle := workers(tier)):
            worker.kill()
        psutil.wait_procs(idle)
        answered(post(tier, video, part("image", new_picture())))


def test_a_worker_that_overruns_is_replaced(start):
    with start("--workers=1", "--decode-timeout=3") as tier:
        frozen = workers(tier)
        for worker in frozen:
            worker.suspend()
        message = refused(post(tier, part("image", new_picture())), 400, "limit_exceeded")
        assert "--decode-timeout" in message
        (survivor,) = eventually(lambda: len(left := workers(tier)) == 1 and left)
        survivor.resume()
        answered(post(tier, part("image", new_picture()), part("image", new_picture())))


@pytest.mark.parametrize("program", [MODULE, SCRIPT], ids=["module", "script"])
def test_a_new_worker_inherits_its_imports(start, program):
    media = [part("image", new_picture()), part("video", samples.clock_video(2, sound=True))]
    with start(program=program, env={"PYTHONPROFILEIMPORTTIME": "1"}) as tier:
        for worker in (idle := workers(tier)):
            worker.kill()
        psutil.wait_procs(idle)
        before = len(tier.log())
        answered(post(tier, *media, use_audio_in_video=True))
        imported = re.findall(r"^import time:.*\| +(\S+)$", tier.log()[before:], re.MULTILINE)
    assert imported, "multiprocessing imports a little in every child"
    assert [name for name in imported if name.startswith("omnipipe")] == []


async def test_500_hang_ups_at_random_stages_leave_nothing(start, omni_thinker, origin, tmp_path):
    chance = random.Random(4)
    clip = samples.clock_video(2, 10, sound=True)
    stalled = origin.serve("/stall", origin.stall)
    kinds = [
        list,
        lambda: [part("image", new_picture())],
        lambda: [part("image", new_picture() + bytes(900_000))],
        lambda: [part("image", new_picture() + bytes(900_000)), part("image", stalled)],
        lambda: [part("video", clip + chance.randbytes(chance.randrange(2)))],
    ]

    async def hang_up(turns):
        async with turns:
            request = body(*chance.choice(kinds)(), max_tokens=5000, stream=chance.random() < 0.7)
            content = json.dumps(request).encode()
            head = f"POST {ROUTE} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(content)}\r\n\r\n"
            reader, writer = await asyncio.open_connection("127.0.0.1", tier.port)
            moment = chance.random()
            writer.write(head.encode() + (content[:-10] if moment < 0.15 else content))
            await writer.drain()
            if moment > 0.85 and request["stream"] and stalled.encode() not in content:
                await reader.readuntil(b"data: ")
            else:
                await asyncio.sleep(chance.expovariate(12))
            writer.transport.abort()

    def left():
        front, back = tier.metrics(), omni_thinker.metrics()
        return {
            "files": sum(1 for _ in tmp_path.glob("*/*")),
            "requests": front("omnipipe_requests_in_flight"),
            "bytes": front("omnipipe_queue_bytes"),
            "workers": front("omnipipe_workers", state="busy"),
            "accepted": back("omnipipe_thinker_requests"),
            "slots": back("omnipipe_engine_requests"),
            "pinned": back("omnipipe_embedding_cache_bytes", state="pinned"),
        }

    flags = [f"--scratch={tmp_path}", "--allowed-hosts=127.0.0.1", "--max-queue-requests=20"]
    with start(*flags) as tier:
        process = psutil.Process(tier.process.pid)
        descriptors = process.num_fds()
        turns = asyncio.Semaphore(6)
        await asyncio.gather(*(hang_up(turns) for _ in range(500)))

        eventually(lambda: not any(left().values()), what=left)
        eventually(lambda: process.num_fds() <= descriptors + 2)
        after = tier.metrics()
        assert after("omnipipe_requests_total", outcome="cancelled") > 450
        assert after("omnipipe_requests_total", outcome="server_error") == 0
        assert after("omnipipe_wire_bytes_total") > 0
        assert after("omnipipe_time_to_first_token_seconds_count") > 20
        with concurrent.futures.ThreadPoolExecutor(20) as threads:  # every place is free again
            assert all(threads.map(lambda _: post(tier).is_success, range(20)))
        assert "ERROR" not in tier.log()
