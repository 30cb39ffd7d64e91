"""What an oracle says of a chat, and the oracle for any model that transformers has."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import av
import numpy as np
from PIL import Image

from testbed.references import chats


@dataclass(frozen=True)
class Reading:
    ids: list[int]
    logprobs: Callable[[list[int]], np.ndarray]
    """The `chats.table` for an answer of these tokens, had the model been shown our pixels."""
    pixels: list[tuple[np.ndarray, np.ndarray]]
    """Each tile or frame as we make it and as the reference does: (height, width, 3), 0 to 255."""
    positions: np.ndarray | None = None
    """Of (3, tokens); None for 0, 1, 2, …"""
    beside: np.ndarray | None = None
    """For cross-attention, the positions of the rows beside the text, of (3, rows)."""
    visible: list[int] | None = None
    """With those, how many frames each token may attend to."""


class Transformers:
    """The checkpoint's processor on the original files, and one `forward` on our pixels."""

    video = "chosen"
    """What the processor gets: the frames `chosen` by our plan, as a video or `as images`; or the
    `whole` video, to choose from."""

    def __init__(self, folder):
        from transformers import AutoProcessor

        self.folder = folder
        self.processor = AutoProcessor.from_pretrained(folder)

    @cached_property
    def model(self):
        from transformers import AutoModelForImageTextToText

        return AutoModelForImageTextToText.from_pretrained(self.folder, dtype="float32")

    def read(self, chat, plan):
        inputs, pairs = self.process(chat, plan), []
        shown = {"pixel_values": [], "pixel_values_videos": []}
        for file, tiles in zip(chat.files, chat.pixels(plan), strict=True):
            apart = file.kind == "video" and "pixel_values_videos" in inputs
            shown["pixel_values_videos" if apart else "pixel_values"].append(tiles)
        for name, files in shown.items():
            if files:
                ours = [tile for tiles in files for tile in tiles]
                pairs += zip(ours, self.exchange(inputs, name, files), strict=True)
        ids = inputs["input_ids"][0].tolist()
        return Reading(ids, partial(self.logprobs, inputs), pairs, self.positions(inputs))

    def close(self):
        """For an oracle that has a process to end."""

    def arguments(self, chat):
        """What the processor must be told to do as omnipipe does with this chat's options."""
        return {}

    def positions(self, inputs):
        return None

    def frame_parts(self, times):
        """The content of a message that stands for a video `as images`."""
        return [{"type": "image"} for _ in times]

    def process(self, chat, plan):
        images, videos, metadata, parts = [], [], [], []
        for file, decodings in zip(chat.files, chat.decodings(plan), strict=True):
            parts.append([{"type": file.kind}])
            if file.kind == "image":
                images.append(Image.open(io.BytesIO(file.content)))
                continue
            frames, fps = frames_of(file)
            about = {"total_num_frames": len(frames), "fps": fps, "duration": len(frames) / fps}
            if self.video != "whole":
                times = [time for decoding in decodings for time in decoding.target.times]
                about["frames_indices"] = [int(time * fps + 1e-3) for time in times]
                frames = frames[about["frames_indices"]]
            if self.video == "as images":
                images += map(Image.fromarray, frames)
                parts[-1] = self.frame_parts(times)
            else:
                videos.append(frames)
                metadata.append(about)
        given = {"images": [images]} if images else {}
        if videos:
            given |= {"videos": [videos], "video_metadata": metadata}
            given["do_sample_frames"] = self.video == "whole"
        text = self.text(chat, iter(parts))
        # As in `apply_chat_template`, which would have to read the files itself.
        if text.startswith(self.processor.tokenizer.bos_token or ()):
            given["add_special_tokens"] = False
        given |= self.arguments(chat)
        return dict(self.processor(text=[text], return_tensors="pt", **given))

    def text(self, chat, parts):
        messages = chat.messages(lambda _: next(parts))
        for message in messages:
            nested = (each if isinstance(each, list) else [each] for each in message["content"])
            message["content"] = [part for each in nested for part in each]
        return self.processor.apply_chat_template(messages, add_generation_prompt=True)

    def exchange(self, inputs, name, files):
        """Put each file's tiles into `inputs[name]`, and return the reference's that were there."""
        import torch

        part = "image_processor" if name == "pixel_values" else "video_processor"
        settings = getattr(self.processor, part)
        mean, std = (255 * torch.tensor(each) for each in (settings.image_mean, settings.image_std))
        inputs[name] = inputs[name].contiguous()
        tiles = inputs[name].flatten(0, -4).movedim(1, -1)
        real = tiles.flatten(1).any(1)  # the rest pad a batch
        theirs = tiles[real] * std + mean
        ours = torch.tensor(np.concatenate(files))
        assert ours.shape == theirs.shape
        tiles[real] = (ours - mean) / std
        return list(theirs.numpy())

    def logprobs(self, inputs, token_ids):
        import torch

        more = torch.tensor([token_ids[:-1]], dtype=torch.long)
        added = {"input_ids": more, "attention_mask": torch.ones_like(more)}
        added |= dict.fromkeys(("token_type_ids", "mm_token_type_ids"), torch.zeros_like(more))
        longer = {
            name: torch.cat([inputs[name], added[name]], 1) for name in added if name in inputs
        }
        with torch.no_grad():
            logits = self.model(**inputs | longer).logits
        return chats.table(logits[0, -len(token_ids) :], token_ids)


def frames_of(file):
    """Every frame of a video, and their rate."""
    with av.open(io.BytesIO(file.content)) as container:
        fps = float(container.streams.video[0].average_rate)
        return np.stack([f.to_ndarray(format="rgb24") for f in container.decode(video=0)]), fps
