"""One request's hidden states and speech, which are sent along with its tokens."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray

from omnipipe.models.interfaces import Utterance
from omnipipe.protocol.exchange import Array, Arrays, End, Offer, Tokens
from omnipipe.protocol.wire import DATA_CHUNK_BYTES
from omnipipe.thinker.engines import hidden_states
from omnipipe.thinker.engines.hidden_state_cache import Capture, HiddenStateCache
from omnipipe.thinker.engines.interface import Job
from omnipipe.thinker.errors import PromptError
from omnipipe.thinker.loader import LoadedModel
from omnipipe.thinker.server.workload import Needs
from omnipipe.thinker.talker.runner import TalkerRunner
from omnipipe.thinker.talker.spoken_text import SpokenText

Send = Callable[[Arrays], Awaitable[None]]


class ExtraOutputs:
    """The constructor raises PromptError for an output that this thinker cannot give."""

    def __init__(self, offer: Offer, model: LoadedModel) -> None:
        self._wanted = wanted = offer.outputs
        if wanted.hidden_states and model.dimensions.cross_attention:
            raise PromptError(
                f"{model.checkpoint.name} has no hidden states at its media, which it reads by "
                "cross-attention"
            )
        self._prompt = offer.prompt
        self._sampling = offer.sampling
        self._model = model
        self._utterance = _utterance(offer, model) if wanted.audio or wanted.codec_frames else None
        self._captured = self._utterance.hidden_tokens if self._utterance else 0
        """How many of the prompt's last media tokens have their hidden states read."""
        if wanted.hidden_states:
            self._captured = offer.prompt.num_embeddings
        self._capture: Capture | None = None
        self._hidden = torch.empty(0, model.dimensions.hidden_size, dtype=model.dtype)
        self._started = asyncio.Event()
        self._text: asyncio.Queue[int | None] = asyncio.Queue()
        self._generated = 0
        self._cut_short = False
        self._spoken: SpokenText | None = None
        if (utterance := self._utterance) and model.speaker:
            self._spoken = text = SpokenText(
                utterance.speech.unspoken, model.speaker.talker.text_of
            )
            utterance.begun = [spoken for token in utterance.begun for spoken in text.add(token)]

    @property
    def text_is_complete(self) -> bool:
        """Whether the one tool call that a spoken answer may make has been written."""
        return bool(self._spoken and self._spoken.done)

    @property
    def needs(self) -> Needs:
        spoken = self._utterance
        return Needs(
            speech_tokens=spoken.prompt_tokens + spoken.speech.max_frames if spoken else 0,
            hidden_bytes=self._captured * self._hidden.shape[1] * self._model.dtype.itemsize,
        )

    def look_up(self, cache: HiddenStateCache, adapter: str) -> None:
        """Take what the cache has of the hidden states. Call it before `capturing` and `send`."""
        if self._captured:
            self._capture = Capture(cache, self._prompt, adapter, self._captured)

    def capturing(self, job: Job) -> Job:
        """The job, with memory for the hidden states that are needed and not cached."""
        if not self._capture or not (tokens := self._capture.missing_tokens):
            return job
        memory = self._model.engine.allocate_output(tokens, self._hidden.shape[1])
        self._hidden = hidden_states.mark_unfilled(memory)
        return replace(job, hidden=self._hidden)

    def follow(self, tokens: Tokens) -> None:
        """Take note of tokens that have been sent."""
        self._started.set()
        if not self._spoken:
            return
        for token in tokens.ids:
            self._generated += 1
            # The thinker never reads an answer's last token, so neither does the talker.
            stops = token in self._sampling.stop_token_ids
            if not stops and self._generated != self._sampling.max_tokens:
                for spoken in self._spoken.add(token):
                    self._text.put_nowait(spoken)

    def finish(self) -> None:
        """No more tokens will come."""
        self._started.set()
        for token in (*(self._spoken.flush() if self._spoken else ()), None):
            self._text.put_nowait(token)

    async def send(self, send: Send) -> None:
        if self._utterance and self._model.speaker:
            await self._speak(self._model.speaker, self._utterance, send)
        else:
            await self._complete_hidden(send)

    def end(self, of_text: End) -> End:
        return End("length") if self._cut_short else of_text

    async def _complete_hidden(self, send: Send) -> None:
        await self._started.wait()
        if self._capture:
            hidden_states.check_filled(self._hidden)
            self._hidden = await self._capture.completed(self._hidden)
        if self._wanted.hidden_states:
            tokens = max(DATA_CHUNK_BYTES // (4 * self._hidden.shape[1]), 1)
            for part in self._hidden.split(tokens):
                await send(Arrays({"hidden_states": _array(part.float().numpy())}))
                await asyncio.sleep(0)  # a send does not yield while the peer keeps up

    async def _speak(self, speaker: TalkerRunner, utterance: Utterance, send: Send) -> None:
        unread = self._captured - utterance.hidden_tokens

        async def completed() -> torch.Tensor:
            await self._complete_hidden(send)
            return self._hidden[unread:]

        known = await self._capture.known(self._hidden[:0]) if self._capture else self._hidden
        chunks = speaker.speak(
            utterance, known[unread:], self._tokens(), audio=self._wanted.audio, completed=completed
        )
        frames = 0
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                values: dict[str, Array | int] = {}
                if self._wanted.codec_frames:
                    values["codec_frames"] = _array(chunk.frames)
                if chunk.samples is not None:
                    values["audio"] = _array(chunk.samples)
                    if not frames:
                        values["sample_rate"] = speaker.talker.sample_rate
                frames += len(chunk.frames)
                await send(Arrays(values))
        self._cut_short = frames == utterance.speech.max_frames

    async def _tokens(self) -> AsyncIterator[int]:
        while (token := await self._text.get()) is not None:
            yield token


def _utterance(offer: Offer, model: LoadedModel) -> Utterance:
    if not model.dimensions.speaks:
        raise PromptError(f"{model.checkpoint.name} has no talker, so it cannot speak")
    if not model.speaker:
        raise PromptError(
            "speech is off on this server; turn it on with --speech, or thinker.speech in the "
            "resource"
        )
    if not offer.outputs.speech:
        raise PromptError("audio and codec frames need a voice")
    return model.speaker.begin(offer.prompt, offer.outputs.speech, offer.sampling.seed)


def _array(values: NDArray[Any]) -> Array:
    if values.dtype.kind == "f":
        return Array("float32", values.shape, values.astype("<f4", copy=False).tobytes())
    return Array("int32", values.shape, values.astype("<i4", copy=False).tobytes())
