"""The digest that tells one state of a folder or a bucket from another, as a commit would."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from blake3 import blake3

from omnipipe.checkpoint import files
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.units import MiB

DIGEST = re.compile(r"[0-9a-f]{16}")
SAMPLE_BYTES = 64 * MiB
"""How much of each shard is read, shared equally among its tensors."""


def of_folder(folder: Path) -> str:
    """A hash of the configs and of a sample of every tensor, so a copy has the same digest.

    Hashing whole shards would read the weights twice while a GPU waits.
    """
    digest = blake3()
    for name in files.configs(path.name for path in folder.iterdir()):
        digest.update(name.encode() + blake3((folder / name).read_bytes()).digest())
    with ThreadPoolExecutor(16) as pool:  # a network volume is slow to seek
        for part in pool.map(_of_shard, (folder / name for name in files.shards(folder))):
            digest.update(part)
    return digest.hexdigest(8)


def require(pinned: str, found: str, source: str) -> None:
    if pinned and found != pinned:
        raise StartError(
            StartFailure.MODEL_CHANGED,
            f"the files of {source} have changed: their digest is {found}, but this revision "
            f"serves {pinned}. Put the old files back, or change model.version (--model-version, "
            "with no --model-digest) to roll out the new ones",
        )


def _of_shard(path: Path) -> bytes:
    """The header, and the start, middle and end of each tensor. A small tensor is read whole."""
    tensors = files.tensor_ranges(path)
    piece = max(SAMPLE_BYTES // (3 * len(tensors) or 1), 1)
    with path.open("rb", buffering=0) as file:
        digest = blake3(file.read(tensors[0].start if tensors else -1))
        for tensor in tensors:
            size = min(piece, len(tensor))
            for start in sorted({0, (len(tensor) - size) // 2, len(tensor) - size}):
                file.seek(tensor.start + start)
                digest.update(file.read(size))
    return digest.digest()
