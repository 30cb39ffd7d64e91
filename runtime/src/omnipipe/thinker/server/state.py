"""The parts of a running thinker, and its state as probes and offers see it."""

import asyncio
import logging

from prometheus_client import generate_latest

from omnipipe.pod.drain import Drain
from omnipipe.protocol import metrics
from omnipipe.protocol.instruments import Instruments
from omnipipe.protocol.prompt import Medium, Prompt, Sampling, Span
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker.adapters.registry import AdapterRegistry
from omnipipe.thinker.encoder.cache import EmbeddingCache
from omnipipe.thinker.encoder.queue import EncoderQueue
from omnipipe.thinker.engines.hidden_state_cache import HiddenStateCache
from omnipipe.thinker.engines.interface import Engine, Job
from omnipipe.thinker.engines.warm_up import run_through
from omnipipe.thinker.errors import OverloadError
from omnipipe.thinker.grammar.checker import GrammarChecker
from omnipipe.thinker.hardware import is_out_of_memory
from omnipipe.thinker.loader import LoadedModel
from omnipipe.thinker.memory.reserve import blank
from omnipipe.thinker.server.priority import Priority
from omnipipe.thinker.server.workload import Needs, Workload
from omnipipe.thinker.watchdog import StepThread

log = logging.getLogger(__name__)

_STALL_CHECK_SECONDS = 0.25
_HIDDEN_SHARE = 4
"""Hidden states in use, and their cache, may each take a quarter of the embedding cache's size."""


class ThinkerState:
    def __init__(self, settings: ThinkerSettings, model: LoadedModel) -> None:
        checkpoint, encoders, engine = model.checkpoint, model.encoders, model.engine
        instruments = Instruments()
        instruments.announce(
            "thinker",
            checkpoint.name,
            model.family,
            checkpoint.fingerprint,
            checkpoint.commit,
            checkpoint.digest,
        )
        model.phases.publish(instruments)
        self.settings = settings
        self.model = model
        self.drain = Drain(settings)
        self.cache = EmbeddingCache(
            settings.embedding_cache_bytes, encoders, engine.allocate, instruments
        )
        self.encoders = EncoderQueue(encoders, model.encoder_batch_tokens, instruments)
        room = Needs(
            speech_tokens=model.speaker.room_tokens if model.speaker else 0,
            hidden_bytes=settings.embedding_cache_bytes // _HIDDEN_SHARE,
        )
        self.hidden_states = HiddenStateCache(room.hidden_bytes)
        self.workload = Workload(engine, settings.max_requests, room, instruments)
        self.adapters = AdapterRegistry(
            model.adapter_list,
            model.adapter_reader,
            engine,
            settings.model.model_cache,
            instruments,
        )
        self.priority = Priority()
        self.schemas = GrammarChecker()
        self.offers = instruments.counter(metrics.OFFERS)
        self.suspect = asyncio.Event()
        """Set when a valid request has failed."""
        self.stalled = asyncio.Event()
        """Set when the engine, the encoders or the talker has hung."""
        self._registry = instruments.registry
        self._warm = False
        self._broken = ""

    @property
    def dead(self) -> str:
        """Why the thinker needs a restart; empty if it does not."""
        return self.model.engine.failure or self._broken

    @property
    def refusing(self) -> str:
        """Why it takes no work; empty if it does."""
        if self.drain.refusing:
            return "draining"
        return self.dead or ("" if self._warm else "starting")

    @property
    def unready(self) -> str:
        return "draining" if self.drain.begun else self.refusing

    async def metrics(self) -> bytes:
        await self.workload.refresh()
        return generate_latest(self._registry) + await asyncio.to_thread(self.model.engine.metrics)

    async def warm_up(self) -> None:
        await self._run_trial()
        await self.model.engine.warm_up()
        await self.adapters.wait_for_first_tries()
        self._warm = True

    async def watch(self) -> None:
        """After a request fails, check that the device still works: a CUDA error is permanent."""
        while True:
            await self.suspect.wait()
            self.suspect.clear()
            try:
                await self._run_trial()
            except OverloadError as error:
                log.warning("the warm-up request was shed: %s", error)
            except Exception as error:
                if not is_out_of_memory(error) and not self.dead:
                    self._broken = f"the warm-up request now fails: {error}"
                    log.error("%s", self._broken)

    async def watch_for_stalls(self) -> None:
        """A part that has work and finishes no step for `--stall-timeout` is dead."""
        timeout = self.settings.stall_timeout
        parts: dict[str, Engine | StepThread] = {
            "the engine": self.model.engine,
            "an encoder": self.encoders.thread,
        }
        if self.model.speaker:
            parts["the talker"] = self.model.speaker.thread
        while True:
            await asyncio.sleep(_STALL_CHECK_SECONDS)
            hung = [name for name, part in parts.items() if part.stalled_seconds > timeout]
            if hung and not self.stalled.is_set():
                reason = f"{hung[0]} made no progress for {timeout:g} s (--stall-timeout)"
                log.error("%s", reason)
                self.model.engine.abandon(reason)
                self.stalled.set()

    async def _run_trial(self) -> None:
        """Run every encoder, a prefill and a decode step, without using the embedding cache."""
        encoders, engine = self.model.encoders, self.model.engine
        media, embeddings = [], {}
        for index, (kind, shape) in enumerate(encoders.warm_up_shapes().items()):
            medium = Medium(bytes([index]) * 32, kind, shape, (Span(index, 1, 0),))
            embeddings[medium.key] = engine.allocate(
                encoders.num_embeddings(kind, shape), encoders.width(kind)
            )
            await self.encoders.encode(kind, [blank(kind, shape)], [embeddings[medium.key]])
            media.append(medium)
        beside = bytes(3 * 4 * len(media)) if self.model.dimensions.cross_attention else None
        prompt = Prompt([0] * (len(media) + 1), tuple(media), cross_attention_positions=beside)
        await run_through(engine, Job(prompt, Sampling(max_tokens=2), embeddings))
        if self.model.speaker:
            await self.model.speaker.warm_up()
