"""CPU time from a photo's bytes to what is sent to the model."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.media import ours
from benchmarks.media.inputs import path_of
from benchmarks.media.speed import cpu_ms
from benchmarks.rows import Row
from testbed import sglang_cpu, tiny
from testbed.references.chats import Chat, File
from testbed.references.subject import discovered
from testbed.references.subjects import deepseek_vl2, moss_vl, qwen3_omni

PHOTO = "1.2mp.jpg"
ROUNDS = 21

Processor = Callable[[Image.Image], object]

OWN_REFERENCES: dict[str, Callable[[Path], Processor]] = {
    "deepseek_vl2": deepseek_vl2.reference,
    "moss_vl": moss_vl.reference,
    "qwen3_omni": qwen3_omni.reference,
}
"""For the families whose oracle is not a `Transformers`."""


def rows(families: list[str]) -> dict[str, list[Row]]:
    sys.path.append(str(sglang_cpu.KERNELS))
    return {family: [_row(*each) for each in _processors(family)] for family in families}


def _processors(family: str) -> Iterator[tuple[str, Processor]]:
    """The first checkpoint with each class of processor."""
    subjects = [subject for name, subject in discovered() if name == family]
    if reference := OWN_REFERENCES.get(family):
        yield subjects[0].checkpoint, reference(tiny.checkpoint(subjects[0].checkpoint))
        return
    seen = set()
    for subject in subjects:
        oracle = subject.oracle(tiny.checkpoint(subject.checkpoint))
        if type(oracle.processor) not in seen:
            seen.add(type(oracle.processor))
            yield subject.checkpoint, _as_the_oracle_calls_it(oracle, subject.checkpoint)


def _as_the_oracle_calls_it(oracle: Any, checkpoint: str) -> Processor:
    path = path_of(PHOTO)
    chat = Chat((File("image", path.read_bytes()),))
    text, arguments = oracle.text(chat, iter([{"type": "image"}])), oracle.arguments(chat)
    plan = ours.plan(path, "image", checkpoint)
    if oracle.process(chat, plan)["input_ids"][0].tolist() != plan.prompt.token_ids:
        raise RuntimeError(f"{checkpoint} and its processor make different prompts of {PHOTO}")
    process = partial(oracle.processor, text=[text], return_tensors="pt", **arguments)
    return lambda image: process(images=[[image]])


def _row(checkpoint: str, processor: Processor) -> Row:
    path = path_of(PHOTO)

    def theirs() -> None:
        with Image.open(path) as image:
            image.load()
            processor(image)

    sides = (partial(ours.send, path, "image", checkpoint), theirs)
    _warm_up, *runs = ([cpu_ms(side) for side in sides] for _ in range(1 + ROUNDS))
    own, reference = zip(*runs, strict=True)
    return Row(checkpoint, "ms", own, 1, reference, "its reference processor")
