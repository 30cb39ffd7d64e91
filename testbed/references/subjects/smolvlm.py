from testbed.references.chats import Chat, footage, photo
from testbed.references.oracle import Transformers
from testbed.references.subject import Subject


class Oracle(Transformers):
    video = "whole"

    def arguments(self, chat):
        if any(file.kind == "video" for file in chat.files):
            return {"num_frames": 8}
        if "image_max_pixels" in chat.options:
            # The chats that give it allow two tiles, side by side.
            return {"size": {"longest_edge": 1024}}
        return {"do_image_splitting": any(file.detail == "high" for file in chat.files)}


CHATS = {
    "tiled images across turns": lambda: Chat(
        (photo("astronaut", detail="high"), "\n"),
        ("Yes.",),
        ("1 ", photo("coffee", (333, 901), "high")),
    ),
    "a longer video": lambda: Chat(("Watch.  ", footage(13.0), "\n\nWhat happens?")),
}

SUBJECTS = [Subject("smolvlm", Oracle, chats=CHATS)]
