"""What SGLang's own server runs from a MOSS-VL checkpoint: a config class and a processor.

The makers' are not in any package. These follow their prompt format, and take pictures that are
already sized; a video is an .npz of frames and their times.
"""

import re

import numpy as np
import torch
from transformers import AutoTokenizer, BatchFeature, PreTrainedConfig, Qwen2VLImageProcessor


class Section(PreTrainedConfig):
    def __init__(self, **settings):
        super().__init__()
        for name, value in settings.items():
            setattr(self, name, value)


class MossVLConfig(PreTrainedConfig):
    model_type = "moss_vl"

    def __init__(self, text_config=None, vision_config=None, **settings):
        self.text_config = Section(**text_config or {})
        self.vision_config = Section(**vision_config or {})
        super().__init__(**settings)


class Processor:
    def __init__(self, folder):
        self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        self._patcher = Qwen2VLImageProcessor.from_pretrained(folder, do_resize=False)

    @classmethod
    def from_pretrained(cls, folder, **_):
        return cls(folder)

    @classmethod
    def register_for_auto_class(cls, *_):
        """transformers calls this on a checkpoint's class."""

    def __call__(self, text, images=(), videos=(), **_):
        images, videos, media = iter(images), iter(videos), []

        def expand(placeholder):
            if placeholder[1] == "image":
                media.append([next(images)])
                return "<|image_pad|>"
            with np.load(next(videos)) as video:
                media.append(list(video["frames"]))
                stamps = [f"<|time_start|>{t:.1f} seconds<|time_end|>" for t in video["times"]]
            return f"<|vision_start|>{'<|image_pad|>'.join(stamps)}<|image_pad|><|vision_end|>"

        expanded = re.sub(r"<\|(image|video)\|>", expand, text[0])
        output = BatchFeature(self.tokenizer([expanded], return_tensors="pt"))
        if media:
            cut = [self._patcher(frames, return_tensors="pt") for frames in media]
            grids = [[len(each.image_grid_thw), *each.image_grid_thw[0, 1:]] for each in cut]
            shown = output.input_ids == self.tokenizer.convert_tokens_to_ids("<|image_pad|>")
            hidden = shown.cumsum(1)[:, None, :, None] <= torch.arange(shown.sum())
            output["pixel_values"] = torch.cat([each.pixel_values for each in cut])
            output["grid_thw"] = torch.tensor(grids)
            output["cross_attention_mask"] = hidden
        return output
