from functools import partial

from testbed.references.chats import Chat, footage, photo
from testbed.references.moss_vl.oracle import Oracle
from testbed.references.subject import Subject

CHATS = {
    "images and videos mixed": lambda: Chat(
        ("First ", footage(2.5), photo("rocket", (90, 250)), " and ", photo("cat", (260, 70))),
        ("Seen.",),
        (photo("rocket", (90, 250)), footage(1.0, name="coffee"), "In which order?"),
        video_fps=1.5,
    ),
    "an image smaller than a cell": lambda: Chat((photo("coffee", (20, 30)),)),
}

# On a CPU, this back end is the stand-in in testbed/sglang_cpu.
ARGUMENTS = {"sglang": ("--attention-backend=flashinfer",)}

SUBJECTS = [Subject("moss_vl", Oracle, ("sglang",), CHATS, chunked=(), engine_args=ARGUMENTS)]


def reference(folder):
    """The makers' image processor is in no package; it is a subclass of this one."""
    from transformers import Qwen2VLImageProcessor

    return partial(Qwen2VLImageProcessor.from_pretrained(folder), return_tensors="pt")
