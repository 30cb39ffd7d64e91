"""Answers for the scripted thinker: sentences and tool calls, which no tiny model can write."""

import threading

import numpy as np

from omnipipe.protocol.exchange import Array, Arrays, End, Tokens
from testbed.caller import Caller
from testbed.planning import planner
from testbed.stack import eventually

KEY = "a-key-for-calls"
CONTEXT = 2048
MAX_CALLS = 4
LIMITED = (
    f"--context-length={CONTEXT}",
    f"--max-calls={MAX_CALLS}",
    "--max-call-bytes=512Ki",
    "--output-memory=1Mi",
    "--max-queue-requests=8",
    "--max-queue-bytes=8Mi",
    "--allowed-origins=https://app.example",
    "--workers=1",
)
WEATHER = {
    "type": "function",
    "name": "weather",
    "description": "The weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"enum": ["Paris"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}


def sound(seconds):
    wave = (0.5 * np.sin(np.arange(round(24000 * seconds)) * 2 * np.pi * 440 / 24000)).astype("<f4")
    return Arrays({"audio": Array("float32", wave.shape, wave.tobytes()), "sample_rate": 24000})


class _Again:
    def __init__(self, events):
        self._events = events

    def __iter__(self):
        return self._events()


class Script:
    def __init__(self, thinker):
        self._thinker = thinker
        self._tokenizer = planner("qwen3_omni").tokenizer
        self.offers = []
        self.go_on = threading.Event()
        """An answer that `hangs` ends once this is set."""

    def says(self, text, seconds=0.0, chunks=1, hangs=False, ends=True):
        """Every answer from now on. One that never `ends` is cut off, as by a thinker's death."""
        tokens, audio = Tokens(self._tokenizer.encode(text).ids), sound(seconds)

        def events():
            self.offers.append(offer := self._thinker.offer)
            yield tokens
            yield from [audio] * chunks if offer.outputs.audio else ()
            if hangs:
                self.go_on.wait()
            if ends:
                yield End("stop")

        self._thinker.events = _Again(events)

    def prefills_for_ever(self):
        def events():
            self.offers.append(self._thinker.offer)
            self.go_on.wait()
            yield End("stop")

        self._thinker.events = _Again(events)

    def prompt(self, index=-1):
        return self._tokenizer.decode(self.offers[index].prompt.token_ids, False)


def ended(tier, reason):
    return tier.metrics()("omnipipe_calls_total", reason=reason)


def calling(tier, **settings):
    """A call, once those of earlier tests have gone."""
    eventually(lambda: tier.metrics()("omnipipe_calls_open") == 0, period=0.01)
    return Caller(tier.url, key=KEY, **settings)
