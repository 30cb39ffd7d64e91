from testbed.references.chats import Chat, footage, photo
from testbed.references.oracle import Transformers
from testbed.references.subject import Subject


class Oracle(Transformers):
    video = "as images"

    def arguments(self, chat):
        return {"do_pan_and_scan": any(file.detail == "high" for file in chat.files)}

    def frame_parts(self, times):
        captions = [{"type": "text", "text": f"Frame at {time:.1f} s:"} for time in times]
        return [part for caption in captions for part in (caption, {"type": "image"})]


CHATS = {
    "crops across and down": lambda: Chat(
        (photo("motorcycle", (1000, 330), "high"), "And?", photo("rocket", (301, 521), "high"))
    ),
    "a video and an image": lambda: Chat((footage(1.0), photo("cat"), "Alike?")),
}

SUBJECTS = [Subject("gemma3", Oracle, chats=CHATS, chunked=("transformers",), prefix_cache=False)]
