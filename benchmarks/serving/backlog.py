"""What a backlog of videos costs the requests that need no long decode, and the thinker."""

import asyncio
import itertools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import aiohttp

from benchmarks.harness import checkpoint, servers, workloads
from benchmarks.harness.client import Endpoint, session
from benchmarks.rows import Row
from testbed import samples
from testbed.stack import Stack

_SLOTS = 4
_BACKLOG = 10 * _SLOTS
_ROUNDS = 3
_SAMPLES = 15
_LOAD_WINDOW_SECONDS = 10
_SMALL_FRAMES = {"video_max_pixels": 64 * 64, "video_min_pixels": 32 * 32}
"""So that a video is much work for a decoder and little for the thinker."""

Bodies = dict[str, Callable[[], bytes]]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.write(Path(folder))
        with servers.omnipipe_on_sglang(
            Path(folder), thinker=[f"--max-requests={_SLOTS}"], preprocessor=["--workers=1"]
        ) as stack:
            return asyncio.run(_compare(stack))


async def _compare(stack: Stack) -> list[Row]:
    endpoint = Endpoint(f"{stack.url}/v1", stack.model, fields=_SMALL_FRAMES)
    seen, video, numbers = workloads.video(2), workloads.video(10), itertools.count(1)

    def new_video() -> bytes:
        pace = 1 + next(numbers) / 1000  # another pace is another key in the thinker's cache
        return endpoint.body(next(workloads.turns(1, video)), 1, video_position_id_per_seconds=pace)

    def new_photo() -> bytes:
        content = samples.photo(size=(320, 240)) + next(numbers).to_bytes(4)
        return endpoint.body(next(workloads.turns(1, workloads.part("image", "", content))), 1)

    passers: Bodies = {
        "text": lambda: endpoint.body(next(workloads.turns(1)), 1),
        "a new small photo": new_photo,
        "a cached video": lambda: endpoint.body(next(workloads.turns(1, seen)), 1),
    }
    await endpoint.converse([[make() for make in (*passers.values(), new_video)]], 1)
    calm, queued, loads = [], [], []
    for _ in range(_ROUNDS):
        calm.append((await _beside_videos(stack, endpoint, passers, new_video, 1))[0])
        times, load = await _beside_videos(stack, endpoint, passers, new_video, 1 + _BACKLOG)
        queued.append(times)
        loads.append(load)
    rows = [
        Row(
            f"time to first token of {name}, behind {_BACKLOG} videos",
            "ms",
            [times[name] for times in queued],
            1 / 2,
            [times[name] for times in calm],
            "one video after another, and no queue",
        )
        for name in passers
    ]
    return [*rows, Row(f"thinker load meanwhile, with {_SLOTS} slots", "replicas", loads, 0.7)]


async def _beside_videos(
    stack: Stack, endpoint: Endpoint, passers: Bodies, new_video: Callable[[], bytes], videos: int
) -> tuple[dict[str, float], float]:
    """Each passer's median time to first token, and the thinker load that both tiers report."""

    async def send_videos() -> None:
        while True:
            await endpoint.ask(http, new_video())
            answered.set()

    answered = asyncio.Event()
    async with session() as http:
        senders = [asyncio.create_task(send_videos()) for _ in range(videos)]
        await answered.wait()  # until then the worker only probes
        await asyncio.sleep(_LOAD_WINDOW_SECONDS)
        tiers = [await asyncio.to_thread(stack.metrics, t) for t in ("preprocessor", "thinker")]
        times = {name: await _median_ms(endpoint, http, make) for name, make in passers.items()}
        for sender in senders:
            if not sender.cancel():
                sender.result()
        await asyncio.wait(senders)
    return times, sum(metrics("omnipipe_load", tier="thinker") for metrics in tiers)


async def _median_ms(
    endpoint: Endpoint, http: aiohttp.ClientSession, make: Callable[[], bytes]
) -> float:
    times = []
    for _ in range(_SAMPLES):
        times.append((await endpoint.ask(http, make())).first_token_ms)
        await asyncio.sleep(0.07)  # so that the samples fall in every stage of a video
    return statistics.median(times)
