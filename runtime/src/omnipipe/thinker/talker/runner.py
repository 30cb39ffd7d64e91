"""Schedules the talker, on a thread of its own.

Two kinds of step take turns. A prefill step reads a bounded part of the prompts that wait. A decode
step gives a frame to every answer that wants one, and turns each full chunk of frames into sound.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from omnipipe.models.common.speech import CHUNK_FRAMES, MAX_FRAMES, room_tokens
from omnipipe.models.interfaces import Frame, Talker, Utterance
from omnipipe.protocol.prompt import Prompt, Speech
from omnipipe.thinker.errors import PromptError
from omnipipe.thinker.watchdog import StepThread


@dataclass(frozen=True)
class Chunk:
    frames: NDArray[np.int32]
    samples: NDArray[np.float32] | None


@dataclass(eq=False)
class _SpokenAnswer:
    utterance: Utterance
    audio: bool
    frames_left: int
    hidden: torch.Tensor = field(init=False)
    token: int = field(init=False)
    """What its next decode step reads."""
    frames: list[Frame] = field(default_factory=list)
    """Those that are not in a chunk yet."""


_Outcome = Chunk | Exception | bool | None
_Queue = list[tuple[_SpokenAnswer, asyncio.Future[Any]]]


class TalkerRunner:
    def __init__(self, talker: Talker[Any], context_length: int) -> None:
        """Allocates the talker's KV cache and records its CUDA graphs."""
        self.talker = talker
        self.room_tokens = room_tokens(context_length)
        """The limit on the prompts and `max_frames` of all utterances together."""
        talker.prepare(self.room_tokens)
        self.thread = StepThread("talker")
        self._prefilling: _Queue = []
        self._decoding: _Queue = []
        self._scheduler: asyncio.Task[None] | None = None

    def begin(self, prompt: Prompt, speech: Speech, seed: int | None) -> Utterance:
        if speech.voice not in (voices := self.talker.voices):
            raise PromptError(
                f"this model has no voice {speech.voice[:64]!r}; it has {', '.join(voices)}"
            )
        if speech.max_frames > MAX_FRAMES:
            raise PromptError(f"speech can have at most {MAX_FRAMES} frames")
        try:
            utterance: Utterance = self.talker.begin(prompt, speech, seed)
        except ValueError as error:
            raise PromptError(str(error)) from error
        return utterance

    async def speak(
        self,
        utterance: Utterance,
        hidden: torch.Tensor,
        text: AsyncIterator[int],
        *,
        audio: bool,
        completed: Callable[[], Awaitable[torch.Tensor]] | None = None,
    ) -> AsyncGenerator[Chunk, None]:
        """At least one chunk. No frame is computed ahead of the chunk that is asked for.

        `hidden` has the states at the utterance's `hidden_tokens`. While the thinker prefills, it
        may have only the first, which are read meanwhile; `completed` then waits for them all.
        """
        begun, after_text, silent = iter(utterance.begun), iter([self.talker.end_of_text]), True

        async def next_token() -> int | None:
            return token if (token := next(begun, None)) is not None else await anext(text, None)

        answer = _SpokenAnswer(utterance, audio, utterance.speech.max_frames)
        self.talker.reserve(utterance, hidden)
        try:
            is_whole = len(hidden) == utterance.hidden_tokens
            if is_whole or len(hidden):
                await self._read(answer, hidden)
            if completed:
                hidden = await completed()
            if (token := await next_token()) is not None and not is_whole:
                await self._read(answer, hidden)
            while token is not None:
                answer.token = token
                if chunk := await self._join(self._decoding, answer):
                    silent = False
                    yield chunk
                if not answer.frames_left:
                    break
                if (token := await next_token()) is None:
                    token = next(after_text, self.talker.no_text)
        finally:
            # A step may still be running for it, but the next owner's steps come after that.
            self.talker.release(utterance)
        if silent:
            frames = np.empty((0, self.talker.codebooks), np.int32)
            yield Chunk(frames, np.empty(0, np.float32) if audio else None)

    async def warm_up(self) -> None:
        async def no_more_text() -> AsyncIterator[int]:
            yield 0

        self.talker.text_of(0)  # which loads its tokenizer
        speech = Speech(self.talker.voices[0], max_frames=CHUNK_FRAMES)
        utterance = self.begin(self.talker.warm_up_prompt, speech, seed=0)
        async for _ in self.speak(utterance, torch.empty(0), no_more_text(), audio=True):
            pass

    async def _read(self, answer: _SpokenAnswer, hidden: torch.Tensor) -> None:
        answer.hidden = hidden
        while not await self._join(self._prefilling, answer):
            pass

    async def _join(self, queue: _Queue, answer: _SpokenAnswer) -> Any:
        """Take part in the queue's next step, and return this answer's outcome."""
        queue.append((answer, asyncio.get_running_loop().create_future()))
        if not self._scheduler or self._scheduler.done():
            self._scheduler = asyncio.create_task(self._schedule())
        return await queue[-1][1]

    async def _schedule(self) -> None:
        while self._prefilling or self._decoding:
            await self._run_step(self._prefilling, self._prefill)
            await self._run_step(self._decoding, self._decode)

    async def _run_step(
        self, queue: _Queue, step: Callable[[list[_SpokenAnswer]], Sequence[_Outcome]]
    ) -> None:
        # A future that is done already belongs to a client that has gone.
        batch = [(answer, future) for answer, future in queue if not future.done()]
        queue.clear()
        if not batch:
            return
        try:
            outcomes = await self.thread.run(partial(step, [answer for answer, _ in batch]))
        except Exception as error:
            outcomes = [error] * len(batch)
        # The first in line is woken last, so a long prompt lets the others pass after each step.
        served = list(zip(batch, outcomes, strict=True))
        for (_, future), outcome in served[1:] + served[:1]:
            if future.done():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)
        await asyncio.sleep(0)  # so that those just served are in the next batch

    def _prefill(self, answers: list[_SpokenAnswer]) -> list[bool]:
        return self.talker.prefill([a.utterance for a in answers], [a.hidden for a in answers])

    def _decode(self, answers: list[_SpokenAnswer]) -> list[_Outcome]:
        frames = self.talker.step([a.utterance for a in answers], [a.token for a in answers])
        outcomes: dict[_SpokenAnswer, _Outcome] = dict.fromkeys(answers)
        audible = {}
        for answer, frame in zip(answers, frames, strict=True):
            if isinstance(frame, Exception):
                outcomes[answer] = frame
                continue
            if frame is None:
                answer.frames_left = 0
            else:
                answer.frames.append(frame)
                answer.frames_left -= 1
            if len(answer.frames) == CHUNK_FRAMES or (answer.frames and not answer.frames_left):
                codes, answer.frames = np.stack(answer.frames), []
                outcomes[answer] = Chunk(codes, None)
                if answer.audio:
                    audible[answer] = codes
        if audible:
            sounds = self.talker.vocode([a.utterance for a in audible], list(audible.values()))
            for (answer, codes), samples in zip(audible.items(), sounds, strict=True):
                outcomes[answer] = Chunk(codes, samples)
        return list(outcomes.values())
