"""A time range of a large video at a URL. Every address is a loopback server of the test's own."""

import asyncio
import contextlib
import itertools
import random
import re
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from omnipipe.media import reading
from omnipipe.media.probes import PartialFile, Piece
from omnipipe.media.sources import MissingBytesError
from omnipipe.media.targets import AudioTarget, VideoTarget
from omnipipe.media.time_range import TimeRange
from omnipipe.preprocessor.fetch.ranges import RangedFile, gaps, span_for
from omnipipe.preprocessor.routing.supply import MediumJobs, Supply
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.workers.media_reader import DecodeJob, MediaReader
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import Cost, PoolCapacity
from omnipipe.preprocessor.workers.sending import Outlet
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB
from testbed import samples
from tests.preprocessor.asking import answered, first_logprob, part, post, refused
from tests.preprocessor.origin import Origin

slow = pytest.mark.slow
_tags = itertools.count()


def film(container="mp4", seed=0):
    return _film(container, seed)


@cache
def _film(container, seed):
    """Four minutes of noise, in 9 to 12 MB."""
    chance = np.random.default_rng(seed)
    frames = (chance.integers(0, 256, (40, 64, 3), np.uint8) for _ in range(8 * 240))
    sound = [(0.0, samples.tone_samples(240, 440.0, samples.videos.SOUND_RATE))]
    if seed or container == "mpegts":  # sound is slow to encode
        sound = []
    options = {"qp": "1", "g": "16"}
    return samples.video(frames, fps=8, container=container, options=options, sounds=sound)


class Page:
    """A file that takes range requests. `before(number)` may change it ahead of each reply."""

    def __init__(self, content, before=lambda number: None):
        self.content, self.etag, self.before = content, f'"{next(_tags)}"', before
        self.heeds_if_match = self.takes_ranges = True
        self.longest, self.shift, self.replies = len(content), 0, []

    def __call__(self, handler):
        self.before(len(self.replies))
        headers, size = handler.headers, len(self.content)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", headers["Range"] or "")
        status, body, more = 200, self.content, {}
        if self.etag and headers["If-None-Match"] == self.etag.removeprefix("W/"):
            status, body = 304, b""
        elif self.heeds_if_match and headers["If-Match"] not in (None, self.etag):
            status, body = 412, b""
        elif asked and self.takes_ranges:
            start = int(asked[1]) and int(asked[1]) + self.shift
            end = min(int(asked[2] or size) + 1, size, start + self.longest)
            status, body = 206, memoryview(self.content)[start:end]
            more = {"Content_Range": f"bytes {start}-{end - 1}/{size}"}
        self.replies.append((status, len(body)))
        handler.reply(status, body, ETag=self.etag, **more)

    @property
    def statuses(self):
        return [status for status, _ in self.replies]


@pytest.fixture(scope="module")
def trusting(start):
    with start("--allowed-hosts=127.0.0.1", "--max-media-bytes=24Mi") as preprocessor:
        yield preprocessor


@pytest.fixture(scope="module")
def strict(start):
    """It also remembers the pieces of only one range, where it would take thousands to forget."""
    script = (
        "from omnipipe.preprocessor.fetch import files; files._REMEMBERED_URLS = 1\n"
        "from omnipipe.cli.main import main; main()"
    )
    flags = "--allowed-hosts=127.0.0.1", "--max-media-bytes=3Mi", "--fetch-timeout=3"
    with start(*flags, program=(sys.executable, "-c", script)) as preprocessor:
        yield preprocessor


def clip(source, start=100, end=104):
    return part("video", source) | {"video_start": start, "video_end": end, "max_pixels": 4096}


@pytest.fixture(scope="module")
def expected(trusting):
    """What the whole file gives, sent inline. Encoder passes round differently from run to run."""
    logprob = cache(lambda *which: first_logprob(trusting, clip(film(*which))))
    return lambda container="mp4", seed=0: pytest.approx(logprob(container, seed), abs=1e-5)


@slow
@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_range_is_answered_as_from_the_whole_file_with_a_little_of_it(
    trusting, origin, expected, container
):
    page = Page(film(container))
    assert first_logprob(trusting, clip(origin.serve("/", page))) == expected(container)
    assert set(page.statuses) == {206}
    assert sum(size for _, size in page.replies[1:]) < len(page.content) / 6
    assert {headers["If-Match"] for _, headers in origin.requests[1:]} == {page.etag}


@slow
def test_a_second_question_fetches_nothing_and_another_plan_only_the_known_pieces(trusting, origin):
    page = Page(film())
    video = clip(origin.serve("/", page))
    first = first_logprob(trusting, video)
    asked = len(page.replies)
    assert (first_logprob(trusting, video), page.statuses[asked:]) == (first, [304])
    answered(post(trusting, video, video_fps=1))
    assert page.statuses[asked + 1 :] == [304, 206, 206, 206]


