"""The talker at work, on a thread of its own. Utterances that want a frame get it in one batch."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from omnipipe.models.interfaces import Frame, Talker, Utterance
from omnipipe.protocol.prompt import Prompt, Speech
from omnipipe.thinker.errors import PromptError
from omnipipe.thinker.watchdog import StepThread

T = TypeVar("T")

MAX_FRAMES = 32_768
_FIRST_WINDOW, _LARGEST_WINDOW = 4, 12
"""Frames in a chunk: few for an early start, and then more, as each repeats its left context."""
_ACTIVATION_BYTES = 512 * 1024**2


@dataclass(frozen=True)
class Chunk:
    frames: NDArray[np.int32]
    samples: NDArray[np.float32] | None


@dataclass(frozen=True)
class _Turn:
    utterance: Utterance
    token: int
    frame: asyncio.Future[Frame | None]


class TalkerRunner:
    def __init__(self, talker: Talker[Any], context_length: int) -> None:
        self.talker = talker
        self.room_tokens = context_length + MAX_FRAMES
        """The KV of all utterances together, each counted as the longest, since a batch pads."""
        self.thread = StepThread("talker")
        self._waiting: list[_Turn] = []
        self._stepping: asyncio.Task[None] | None = None

    @property
    def room_bytes(self) -> int:
        """The device memory that speaking takes beside the weights."""
        return self.room_tokens * self.talker.token_bytes + _ACTIVATION_BYTES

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
        self, utterance: Utterance, hidden: torch.Tensor, text: AsyncIterator[int], *, audio: bool
    ) -> AsyncGenerator[Chunk, None]:
        """At least one chunk. Nothing is computed ahead of the chunk that is asked for."""
        waveform = self.talker.waveform() if audio else None

        async def chunk(window: list[Frame]) -> Chunk:
            frames = np.array(window, np.int32).reshape(-1, self.talker.codebooks)
            if not waveform or not window:
                return Chunk(frames, np.empty(0, np.float32) if audio else None)
            return Chunk(frames, await self._run(waveform.extend, frames))

        window, given = [], 0
        async with contextlib.AsyncExitStack() as ending:
            # On the thread, so after a step that a hang-up has left running.
            ending.callback(self.thread.submit, partial(self.talker.end, utterance))
            frames = self._frames(utterance, hidden, text)
            ending.push_async_callback(frames.aclose)
            async for frame in frames:
                window.append(frame)
                if len(window) >= min(max(_FIRST_WINDOW, given // 2), _LARGEST_WINDOW):
                    yield await chunk(window)
                    window, given = [], given + len(window)
        if window or not given:
            yield await chunk(window)

    async def warm_up(self) -> None:
        async def no_more_text() -> AsyncIterator[int]:
            yield 0

        speech = Speech(self.talker.voices[0], max_frames=_FIRST_WINDOW)
        utterance = self.begin(self.talker.warm_up_prompt, speech, seed=0)
        async for _ in self.speak(utterance, torch.empty(0), no_more_text(), audio=True):
            pass

    async def _frames(
        self, utterance: Utterance, hidden: torch.Tensor, text: AsyncIterator[int]
    ) -> AsyncGenerator[Frame, None]:
        begun = iter(utterance.begun)

        async def next_token() -> int | None:
            return token if (token := next(begun, None)) is not None else await anext(text, None)

        if (token := await next_token()) is None:
            return
        while not await self._run(self.talker.prefill, utterance, hidden):
            pass
        after_text = iter([self.talker.end_of_text])
        for index in range(utterance.speech.max_frames):
            if index and (token := await next_token()) is None:
                token = next(after_text, self.talker.no_text)
            if (frame := await self._step(utterance, token)) is None:
                return
            yield frame

    async def _step(self, utterance: Utterance, token: int) -> Frame | None:
        turn = _Turn(utterance, token, asyncio.get_running_loop().create_future())
        self._waiting.append(turn)
        if not self._stepping or self._stepping.done():
            self._stepping = asyncio.create_task(self._step_while_wanted())
        return await turn.frame

    async def _step_while_wanted(self) -> None:
        while self._waiting:
            turns, self._waiting = [each for each in self._waiting if not each.frame.done()], []
            if turns:
                await self._step_together(turns)
            await asyncio.sleep(0)  # so that those just served are in the next batch

    async def _step_together(self, turns: list[_Turn]) -> None:
        utterances, tokens = [each.utterance for each in turns], [each.token for each in turns]
        outcomes: list[Frame | Exception | None]
        try:
            outcomes = [*await self._run(self.talker.step, utterances, tokens)]
        except Exception as error:
            outcomes = [error] * len(turns)
        for turn, outcome in zip(turns, outcomes, strict=True):
            if turn.frame.done():  # its client has gone
                continue
            if isinstance(outcome, Exception):
                turn.frame.set_exception(outcome)
            else:
                turn.frame.set_result(outcome)

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        return await self.thread.run(partial(work, *arguments))
