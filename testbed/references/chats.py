"""Conversations with real files, as an API request and as the plan that the server makes of it."""

import base64
import itertools
from dataclasses import dataclass, field

import numpy as np
from blake3 import blake3

from omnipipe.media import reading
from omnipipe.prompt.conversation import Attachment, Turn
from omnipipe.protocol.settings import MediaLimits, MediaOptions
from testbed import samples

TOP = 5
TOLERANCE = 1e-3


@dataclass(frozen=True)
class File:
    kind: str
    content: bytes = field(repr=False)
    detail: str = "auto"
    natural: bool = True
    """False for a test card, at whose hard edges of colour any two scalers differ."""

    def part(self):
        location = {"url": "data:;base64," + base64.b64encode(self.content).decode()}
        if self.kind == "image":
            location["detail"] = self.detail
        return {"type": f"{self.kind}_url", f"{self.kind}_url": location}


def photo(name, size=None, detail="auto"):
    return File("image", samples.photo(name, size), detail)


def footage(seconds, **options):
    return File("video", samples.footage(seconds, **options))


@dataclass(frozen=True)
class Answer:
    prompt_ids: list
    token_ids: list
    text: str
    logprobs: np.ndarray
    """For each token its own, then those of the TOP most likely."""
    cached_tokens: int


class Chat:
    """Turns are tuples of text and files, the user's and the assistant's in turn."""

    def __init__(self, *turns, **options):
        self.turns = [(("user", "assistant")[n % 2], parts) for n, parts in enumerate(turns)]
        self.files = [part for parts in turns for part in parts if isinstance(part, File)]
        self.options = options

    def messages(self, part_of=File.part):
        def content(part):
            return part_of(part) if isinstance(part, File) else {"type": "text", "text": part}

        return [{"role": role, "content": list(map(content, parts))} for role, parts in self.turns]

    def plan(self, planner):
        places = itertools.count()

        def attach(part):
            if not isinstance(part, File):
                return part
            probe = reading.probe(part.content, part.kind, MediaLimits())
            digest = blake3(part.content).digest()
            options = MediaOptions(**self.options)
            return Attachment(str(next(places)), digest, probe, options, part.detail)

        turns = [Turn(role, tuple(map(attach, parts))) for role, parts in self.turns]
        return planner.plan(turns, None, 2048)

    def decodings(self, plan):
        """For each file, what the plan takes from it."""
        by_file = itertools.groupby(plan.decodings, lambda decoding: decoding.attachment.place)
        return [list(decodings) for _, decodings in by_file]

    def targets(self, plan):
        """For each file, its targets by kind."""
        return [{d.medium.kind: d.target for d in each} for each in self.decodings(plan)]

    def pixels(self, plan):
        """For each file, the tiles or frames that the thinker is sent."""
        return [
            [tile for d in each if d.medium.kind != "audio" for tile in decoded(file, d.target)]
            for file, each in zip(self.files, self.decodings(plan), strict=True)
        ]

    def ask(self, stack, tokens):
        reply = stack.client.chat.completions.create(
            model=stack.model,
            messages=self.messages(),
            max_tokens=tokens,
            temperature=0,
            logprobs=True,
            top_logprobs=TOP,
            extra_body={"return_token_ids": True, **self.options},
        )
        (choice,) = reply.choices
        logprobs = [
            [each.logprob for each in (token, *token.top_logprobs)]
            for token in choice.logprobs.content
        ]
        cached = reply.usage.prompt_tokens_details.cached_tokens
        text = choice.message.content
        return Answer(reply.prompt_token_ids, choice.token_ids, text, np.array(logprobs), cached)


def decoded(file, target):
    return np.concatenate(list(reading.decode(file.content, target, MediaLimits())))


def sound(file, target):
    return reading.samples(file.content, target, MediaLimits())


def table(logits, token_ids):
    """What `Answer.logprobs` should hold, from the logits before each token."""
    logprobs = logits.log_softmax(-1)
    chosen = logprobs[range(len(token_ids)), token_ids]
    return np.column_stack([chosen.numpy(), logprobs.topk(TOP).values.numpy()])


def psnr(ours, theirs):
    """In decibels, for the worst of the tiles or frames; both are of 0 to 255."""
    error = (np.asarray(ours, float) - np.asarray(theirs, float)) ** 2
    return 10 * np.log10(255**2 / max(error.reshape(len(error), -1).mean(axis=1).max(), 1e-10))
