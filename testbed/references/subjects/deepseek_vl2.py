from testbed.references.chats import Chat, footage, photo
from testbed.references.deepseek_vl2.oracle import Oracle
from testbed.references.subject import Subject

CHATS = {
    "a grid of two by three": lambda: Chat((photo("coffee", (760, 1001)), "What is this?")),
    "three images, so none is tiled": lambda: Chat(
        (photo("cat"), photo("motorcycle", (700, 190)), "Which?"),
        ("Neither.",),
        ("And this?", photo("rocket", (150, 501))),
    ),
    "a video and an image": lambda: Chat(
        ("Is ", photo("cat", (200, 130)), " in this? ", footage(2.0))
    ),
}

SUBJECTS = [
    Subject("deepseek_vl2", Oracle, engines=("sglang",), chats=CHATS),
    Subject("deepseek_vl2_plain", Oracle, engines=("sglang",)),
]


def reference(folder):
    from sglang.srt.hf_transformers import get_processor

    processor = get_processor(str(folder))
    return lambda image: processor(conversations="<image>\nWhat is this?", images=[image])
