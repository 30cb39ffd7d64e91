"""Sizes and frames by the makers' rules; everything after that by SGLang's own code."""

import base64
import io
import json
import math
import shutil
from functools import partial
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from testbed.references.oracle import Reading, frames_of
from testbed.references.sglang_process import SGLangOracle
from testbed.tiny import moss_vl
from testbed.tiny.parts import files


class Oracle(SGLangOracle):
    def __init__(self, folder):
        super().__init__()
        copy = shutil.copytree(folder, Path(self._scratch.name, "model"))
        shutil.copy(
            Path(__file__).with_name("checkpoint_code.py"), copy / "configuration_moss_vl.py"
        )
        code = {"auto_map": {"AutoProcessor": "configuration_moss_vl.Processor"}}
        files.write_json(copy / "preprocessor_config.json", moss_vl.PICTURES | code)
        self._start(f"{__package__}.server", copy, text=True)

    def read(self, chat, plan):
        images, videos, pairs = [], [], []
        for file, ours in zip(chat.files, chat.pixels(plan), strict=True):
            content = io.BytesIO()
            if file.kind == "image":
                frames = [Image.open(io.BytesIO(file.content)).convert("RGB")]
                Image.fromarray(ours[0]).save(content, "PNG", compress_level=0)
            else:
                frames, times = sampled(file, chat.options.get("video_fps", 1))
                np.savez(content, frames=ours, times=times)
            url = f"data:{file.kind}/x;base64,{base64.b64encode(content.getvalue()).decode()}"
            (images if file.kind == "image" else videos).append(url)
            pairs += zip(ours, map(resized, frames), strict=True)
        messages = chat.messages(lambda file: {"type": file.kind})
        text = jinja2.Template(moss_vl.TEMPLATE).render(
            messages=messages, add_generation_prompt=True
        )
        question = (text, images, videos)
        ids, positions, beside, visible = self._ask("processed", *question)
        return Reading(ids, partial(self._logprobs, question), pairs, positions, beside, visible)

    def _logprobs(self, question, token_ids):
        steps = self._ask("answered", *question, len(token_ids))
        assert [step[0][1] for step in steps] == token_ids
        return np.array([[logprob for logprob, *_ in (step[0], *step)] for step in steps])

    def _ask(self, *question):
        print(json.dumps(question), file=self._server.stdin, flush=True)
        reply = self._server.stdout.readline()
        assert reply, "SGLang's own engine exited"
        return json.loads(reply)


def sampled(file, rate):
    frames, fps = frames_of(file)
    indices = np.linspace(0, len(frames) - 1, math.ceil(len(frames) / fps * rate)).astype(int)
    return [Image.fromarray(frames[index]) for index in indices], indices / fps


def resized(picture):
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

    height, width = smart_resize(*picture.size[::-1], 32, *moss_vl.PICTURES["size"].values())
    return np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
