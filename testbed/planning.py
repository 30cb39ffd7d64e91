"""Short ways to plan a prompt from probes."""

from functools import cache

import numpy as np

from omnipipe.checkpoint import Checkpoint, obtain
from omnipipe.media.probes import VideoProbe
from omnipipe.models.registry import planner_for
from omnipipe.prompt.conversation import Attachment, Turn
from omnipipe.protocol.settings import DEFAULT_MODEL, MediaOptions, ModelSettings
from testbed import tiny


def at(folder, fingerprint="0" * 64):
    return Checkpoint(folder, folder.name, fingerprint)


@cache
def published(name=DEFAULT_MODEL):
    """A real checkpoint's configs and tokenizer."""
    return obtain(ModelSettings(source=name), weights=False)


@cache
def planner(family, context_length=None):
    return planner_for(at(tiny.checkpoint(family)), context_length)


def attach(probe, detail="auto", digest=b"content", place="messages[0].content[0]", **options):
    return Attachment(place, digest, probe, MediaOptions(**options), detail)


def film(seconds, width=1280, height=720, fps=30, sound=False):
    frames = max(1, round(seconds * fps))
    return VideoProbe(width, height, seconds, frames, sound, seconds if sound else 0.0)


def ask(planner, *parts, max_tokens=None):
    return planner.plan([Turn("user", parts)], max_tokens, 2048)


def text_of(planner, plan):
    return planner.tokenizer.decode(plan.prompt.token_ids, skip_special_tokens=False)


def positions_of(prompt):
    if prompt.positions is None:
        return np.tile(np.arange(len(prompt.token_ids), dtype=np.float32), (3, 1))
    return np.frombuffer(prompt.positions, "<f4").reshape(3, -1)
