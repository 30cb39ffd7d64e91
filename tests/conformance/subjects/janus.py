from tests.conformance.chats import Chat, photo
from tests.conformance.oracle import Transformers
from tests.conformance.subject import Subject


class Oracle(Transformers):
    video = "as images"


CHATS = {"a sliver": lambda: Chat((photo("coffee", (900, 12)), "What is this?"))}

SUBJECTS = [Subject("janus", Oracle, chats=CHATS)]
