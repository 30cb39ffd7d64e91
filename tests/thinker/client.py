"""A preprocessor's side of the exchange, one message at a time."""

import asyncio
import contextlib
from dataclasses import dataclass, field

import numpy as np

from omnipipe.protocol import wire
from omnipipe.protocol.exchange import Accepted, Array, Arrays, Data, Need, Offer, Started, Tokens
from omnipipe.protocol.prompt import Prompt, Sampling

PATIENCE = 240


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    data: dict[bytes, bytes] = field(default_factory=dict)


@dataclass
class Answer:
    last: object = None
    started: Started | None = None
    ids: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    top: list = field(default_factory=list)
    arrays: list = field(default_factory=list)
    """The values of each Arrays."""

    def joined(self, key):
        return np.concatenate([unpacked(values[key]) for values in self.arrays if key in values])


def unpacked(array: Array):
    return np.frombuffer(array.data, array.dtype).reshape(array.shape)


@dataclass(frozen=True)
class Client:
    port: int
    fingerprint: str
    token: str = ""

    @contextlib.asynccontextmanager
    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            yield reader, writer
        finally:
            writer.transport.abort()

    @contextlib.asynccontextmanager
    async def offer(self, question, max_tokens=4, offer=None, **sampling):
        """Leaving the block hangs up."""
        async with self.connect() as (reader, writer):
            writer.write(wire.PREAMBLE)
            call = Call(wire.Connection(reader, writer, wire.TO_PREPROCESSOR), question)
            fields = {"request_id": "test", "fingerprint": self.fingerprint, "token": self.token}
            sampling = Sampling(max_tokens, **{"temperature": 0} | sampling)
            await call.connection.send(
                Offer(**fields | (offer or {}), prompt=question.prompt, sampling=sampling)
            )
            call.reply = await call.receive()
            yield call

    async def ask(self, question, *arguments, **options):
        async with self.offer(question, *arguments, **options) as call:
            if not isinstance(call.reply, Accepted):
                return Answer(call.reply)
            await call.send_missing()
            return await call.finish()


class Call:
    def __init__(self, connection, question):
        self.connection = connection
        self.question = question
        self.reply = None

    async def receive(self):
        return await asyncio.wait_for(self.connection.receive(), PATIENCE)

    async def send(self, key, start=0, stop=None, chunk_bytes=50_001):
        data = memoryview(self.question.data[key])[start:stop]
        for at in range(0, len(data), chunk_bytes):
            await self.connection.send(Data(key, start + at, data[at : at + chunk_bytes]))

    async def send_missing(self):
        for key in self.reply.missing:
            await self.send(key)

    async def finish(self, started=None):
        answer = Answer(started=started)
        while not answer.last:
            match await self.receive():
                case Need(key):
                    await self.send(key)
                case Started() as started:
                    answer.started = started
                case Tokens(ids, logprobs, top):
                    assert answer.started
                    answer.ids += ids
                    answer.logprobs += logprobs or []
                    answer.top += top or []
                case Arrays(values):
                    assert answer.started
                    answer.arrays.append(values)
                case last:
                    answer.last = last
        return answer


async def until(condition):
    """The first true value of `condition()`."""
    async with asyncio.timeout(PATIENCE):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value
