"""SGLang's own engine on a checkpoint. Each line of input is a question, answered by a line."""

import json
import multiprocessing
import os
import sys
from types import SimpleNamespace

from testbed.references.chats import TOP


def processed(engine, text, images, videos):
    processor = engine.tokenizer_manager.mm_processor
    request = SimpleNamespace(video_data=videos)
    output = engine.loop.run_until_complete(processor.process_mm_data_async(images, text, request))
    fields = ("mrope_positions", "vision_position_ids", "visible_frame_counts")
    tensors = [getattr(output, name) for name in fields]
    return [output.input_ids, *(None if each is None else each.tolist() for each in tensors)]


def answered(engine, text, images, videos, tokens):
    sampling = {"temperature": 0, "max_new_tokens": tokens, "ignore_eos": True}
    reply = engine.generate(
        text,
        sampling,
        image_data=images or None,
        video_data=videos or None,
        return_logprob=True,
        top_logprobs_num=TOP,
    )
    return reply["meta_info"]["output_top_logprobs"]


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # Its other processes would be spawned, and import everything again.
    multiprocessing.set_start_method("fork")
    multiprocessing.set_start_method = lambda *_, **__: None
    from sglang.srt.entrypoints.engine import Engine

    engine = Engine(
        model_path=sys.argv[1],
        trust_remote_code=True,
        device="cpu",
        dtype="float32",
        attention_backend="flashinfer",
        max_total_tokens=16384,
        context_length=16384,
        disable_radix_cache=True,
        sleep_on_idle=True,
    )
    try:
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(globals()[name](engine, *arguments)), file=replies)
    finally:
        engine.shutdown()


if __name__ == "__main__":
    main()
