"""Pickles what our towers and plans give beside SGLang's, whose import patches transformers."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from sglang.srt.configs.deepseekvl2 import DeepseekVL2MlpProjectorConfig
from sglang.srt.hf_transformers import get_processor
from sglang.srt.models.deepseek_vl2 import DeepseekVL2ForCausalLM

from omnipipe.media.probes import ImageProbe
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.deepseek_vl2 import config, encoders
from omnipipe.models.interfaces import count_embeddings
from omnipipe.models.registry import planner_for
from testbed.planning import ask, at, attach
from testbed.references.chats import Chat, photo

SIZES = [(385, 384), (383, 768), (1151, 1153), (3001, 203), (77, 1900), (500, 333), (1, 1)]


def published_towers():
    """Each one's layers, and the settings that they do not show."""
    published = config.DeepseekVL2VisionConfig(
        patch_size=14, width=1152, layers=27, mlp_ratio=3.7362
    )
    with torch.device("meta"):
        ours = encoders.Parts(published, DeepseekVL2MlpProjectorConfig()).vision
        theirs = DeepseekVL2ForCausalLM._init_vision_module(None, None, None)
    theirs.attn_pool = None
    return [
        (
            repr(list(each.children())),
            each.pos_embed.shape,
            each.blocks[0].attn.num_heads,
            each.dynamic_img_size,
            each.patch_embed.dynamic_img_pad,
        )
        for each in (ours, theirs)
    ]


def rows(folder, where):
    """For a photograph on a grid of two by one."""
    chat = Chat((photo("cat"),))
    plan = chat.plan(planner_for(at(folder)))
    tiles, grid = torch.tensor(np.stack(chat.pixels(plan)[0])), plan.prompt.media[0].arrangement
    checkpoint = at(folder)
    ours = encoders.DeepseekVL2Encoders(ModuleLoader(checkpoint, "cpu", torch.float32))
    model = SimpleNamespace(**dict(ours.parts.named_children()), global_view_pos=where)
    vars(model).update(ours.parts.named_parameters(recurse=False))
    pixels = tiles.permute(0, 3, 1, 2) / 127.5 - 1
    item = SimpleNamespace(feature=pixels, images_spatial_crop=torch.tensor([[grid]]))
    theirs = DeepseekVL2ForCausalLM.get_image_feature(model, [item])
    return ours.arrange("image", ours.encode("image", [tiles])[0], grid).numpy(), theirs.numpy()


def borders(folder):
    """For white pictures of each size, which pixels of each tile are the picture's."""
    planner, processor = planner_for(at(folder)), get_processor(str(folder))
    for size in SIZES:
        white = Image.new("RGB", size, "white")
        theirs = processor(conversations="<image>", images=[white]).pixel_values[:, 0] > 0.5
        ours = []
        for view in ask(planner, attach(ImageProbe(*size))).decodings[0].target.views:
            left, top, right, bottom = view.fit.margins
            canvas = np.pad(np.ones(view.inner[::-1], bool), ((top, bottom), (left, right)))
            ours += [
                t for line in np.vsplit(canvas, view.rows) for t in np.hsplit(line, view.columns)
            ]
        yield size, np.array(ours * (2 if len(ours) == 1 else 1)), theirs.numpy()


def refusals(folder):
    ours = encoders.DeepseekVL2Encoders(ModuleLoader(at(folder), "meta", torch.float32))
    wrong = [("image", 3, (1, 1)), ("image", 2, (2, 1)), ("image", 3, (-1, -2)), ("image", 3, (2,))]
    for kind, tiles, arrangement in (*wrong, ("image", 17, (4, 4)), ("video", 1, (1, 1))):
        try:
            yield count_embeddings(ours, kind, (tiles, 384, 384, 3), arrangement)
        except ValueError as error:
            yield str(error)


if __name__ == "__main__":
    head, tail, output = map(Path, sys.argv[1:])
    found = {"towers": published_towers(), "head": rows(head, "head"), "tail": rows(tail, "tail")}
    found |= {"borders": list(borders(head)), "refusals": list(refusals(head))}
    output.write_bytes(pickle.dumps(found))