@slow
def test_many_questions_at_once_get_their_own_ranges(trusting, origin):
    url = origin.serve("/", Page(film()))
    starts = [0, 50, 100, 236] * 3
    with ThreadPoolExecutor(len(starts)) as clients:
        found = list(clients.map(lambda at: first_logprob(trusting, clip(url, at, at + 4)), starts))
    whole = origin.serve("/whole", film())
    wanted = [first_logprob(trusting, clip(whole, at, at + 4)) for at in starts[:4]]
    assert found == pytest.approx(wanted * 3, abs=1e-5)
    assert len(set(wanted)) == 4


@slow
@pytest.mark.parametrize(
    ("name", "value", "statuses"),
    [("takes_ranges", False, [200]), ("etag", 'W/"1"', [206]), ("etag", None, [206])],
)
def test_without_ranges_or_a_strong_tag_the_file_is_downloaded_once(
    trusting, origin, expected, name, value, statuses
):
    setattr(page := Page(film()), name, value)
    assert first_logprob(trusting, clip(origin.serve("/", page))) == expected()
    assert page.statuses == statuses


@slow
@pytest.mark.parametrize("etag", ['"short"', None])
def test_an_origin_may_send_less_than_it_was_asked_for(trusting, origin, expected, etag):
    page = Page(film())
    page.longest, page.etag = 50_000, etag
    assert first_logprob(trusting, clip(origin.serve("/", page))) == expected()


@slow
def test_an_origin_may_answer_a_later_range_with_the_whole_file(trusting, origin, expected):
    page = Page(film(), lambda number: setattr(page, "takes_ranges", number < 2))
    assert first_logprob(trusting, clip(origin.serve("/", page))) == expected()
    assert page.statuses == [206, 206, 200]


@slow
def test_a_container_with_no_index_is_fetched_whole(trusting, origin, expected):
    page = Page(film("mpegts"))
    assert first_logprob(trusting, clip(origin.serve("/", page))) == expected("mpegts")


@slow
@pytest.mark.parametrize("heeds_if_match", [True, False])
@pytest.mark.parametrize("changes_at", [1, 2])
def test_a_file_that_changes_midway_is_refused_and_then_seen_as_new(
    trusting, origin, expected, changes_at, heeds_if_match
):
    def change(number):
        if number == changes_at:
            page.content, page.etag = film("mp4", 1), '"new"'

    page = Page(film(), change)
    page.heeds_if_match = heeds_if_match
    video = clip(origin.serve("/", page))
    refused(post(trusting, video), 409, "source_changed")
    assert first_logprob(trusting, video) == expected("mp4", 1)
    assert first_logprob(trusting, video) != expected()


@slow
def test_a_file_that_changes_between_requests_is_seen_as_new(trusting, origin, expected):
    page = Page(film())
    video = clip(origin.serve("/", page))
    assert first_logprob(trusting, video) == expected()
    page.content, page.etag = film("mp4", 1), f"W/{page.etag}"  # which still gets a 304
    assert first_logprob(trusting, video) == expected("mp4", 1)


@slow
def test_a_tag_means_nothing_at_another_url(trusting, origin, expected):
    size = max(len(film()), len(film("mp4", 1)))
    for seed in (0, 1):
        page = Page(film("mp4", seed).ljust(size, b"\0"))
        page.etag, target = '"same"', f"/file?id={seed}"
        origin.serve(target, page)
        url = origin.serve("/latest", lambda asked, to=target: asked.reply(302, Location=to))
        assert first_logprob(trusting, clip(url)) == expected("mp4", seed)


@slow
def test_a_later_range_follows_no_redirect(trusting, origin):
    with contextlib.closing(Origin("127.0.0.2")) as inner:
        away = inner.serve("/", page := Page(film()))

        def moving(handler):
            return handler.reply(302, Location=away) if page.replies else page(handler)

        refused(post(trusting, clip(origin.serve("/", moving))), 409, "source_changed")
        assert inner.requests == []


@slow
def test_other_bytes_than_were_asked_for_are_refused(trusting, origin):
    (page := Page(film())).shift = -1
    message = refused(post(trusting, clip(origin.serve("/", page))), 400, "fetch_failed")
    assert "other bytes" in message


@slow
@pytest.mark.parametrize(("status", "cause"), [(403, "HTTP status 403"), (206, "broke off")])
def test_a_later_range_that_fails_names_its_part_and_no_secret(trusting, origin, status, cause):
    page = Page(film())

    def failing(handler):
        if not page.replies:
            return page(handler)
        span = f"bytes {handler.headers['Range'][6:]}/{len(page.content)}"
        return handler.reply(status, b"x", ETag=page.etag, Content_Range=span, Content_Length=None)

    url = origin.serve("/x?sig=hush", failing).replace("//", "//user:hush@")
    message = refused(post(trusting, clip(url)), 400, "fetch_failed")
    assert message.startswith("messages[0].content[0]: ")
    assert cause in message
    assert "hush" not in message + trusting.log()
    assert all(headers["Authorization"] for _, headers in origin.requests)


