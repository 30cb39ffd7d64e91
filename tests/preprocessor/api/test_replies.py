"""What replies hold, and for how long."""

import asyncio
import json

import pytest

from omnipipe.preprocessor.admission.output_memory import OutputMemoryBudget
from omnipipe.preprocessor.api.chat.reply import ChatReply
from omnipipe.preprocessor.api.common.served_model import ReplyOptions
from omnipipe.preprocessor.api.generate_reply import GenerateReply
from omnipipe.preprocessor.api.http import connection as clients
from omnipipe.preprocessor.api.http.connection import Blob, HungUp
from omnipipe.preprocessor.output.delta import Delta, TokenLogprob
from omnipipe.preprocessor.output.detokenizer import TokenBytes
from omnipipe.preprocessor.stats import Stats
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.prompt.conversation import Plan
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Prompt
from omnipipe.protocol.units import MiB
from tests.preprocessor.api.http.test_bodies import connected
from tests.preprocessor.api.test_parsing import SERVED
from tests.preprocessor.output.test_detokenizer import TOKENIZER

TOKENS = 200
PLAN = Plan(Prompt([1]), (), TOKENS)


def replied(kind, stream, memory=100 * MiB):
    sent = []

    async def send(message):
        sent.append(message.get("body", b""))

    async def run():
        options = ReplyOptions(stream, logprobs=True, id="x", token_texts=True)
        with OutputMemoryBudget(memory).share() as hold:
            client, tracker = connected(send=send), RequestTracker("x", Stats())
            reply = kind(client, SERVED, TokenBytes(TOKENIZER), options, hold, tracker)
            reply.expect([PLAN])
            for token in range(TOKENS):
                score = TokenLogprob(token, -token / 7, [(other, -1.5) for other in range(20)])
                await reply.add(0, Delta("a", [token], [score]))
            await reply.add(0, Delta(finish_reason="length"))
            await reply.end()

    asyncio.run(run())
    return sent


@pytest.mark.parametrize(
    ("kind", "stream"), [(ChatReply, False), (GenerateReply, False), (GenerateReply, True)]
)
def test_log_probabilities_that_are_kept_count_as_output_memory(kind, stream):
    with pytest.raises(RequestError, match="--output-memory"):
        replied(kind, stream, memory=100_000)


def test_a_chat_stream_keeps_no_log_probabilities():
    assert replied(ChatReply, True, memory=0)[-1] == b"data: [DONE]\n\n"


def test_a_stream_of_generate_shapes_each_token_once_and_ends_as_the_whole(monkeypatch):
    whole = json.loads(b"".join(replied(GenerateReply, False)))
    shaped, entry = [], GenerateReply._entry
    monkeypatch.setattr(GenerateReply, "_entry", lambda *given: shaped.append(1) or entry(*given))
    assert json.loads(replied(GenerateReply, True)[-2].removeprefix(b"data: ")) == whole
    assert len(shaped) == TOKENS * 21


@pytest.mark.parametrize("blob", [False, True])
def test_a_slow_reader_of_a_whole_reply_is_dropped(monkeypatch, blob):
    content = Blob(memoryview(bytes(20 * MiB))) if blob else "a" * 20 * MiB
    monkeypatch.setattr(clients, "SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(clients, "REPLY_BYTES_A_SECOND", 1000 * MiB)

    async def send(_):
        await asyncio.sleep(0.02)

    with pytest.raises(HungUp):
        asyncio.run(connected(send=send).send_json({"data": content}))
