from testbed.references.chats import Chat, photo
from testbed.references.oracle import Transformers
from testbed.references.subject import Subject


class Oracle(Transformers):
    video = "as images"


CHATS = {"a sliver": lambda: Chat((photo("coffee", (900, 12)), "What is this?"))}

SUBJECTS = [Subject("janus", Oracle, chats=CHATS)]
