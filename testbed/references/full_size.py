"""Qwen3-Omni's chats on any checkpoint of it, with the server and the oracle one after the other.

At the published size the two do not fit one GPU together. So the server answers first, and once it
has stopped, the oracle scores the very tokens that it gave.
"""

import os
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import torch

from omnipipe.models.registry import planner_for
from testbed.planning import at, positions_of
from testbed.references import chats
from testbed.references.qwen3_omni_oracle import Oracle
from testbed.references.subjects.qwen3_omni import SUBJECTS

CHATS = SUBJECTS[0].all_chats
TOKENS = 12
LEAST_DECIBELS = 35


@dataclass(frozen=True)
class Verdict:
    chat: str
    prompt_tokens: int
    same_ids: bool
    same_positions: bool
    decibels: float | None
    """Of the worst picture; None if there is none."""
    gap: float
    """The most that a chosen token's log-probability, or the best one's, is off the oracle's."""
    top_five_gap: float
    """The same for the likeliest five. It is not judged, as 16 bits are too coarse for it."""

    def holds(self, tolerance):
        sharp = self.decibels is None or self.decibels >= LEAST_DECIBELS
        return self.same_ids and self.same_positions and sharp and self.gap <= tolerance


def answers(stack, names):
    made = {name: CHATS[name]() for name in names}
    return {name: (chat, chat.ask(stack, TOKENS)) for name, chat in made.items()}


def verdicts(folder, answered, dtype, gpus):
    planner, oracle = planner_for(at(folder)), _PlacedOracle(folder, dtype, gpus)
    for name, (chat, answer) in answered.items():
        plan = chat.plan(planner)
        reading = oracle.read(chat, plan)
        ours = positions_of(plan.prompt)
        gaps = np.abs(answer.logprobs - reading.logprobs(answer.token_ids))
        yield Verdict(
            chat=name,
            prompt_tokens=len(answer.prompt_ids),
            same_ids=answer.prompt_ids == reading.ids,
            same_positions=ours.shape == reading.positions.shape
            and np.allclose(ours, reading.positions, rtol=3e-7, atol=0),
            decibels=min((chats.psnr([a], [b]) for a, b in reading.pixels), default=None),
            gap=gaps[:, :2].max(),
            top_five_gap=gaps.max(),
        )


class _PlacedOracle(Oracle):
    """Without the talker, spread over the GPUs, and in host memory where they have no room."""

    def __init__(self, folder, dtype, gpus):
        from transformers import AutoProcessor, Qwen3OmniMoeForConditionalGeneration, logging

        logging.set_verbosity_error()  # it would list each of the talker's tensors as unexpected
        if find_spec("decord"):  # torchcodec, which SGLang brings, needs the system's FFmpeg
            os.environ.setdefault("FORCE_QWENVL_VIDEO_READER", "decord")
        self.processor = AutoProcessor.from_pretrained(folder)
        whole = Qwen3OmniMoeForConditionalGeneration.from_pretrained(
            folder, dtype=dtype, device_map="auto" if gpus else "cpu", enable_audio_output=False
        )
        self.model = _Placed(whole.thinker, "cuda:0" if gpus else "cpu")


class _Placed:
    """Takes and gives tensors on the host, as the oracle makes and reads them."""

    def __init__(self, thinker, device):
        self._thinker, self._device = thinker, device
        self.get_rope_index = thinker.get_rope_index

    def __call__(self, **inputs):
        for name, tensor in inputs.items():
            is_medium = name.startswith("pixel_values") or name == "input_features"
            inputs[name] = tensor.to(self._device, self._thinker.dtype if is_medium else None)
        output = self._thinker(**inputs)
        output.logits = output.logits.to("cpu", torch.float32)
        return output
