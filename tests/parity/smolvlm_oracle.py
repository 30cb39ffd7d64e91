"""What transformers' processor and `generate` make of a chat."""

import io
from functools import cached_property

import av
import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.video_utils import VideoMetadata

from tests.parity import chats


class Oracle:
    def __init__(self, folder):
        self._folder = folder
        self._processor = AutoProcessor.from_pretrained(folder)

    @cached_property
    def _model(self):
        return AutoModelForImageTextToText.from_pretrained(self._folder, dtype=torch.float32)

    def process(self, chat):
        """The prompt's ids, and its tiles or frames as (count, height, width, 3) of 0 to 255."""
        messages = chat.messages(lambda file: {"type": file.kind})
        text = self._processor.apply_chat_template(messages, add_generation_prompt=True)
        media = _video(chat) if chat.files[0].kind == "video" else _images(chat)
        inputs = self._processor(text=text, return_tensors="pt", **media)
        pixels = (inputs["pixel_values"][0].permute(0, 2, 3, 1) + 1) * 127.5
        return inputs["input_ids"][0].tolist(), pixels.numpy()

    def generate(self, prompt_ids, pixels, tokens):
        """Greedy tokens and their log-probabilities, given these uint8 pixels."""
        ids = torch.tensor([prompt_ids])
        output = self._model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            pixel_values=torch.tensor(pixels).permute(0, 3, 1, 2)[None] / 127.5 - 1,
            max_new_tokens=tokens,
            do_sample=False,
            use_cache=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        token_ids = output.sequences[0, len(prompt_ids) :].tolist()
        return token_ids, chats.table(torch.cat(output.logits), token_ids)


def our_pixels(chat, plan):
    pairs = zip(chat.files, plan.decodings, strict=True)
    return np.concatenate([chats.decoded(file, decoding.target) for file, decoding in pairs])


def _images(chat):
    given = {"images": [[Image.open(io.BytesIO(file.content)) for file in chat.files]]}
    if "image_max_pixels" in chat.options:
        # The chats that give it allow two tiles, side by side.
        return given | {"size": {"longest_edge": 1024}}
    return given | {"do_image_splitting": chat.files[0].detail == "high"}


def _video(chat):
    (file,) = chat.files
    with av.open(io.BytesIO(file.content)) as container:
        fps = float(container.streams.video[0].average_rate)
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    metadata = VideoMetadata(total_num_frames=len(frames), fps=fps, duration=len(frames) / fps)
    return {
        "videos": [[frames]],
        "video_metadata": [metadata],
        "do_sample_frames": True,
        "num_frames": chat.options.get("video_max_frames", 8),
    }
