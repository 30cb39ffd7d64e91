"""How fast a talker of the published size speaks on a GPU: `python -m benchmarks.speech`."""

import asyncio
import tempfile
import time
from pathlib import Path

import pytest
import torch

from omnipipe.models.interfaces import MAX_UTTERANCES
from omnipipe.protocol.prompt import Prompt
from omnipipe.thinker.talker.runner import TalkerRunner
from tests.thinker.talker.test_speech_gpu import full_size_talker, speak

PROMPT_TOKENS = 500
FRAMES = 100


async def measure(speaker: TalkerRunner, prompt: Prompt, utterances: int, frames: int) -> float:
    """Seconds of sound that each utterance gets in a second, its prefill included."""
    began = time.perf_counter()
    spoken = await asyncio.gather(*(speak(speaker, prompt, frames) for _ in range(utterances)))
    samples: int = min(sum(len(chunk.samples) for chunk in chunks) for chunks in spoken)
    return samples / speaker.talker.sample_rate / (time.perf_counter() - began)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        talker, prompt_of = full_size_talker(Path(folder), patch)
    speaker, prompt = TalkerRunner(talker, 65_536), prompt_of(PROMPT_TOKENS)
    print(
        f"{torch.cuda.get_device_name()}: weights {torch.cuda.memory_allocated() / 2**30:.1f} GiB, "
        f"room {speaker.room_bytes / 2**30:.1f} GiB"
    )
    await measure(speaker, prompt, 1, FRAMES)
    began = time.perf_counter()
    await speak(speaker, prompt, 4)
    print(f"the first chunk: {time.perf_counter() - began:.3f} s")
    for utterances in (1, 2, 4, MAX_UTTERANCES):
        speed = await measure(speaker, prompt, utterances, FRAMES)
        print(f"{utterances} at once: {speed:.2f} times real time each")


if __name__ == "__main__":
    asyncio.run(main())
