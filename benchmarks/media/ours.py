"""The preprocessor's stages from a file's bytes to the wire, in one process."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from blake3 import blake3

from omnipipe.checkpoint import obtain
from omnipipe.media import reading
from omnipipe.media.cost import FIXED
from omnipipe.media.probes import PdfProbe
from omnipipe.media.time_range import ALL, TimeRange
from omnipipe.models.registry import planner_for
from omnipipe.preprocessor.workers import sending
from omnipipe.prompt.conversation import Attachment, Plan, Turn
from omnipipe.prompt.planner import Planner
from omnipipe.protocol import wire
from omnipipe.protocol.exchange import Offer
from omnipipe.protocol.prompt import Kind, Sampling
from omnipipe.protocol.settings import MediaLimits, MediaOptions, ModelSettings
from testbed import tiny

CHECKPOINT = "qwen3_omni"
LIMITS = MediaLimits()
# The frames that the reference takes of 30 s. By default, omnipipe would make them smaller.
OPTIONS = MediaOptions(video_max_frames=60, video_max_pixels=768 * 32 * 32)


@cache
def planner(checkpoint: str) -> Planner:
    return planner_for(
        obtain(ModelSettings(source=str(tiny.checkpoint(checkpoint))), weights=False)
    )


def digest_of(path: Path) -> bytes:
    hasher = blake3()
    with path.open("rb") as file:
        while chunk := file.read(wire.DATA_CHUNK_BYTES):
            hasher.update(chunk)
    return hasher.digest()


def plan(
    path: Path,
    kind: Kind,
    checkpoint: str = CHECKPOINT,
    time_range: TimeRange = ALL,
    digest: bytes | None = None,
) -> Plan:
    probe: reading.SourceProbe | int = FIXED
    while isinstance(probe, int):
        probe = reading.probe_within(probe, path, kind, LIMITS, time_range)
    assert not isinstance(probe, PdfProbe)
    attachment = Attachment(path.name, digest or digest_of(path), probe, OPTIONS)
    return planner(checkpoint).plan([Turn("user", (attachment,))], None, 1)


def messages(path: Path, planned: Plan) -> Iterator[bytes | bytearray | memoryview]:
    yield wire.encode(Offer("", "", "", planned.prompt, Sampling(planned.max_tokens)))
    for decoding in planned.decodings:
        decode = partial(reading.decode, path, decoding.target, LIMITS)  # type: ignore[arg-type]
        for data in sending.in_order(decode, decoding.medium.key, 0):
            yield from (wire.head_of(data), data.chunk)


def send(path: Path, kind: Kind, checkpoint: str = CHECKPOINT) -> int:
    """Makes every message for the thinker, and counts their bytes."""
    return sum(map(len, messages(path, plan(path, kind, checkpoint))))
