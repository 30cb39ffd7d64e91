"""Prompts made by transformers' processor, and answers judged by its `forward`.

Nothing of ours makes the token ids, spans or positions here.
"""

import asyncio
import hashlib
import itertools
from dataclasses import dataclass, field

import numpy as np
import torch
from transformers import AutoProcessor, Qwen3OmniMoeThinkerForConditionalGeneration

from omnipipe.protocol.exchange import End
from omnipipe.protocol.prompt import Medium, Prompt, Span
from testbed import tiny
from tests.thinker.client import Request

TOLERANCE = 1e-3

_MARKUP = {
    "image": "<|vision_start|><|image_pad|><|vision_end|>",
    "video": "<|vision_start|><|video_pad|><|vision_end|>",
    "audio": "<|audio_start|><|audio_pad|><|audio_end|>",
}


class DisagreementError(AssertionError):
    pass


@dataclass(frozen=True)
class Part:
    kind: str
    array: np.ndarray
    sound: "Part | None" = None


def image(seed, height=128, width=192):
    return Part("image", _pixels(seed, 1, height, width))


def video(seed, frames=6, side=96, sound=None):
    return Part("video", _pixels(seed, frames, side, side), sound)


def audio(seed, seconds=2.0):
    random, time = np.random.default_rng(seed), np.arange(int(16000 * seconds)) / 16000
    pitch = np.repeat(random.uniform(100, 6000, len(time) // 800 + 1), 800)[: len(time)]
    return Part("audio", np.sin(2 * np.pi * pitch * time).astype(np.float32))


def _pixels(seed, frames, height, width):
    blocks = np.random.default_rng(seed).integers(256, size=(frames, height // 8, width // 8, 3))
    return blocks.astype(np.uint8).repeat(8, 1).repeat(8, 2)


@dataclass(frozen=True)
class Case(Request):
    inputs: dict = field(default_factory=dict)


class Oracle:
    def __init__(self, folder=None):
        folder = folder or tiny.checkpoint("qwen3_omni")
        self._processor = AutoProcessor.from_pretrained(folder)
        self._model = Qwen3OmniMoeThinkerForConditionalGeneration.from_pretrained(
            folder, dtype=torch.float32
        )
        self._openings = itertools.count()

    def opening(self):
        """Text that no other prompt begins with, so that tests share next to no KV."""
        return f"{next(self._openings):03}"[::-1] + " "

    def case(self, *parts, fps=2.0):
        media = [part for part in parts if isinstance(part, Part)]
        with_sound = any(part.sound for part in media)
        media = [each for part in media for each in (part, part.sound) if each]
        of_kind = {kind: [m.array for m in media if m.kind == kind] or None for kind in _MARKUP}
        inputs = self._processor(
            text="".join(part if isinstance(part, str) else _MARKUP[part.kind] for part in parts),
            images=of_kind["image"] and [frames[0] for frames in of_kind["image"]],
            videos=of_kind["video"],
            audio=of_kind["audio"],
            images_kwargs={"do_resize": False},
            videos_kwargs={
                "do_resize": False,
                "do_sample_frames": False,
                "fps": fps,
                "use_audio_in_video": with_sound,
            },
            return_tensors="pt",
        )
        inputs = {**inputs, "use_audio_in_video": with_sound}
        described, data = self._describe(media, inputs, fps)
        positions = self._positions(inputs).numpy().astype("<f4").tobytes() if media else None
        return Case(Prompt(inputs["input_ids"][0].tolist(), described, positions), data, inputs)

    def cut(self, case, length):
        """The case's first tokens, which must include all its media."""
        prompt, positions = case.prompt, self._positions(case.inputs)[:, :length]
        inputs = case.inputs | {"input_ids": case.inputs["input_ids"][:, :length]}
        cut = Prompt(prompt.token_ids[:length], prompt.media, positions.numpy().tobytes())
        return Case(cut, case.data, inputs | {"position_ids": positions})

    def continued(self, case, ids):
        """The case with the beginning of an answer as part of its prompt."""
        inputs = self._extended(case.inputs, ids)
        positions = inputs["position_ids"].numpy().tobytes()
        prompt = Prompt(case.prompt.token_ids + ids, case.prompt.media, positions)
        return Case(prompt, case.data, inputs)

    def logprobs(self, case, ids):
        return self.logits(case, ids).log_softmax(-1)

    @torch.no_grad()
    def logits(self, case, ids):
        """(len(ids), vocabulary): the distribution from which each of `ids` was chosen."""
        inputs = self._extended(case.inputs, ids[:-1])
        inputs["position_ids"] = inputs["position_ids"][:, None]
        return self._model(**inputs).logits[0, -len(ids) :]

    @torch.no_grad()
    def prompt_logprobs(self, case):
        """(tokens, vocabulary): the distribution of the token after each of the prompt's."""
        inputs = self._extended(case.inputs, [])
        inputs["position_ids"] = inputs["position_ids"][:, None]
        return self._model(**inputs).logits[0].log_softmax(-1)

    def check(self, case, answer, tolerance=TOLERANCE):
        assert isinstance(answer.last, End), answer.last
        assert len(answer.ids) == len(answer.logprobs) == len(answer.top) > 0
        expected = self.logprobs(case, answer.ids)
        error = max(
            abs(logprob - float(step[token]))
            for step, chosen, top in zip(
                expected, zip(answer.ids, answer.logprobs, strict=True), answer.top, strict=True
            )
            for token, logprob in (chosen, *top)
        )
        if not error <= tolerance:
            raise DisagreementError(f"log-probabilities are off by {error}")
        return error

    def _extended(self, inputs, ids):
        positions = self._positions(inputs)
        following = positions.max() + 1 + torch.arange(len(ids))
        input_ids = torch.cat([inputs["input_ids"], torch.tensor([ids], dtype=torch.long)], 1)
        return inputs | {
            "input_ids": input_ids,
            "attention_mask": torch.ones_like(input_ids),
            "position_ids": torch.cat([positions, following.expand(3, -1)], 1),
        }

    def _positions(self, inputs):
        if "position_ids" in inputs:
            return inputs["position_ids"]
        if not {"image_grid_thw", "video_grid_thw", "input_features"} & inputs.keys():
            return torch.arange(inputs["input_ids"].shape[1]).float().expand(3, -1)
        heard = inputs.get("feature_attention_mask")
        positions, _ = self._model.get_rope_index(
            inputs["input_ids"],
            inputs.get("image_grid_thw"),
            inputs.get("video_grid_thw"),
            inputs["attention_mask"],
            inputs["use_audio_in_video"],
            None if heard is None else heard.sum(1),
            inputs.get("video_second_per_grid"),
        )
        return positions[:, 0].float()

    def _describe(self, media, inputs, fps):
        ids = inputs["input_ids"][0].numpy()
        slots = {
            kind: iter(np.flatnonzero(ids == getattr(self._model.config, f"{kind}_token_id")))
            for kind in _MARKUP
        }
        clips = itertools.count()
        described, data = [], {}
        for part in media:
            if part.kind == "audio":
                clip = next(clips)
                frames = int(inputs["feature_attention_mask"][clip].sum())
                array = inputs["input_features"][clip, :, :frames].T.numpy()
                rows = frames // 100 * 13 + -(-(frames % 100) // 8)
            else:
                array = part.array
                rows = max(len(array) // 2, 1) * array.shape[1] * array.shape[2] // 32**2
            timing = str(fps).encode() if part.kind == "video" else b""
            key = hashlib.sha256(array.tobytes() + timing).digest()
            spans = _spans(np.array(list(itertools.islice(slots[part.kind], rows))))
            described.append(Medium(key, part.kind, array.shape, spans))
            data[key] = array.tobytes()
        assert not any(list(left) for left in slots.values())
        return tuple(described), data


async def agree(thinker, oracle, case, max_tokens=4):
    (answer,) = await agree_together(thinker, oracle, [case], max_tokens)
    return answer


async def agree_together(thinker, oracle, cases, max_tokens=4):
    asked = [thinker.wire.ask(case, max_tokens, top_logprobs=20) for case in cases]
    answers = await asyncio.gather(*asked)
    for case, answer in zip(cases, answers, strict=True):
        oracle.check(case, answer)
    return answers


def _spans(slots):
    firsts = np.flatnonzero(np.diff(slots, prepend=-2) != 1).tolist()
    return tuple(
        Span(int(slots[first]), end - first, first)
        for first, end in itertools.pairwise([*firsts, len(slots)])
    )
