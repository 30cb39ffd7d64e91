"""SGLang's template and processor on the original files, and its model on our pixels."""

import io
import pickle
from functools import partial
from itertools import chain

import numpy as np
from PIL import Image

from testbed.references.chats import File
from testbed.references.oracle import Reading, frames_of
from testbed.references.sglang_process import SGLangOracle

PICTURE = {"type": "image_url", "image_url": {"url": "unread"}}


class Oracle(SGLangOracle):
    def __init__(self, folder):
        super().__init__()
        self._start(f"{__package__}.server", folder)

    def read(self, chat, plan):
        pictures, ours = [], []
        for file, (decoding,), tiles in zip(
            chat.files, chat.decodings(plan), chat.pixels(plan), strict=True
        ):
            pictures.append(pictures_of(file, decoding.target))
            # Where a picture's two views are the same, omnipipe sends one.
            ours.extend(np.repeat(tiles, 2 if len(tiles) == len(pictures[-1]) else 1, 0))
        counts = map(len, pictures)
        messages = [message(role, parts, counts) for role, parts in chat.turns]
        ids, theirs, grids = self._ask("processed", messages, [*chain(*pictures)])
        ours = np.array(ours, np.float32).reshape(-1, 384, 384, 3)
        theirs = (theirs.transpose(0, 2, 3, 1) + 1) * 127.5 if pictures else []
        shown = np.ascontiguousarray(ours.transpose(0, 3, 1, 2)) / 127.5 - 1
        scored = partial(self._ask, "scored", ids, shown, grids)
        return Reading(
            ids, lambda answer: np.array(scored(answer)), [*zip(ours, theirs, strict=True)]
        )

    def _ask(self, *question):
        pickle.dump(question, self._server.stdin)
        self._server.stdin.flush()
        return pickle.load(self._server.stdout)


def pictures_of(file, target):
    """SGLang takes no video for this model, so it is given the frames that our plan chose."""
    if file.kind == "image":
        return [Image.open(io.BytesIO(file.content)).convert("RGB")]
    frames, fps = frames_of(file)
    return [Image.fromarray(frames[int(time * fps + 1e-3)]) for time in target.times]


def message(role, parts, counts):
    """SGLang puts a turn's pictures first, but for those whose place is typed in the text."""
    kinds = [isinstance(part, File) for part in parts]
    woven = kinds not in (sorted(kinds), sorted(kinds, reverse=True))
    content = []
    for part in parts:
        count = next(counts) if isinstance(part, File) else 0
        text = "<image>\n" * count * woven if count else part
        content += [*[PICTURE] * count, {"type": "text", "text": text}]
    return {"role": role, "content": content}
