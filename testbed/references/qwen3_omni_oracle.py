"""What transformers and Qwen's utilities make of a chat, given our decoded pixels and samples.

The processor takes one rate and one choice of sound for all videos, so it runs file by file.
"""

import io
import tempfile
from dataclasses import dataclass
from functools import partial

import numpy as np
import soundfile
import torch
from PIL import Image

from testbed.references import chats
from testbed.references.oracle import Reading

MARKUP = {
    "image": "<|vision_start|><|image_pad|><|vision_end|>",
    "video": "<|vision_start|><|video_pad|><|vision_end|>",
    "audio": "<|audio_start|><|audio_pad|><|audio_end|>",
}


@dataclass
class Shown:
    """One file. `pixels` are the reference's own, and `inputs` hold ours."""

    kind: str
    inputs: dict
    pixels: np.ndarray | None = None

    @property
    def ids(self):
        return self.inputs["input_ids"][0].tolist()

    @property
    def with_sound(self):
        return self.kind == "video" and "input_features" in self.inputs


class Oracle:
    def __init__(self, folder):
        from transformers import AutoProcessor, Qwen3OmniMoeForConditionalGeneration

        self.processor = AutoProcessor.from_pretrained(folder)
        self.model = Qwen3OmniMoeForConditionalGeneration.from_pretrained(folder).thinker

    def read(self, chat, plan):
        shown = self.show(chat, plan)
        ids, pairs = self.prompt_ids(chat, shown), []
        for file, targets, each in zip(chat.files, chat.targets(plan), shown, strict=True):
            if each.kind != "audio":
                frames, height, width, _ = targets[each.kind].shape
                grid = [-(-frames // 2), height // 16, width // 16]
                assert each.inputs[f"{each.kind}_grid_thw"].tolist() == [grid]
                if file.natural:
                    pairs += zip(chats.decoded(file, targets[each.kind]), each.pixels, strict=True)
            if "audio" in targets:
                assert each.inputs["feature_attention_mask"].sum() == targets["audio"].shape[0]
        logprobs = partial(self.logprobs, ids, shown=shown)
        return Reading(ids, logprobs, pairs, self.positions(ids, shown).numpy())

    def close(self):
        pass

    def show(self, chat, plan):
        pairs = zip(chat.files, chat.targets(plan), strict=True)
        return [getattr(self, f"_{file.kind}")(file, to, chat.options) for file, to in pairs]

    def prompt_ids(self, chat, shown):
        messages = chat.messages(lambda file: {"type": file.kind})
        rest = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        text = ""
        for each in shown:
            before, rest = rest.split(MARKUP[each.kind], 1)
            text += before + self.processor.decode(each.ids)
        return self.processor.tokenizer.encode(text + rest)

    def positions(self, ids, shown):
        """Of (3, tokens)."""
        sounds = {each.with_sound for each in shown if each.kind == "video"}
        if len(sounds) < 2:
            return self._rope_index(ids, shown)
        parts, start = [], 0
        for each in shown:
            size = len(each.ids)
            end = (
                next(at for at in range(start, len(ids)) if ids[at : at + size] == each.ids) + size
            )
            end = len(ids) if each is shown[-1] else end
            offset = parts[-1][0, -1] + 1 if parts else 0
            parts.append(self._rope_index(ids[start:end], [each]) + offset)
            start = end
        return torch.cat(parts, dim=1)

    @torch.no_grad()
    def logprobs(self, prompt_ids, token_ids, shown, distort=lambda positions: positions):
        ids = prompt_ids + token_ids[:-1]
        logits = self.model(
            input_ids=torch.tensor([ids]),
            position_ids=distort(self.positions(ids, shown))[:, None],
            **_joined(shown),
        ).logits
        return chats.table(logits[0, len(prompt_ids) - 1 :], token_ids)

    def _rope_index(self, ids, shown):
        inputs, batch = _joined(shown), torch.tensor([ids])
        mask = inputs.get("feature_attention_mask")
        positions, _ = self.model.get_rope_index(
            batch,
            inputs.get("image_grid_thw"),
            inputs.get("video_grid_thw"),
            torch.ones_like(batch),
            any(each.with_sound for each in shown),
            None if mask is None else mask.sum(1),
            inputs.get("video_second_per_grid"),
        )
        return positions[:, 0]

    def _image(self, file, targets, options):
        original = Image.open(io.BytesIO(file.content))
        inputs = self._process("image", images=[original])
        _, down, across = inputs["image_grid_thw"][0].tolist()
        pixels = np.array(original.resize((16 * across, 16 * down), Image.Resampling.BICUBIC))[None]
        ours = chats.decoded(file, targets["image"])[0]
        same = self._process("image", images=[ours], do_resize=False)
        return Shown("image", inputs | {"pixel_values": same["pixel_values"]}, pixels)

    def _video(self, file, targets, options):
        from qwen_omni_utils.v2_5.vision_process import fetch_video

        with tempfile.NamedTemporaryFile(suffix=".mp4") as copy:
            copy.write(file.content)
            copy.flush()
            wanted = {"video": copy.name, "fps": options.get("video_fps", 2.0)}
            frames, fps = fetch_video(wanted, image_patch_size=16, return_video_sample_fps=True)
        sound = {}
        if "audio" in targets:
            sound = {"audio": [chats.sound(file, targets["audio"])], "use_audio_in_video": True}
        given = {"fps": fps, "do_resize": False, "do_sample_frames": False, **sound}
        inputs = self._process("video", videos=[frames], **given)
        same = self._process("video", videos=[chats.decoded(file, targets["video"])], **given)
        inputs["pixel_values_videos"] = same["pixel_values_videos"]
        return Shown("video", inputs, frames.permute(0, 2, 3, 1).numpy())

    def _audio(self, file, targets, options):
        samples, _ = soundfile.read(io.BytesIO(file.content), dtype="float32")
        return Shown("audio", self._process("audio", audio=[samples]))

    def _process(self, kind, **given):
        return dict(self.processor(text=MARKUP[kind], return_tensors="pt", **given))


def _joined(shown):
    """The files' inputs as one batch, with log-mel frames padded to the longest."""
    inputs = {}
    for name in {name for each in shown for name in each.inputs} - {"input_ids", "attention_mask"}:
        tensors = [each.inputs[name] for each in shown if name in each.inputs]
        if "feature" in name:
            longest = max(tensor.shape[-1] for tensor in tensors)
            tensors = [torch.nn.functional.pad(t, (0, longest - t.shape[-1])) for t in tensors]
        inputs[name] = torch.cat(tensors)
    return inputs
