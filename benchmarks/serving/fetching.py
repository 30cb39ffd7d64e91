"""The bytes that an origin sends for a question about 20 s of a 1 GB video at its URL."""

import asyncio
import contextlib
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import workloads
from benchmarks.harness.client import Endpoint
from benchmarks.media.inputs import path_of
from benchmarks.rows import Row, table
from testbed import tiny
from testbed.stack import Stack, eventually, free_port

_STARTS = (300, 800, 1300)
_SECONDS = 20
_SMALL_FRAMES = {"video_max_pixels": 128 * 128}
"""These spare the thinker, and change nothing of what is fetched."""
_SERVE = """
import sys
from aiohttp import web
app = web.Application()
app.router.add_static("/", sys.argv[1])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), print=None)
"""


def measure() -> list[Row]:
    files = {"MP4": path_of("1gb.mp4"), "Matroska": path_of("1gb.mkv")}
    thinker, front = ["--engine=transformers", "--gpus=0"], ["--allowed-hosts=127.0.0.1"]
    with (
        _origin(files["MP4"].parent) as (url, origin),
        Stack(tiny.checkpoint("qwen3_omni"), thinker=thinker, preprocessor=front) as stack,
    ):
        endpoint = Endpoint(f"{stack.url}/v1", stack.model, fields=_SMALL_FRAMES)

        def megabytes(file: Path, start: int) -> float:
            """A new query makes it a file that the server has not seen."""
            source = f"{url}/{file.name}?{start}#t={start},{start + _SECONDS}"
            video = {"type": "video_url", "video_url": {"url": source}}
            before = origin.io_counters().write_chars
            asyncio.run(endpoint.converse([[endpoint.body(next(workloads.turns(1, video)), 1)]], 1))
            return float(origin.io_counters().write_chars - before) / 1e6

        return [
            Row(
                f"bytes fetched for {_SECONDS} s of a video at a URL, {name}",
                "MB",
                [megabytes(file, start) for start in _STARTS],
                10,
                [file.stat().st_size / 1e6] * len(_STARTS),
                "the whole file",
            )
            for name, file in files.items()
        ]


@contextlib.contextmanager
def _origin(folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    """aiohttp's file server. It uses sendfile, whose bytes the kernel counts as written."""
    port = free_port()

    def listening() -> bool:
        with socket.socket() as trial:
            return not trial.connect_ex(("127.0.0.1", port))

    with subprocess.Popen([sys.executable, "-c", _SERVE, folder, str(port)]) as process:
        try:
            eventually(listening, what="the origin")
            yield f"http://127.0.0.1:{port}", psutil.Process(process.pid)
        finally:
            process.terminate()


if __name__ == "__main__":
    print(table(measure()))