@slow
def test_a_decoder_that_lacks_a_piece_starts_again_with_it(strict, trusting, origin):
    page = Page(film())
    url = origin.serve("/", page)
    for start in (100, 200):
        answered(post(strict, clip(url, start, start + 4)))
    probes = strict.metrics()("omnipipe_probe_cache_lookups_total", result="miss")
    wanted = first_logprob(trusting, clip(film()), video_fps=1)
    assert first_logprob(strict, clip(url), video_fps=1) == pytest.approx(wanted, abs=1e-5)
    assert strict.metrics()("omnipipe_probe_cache_lookups_total", result="miss") == probes


@slow
def test_the_size_limit_counts_all_the_pieces(strict, origin):
    page = Page(film())
    response = post(strict, clip(origin.serve("/", page), 60, 160))
    assert "--max-media-bytes" in refused(response, 413, "limit_exceeded")
    assert sum(size for _, size in page.replies[1:]) <= 3 * MiB
    assert strict.metrics()("omnipipe_queue_bytes") == 0


@slow
def test_the_time_limit_counts_all_the_pieces_and_no_worker_waits(strict, origin):
    busy = []

    def dawdle(_):
        busy.append(strict.metrics()("omnipipe_workers", state="busy"))
        time.sleep(1.2)

    response = post(strict, clip(origin.serve("/", Page(film(), dawdle))))
    assert "--fetch-timeout" in refused(response, 400, "limit_exceeded")
    assert set(busy) == {0}


@slow
@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_hole_anywhere_gives_the_right_result_or_is_reported(container, tmp_path):
    content, limits, chance = film(container), MediaLimits(), random.Random(0)
    (path := tmp_path / "pieces").write_bytes(content)
    probe = reading.probe(content, "video", limits, TimeRange(100, 104))
    frames = VideoTarget(32, 32, (100.0, 101.5, 103.5), excerpt=probe.excerpt)
    sound = AudioTarget(16000, 64000, 128, with_video=True, excerpt=probe.excerpt)

    def decoded(source, target):
        return (array.tobytes() for array in reading.decode(source, target, limits))

    jobs = [
        lambda source: [reading.probe(source, "video", limits, TimeRange(100, 104))],
        lambda source: decoded(source, frames),
        lambda source: decoded(source, sound),
    ]
    size, wanted, reported = len(content), [list(job(content)) for job in jobs], 0
    for share in (0, 0.41, 0.415, 0.42, 0.425, 0.43, 0.6, 0.996, 0.998):
        start = int(size * share) + chance.randrange(30_000)
        pieces = Piece(0, start, 0), Piece(start + 2000, size, start + 2000)
        for job, whole in zip(jobs, wanted, strict=True):
            made = []
            try:
                made.extend(job(PartialFile(path, size, pieces)))
            except MissingBytesError as missing:
                reported += 1
                assert start <= missing.offset < start + 2000
                assert made == whole[: len(made)]
            else:
                assert made == whole
    assert 9 <= reported < 27


class NeverWhole(RangedFile):
    digest, is_fetched, bytes_to_read = b"", True, 0

    def __init__(self):
        self.restarts = 0

    async def source(self):
        return b""

    def expect(self, offset):
        self.restarts += 1
        assert self.restarts < 6, "each restart has the whole time limit"


def slowly_missing(*_, **__):
    time.sleep(0.2)
    raise MissingBytesError(0)


@slow
@pytest.mark.parametrize("stage", ["probe", "decode"])
def test_restarts_share_one_decode_timeout(stage, monkeypatch):
    monkeypatch.setattr(reading, "probe_within", slowly_missing)
    file, stats = NeverWhole(), Stats()

    async def decode(pool):
        job = DecodeJob(file, slowly_missing, Cost(0, 0))
        supply = Supply({b"key": MediumJobs("video", "here", [job])}, pool, stats)
        ours, theirs = socket.socketpair()
        outlet = Outlet(SimpleNamespace(descriptor=ours.fileno), 60)
        with ours, theirs, contextlib.closing(outlet):
            while True:
                await supply.reserve([b"key"])
                with contextlib.suppress(MissingBytesError):
                    await supply.start([b"key"], outlet)

    async def run():
        pool = Pool(PoolCapacity(1, 2**30), 60, stats)
        with contextlib.closing(pool):
            with contextlib.suppress(MissingBytesError):  # the worker imports this module
                await pool.run(slowly_missing, Cost(0, 0))
            monkeypatch.setattr(pool, "_timeout", 0.7)
            reader = MediaReader(pool, MediaLimits(), stats)
            await (reader.probe(file, "video") if stage == "probe" else decode(pool))

    with pytest.raises(RequestError, match="--decode-timeout"):
        asyncio.run(run())


def test_reading_a_whole_file_from_its_start_takes_few_pieces():
    size, held = 2**30, [span_for(0, [], 2**30)]
    for _ in range(13):
        held = [(0, span_for(held[0][1], held, size)[1])]
    assert held == [(0, size)]


def test_gaps_are_what_a_span_lacks():
    held = [(0, 10), (20, 30), (50, 60)]
    assert list(gaps((5, 55), held)) == [(10, 20), (30, 50)]
    assert list(gaps((32, 40), held)) == [(32, 40)]
    assert list(gaps((20, 30), held)) == []
