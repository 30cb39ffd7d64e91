"""SGLang's own engine on a tiny checkpoint. Questions and their answers are pickled in turn."""

import contextlib
import multiprocessing
import os
import pickle
import pkgutil
import sys
from functools import partial

from testbed.references.chats import TOP
from testbed.tiny.deepseek_vl2 import timm_sizes


def processed(engine, messages, images):
    """The ids, the tiles as they are normalised, and each image's grid."""
    from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
    from sglang.srt.parser.conversation import generate_chat_conv

    request = ChatCompletionRequest(model="tiny", messages=messages)
    text = generate_chat_conv(request, "deepseek-vl2").get_prompt()
    output = engine.tokenizer_manager.processor(conversations=text, images=images)
    tensors = (output.pixel_values, output.images_spatial_crop)
    return output.input_ids.tolist(), *(each.numpy() for each in tensors)


def scored(engine, ids, tiles, grids, answer):
    """For each token of the answer its log-probability, then those of the most likely."""
    import torch

    shown = {
        "format": "processor_output",
        "pixel_values": torch.from_numpy(tiles),
        "images_spatial_crop": torch.from_numpy(grids),
    }
    facts = engine.generate(
        input_ids=ids + answer,
        image_data=[shown] if len(tiles) else None,
        sampling_params={"max_new_tokens": 1, "temperature": 0},
        return_logprob=True,
        logprob_start_len=len(ids) - 1,
        top_logprobs_num=TOP,
    )["meta_info"]
    steps = zip(facts["input_token_logprobs"][1:], facts["input_top_logprobs"][1:], strict=True)
    return [[logprob for logprob, *_ in (own, *top)] for own, top in steps]


def import_no_other_model():
    """SGLang lists and imports hundreds of models and processors, which is most of its start."""
    listed = pkgutil.iter_modules

    def narrowed(path=None, prefix=""):
        every = prefix not in ("sglang.srt.models.", "sglang.srt.multimodal.processors.")
        return (each for each in listed(path, prefix) if every or "deepseek_vl" in each.name)

    pkgutil.iter_modules = narrowed


def start(folder):
    import latent_attention
    import timm
    from sglang.srt.entrypoints.engine import Engine

    latent_attention.register()
    # SGLang builds the tower at the published size, whatever the config says.
    timm.create_model = partial(timm.create_model, **timm_sizes())
    # Forked processes keep both changes, and need not import everything again.
    multiprocessing.set_start_method("fork")
    multiprocessing.set_start_method = lambda *_, **__: None
    return Engine(
        model_path=folder,
        device="cpu",
        dtype="float32",
        attention_backend="torch_native",
        max_total_tokens=8192,
        chunked_prefill_size=-1,
        mem_fraction_static=0.8,
        disable_radix_cache=True,
        sleep_on_idle=True,
    )


def main():
    with os.fdopen(os.dup(1), "wb") as replies, os.fdopen(os.dup(0), "rb") as questions:
        os.dup2(2, 1)
        import_no_other_model()
        engine = start(sys.argv[1])
        with contextlib.suppress(EOFError):
            while True:
                name, *arguments = pickle.load(questions)
                function = {"processed": processed, "scored": scored}[name]
                pickle.dump(function(engine, *arguments), replies)
                replies.flush()
        engine.shutdown()


if __name__ == "__main__":
    main()
