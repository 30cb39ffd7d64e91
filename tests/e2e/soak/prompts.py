"""What the soak asks: media whose answers are known, in files that no cache has seen."""

import base64
import json
import random
import struct
from dataclasses import dataclass, replace

from testbed import samples
from testbed.samples.pictures import PHOTOS
from tests.e2e.pipelines import MODEL

TOKENS = 12
ADAPTERS = ("first", "second")


@dataclass(frozen=True)
class SoakPrompt:
    name: str
    media: tuple[tuple[str, bytes], ...] = ()
    is_bad: bool = False
    model: str = MODEL

    def __str__(self):
        return f"{self.name} ({self.model})"

    def body(self, mark=b""):
        """A `mark` gives each file another hash, and the same pixels and sound."""
        parts = [part(kind, marked(file, mark) if mark else file) for kind, file in self.media]
        # Prompts with media differ in nothing else, so a mix-up of media changes the answer.
        parts.append({"type": "text", "text": "What is this?" if self.media else self.name})
        request = {"model": self.model, "messages": [{"role": "user", "content": parts}]}
        request |= {"max_tokens": TOKENS, "temperature": 0, "stream": True}
        return json.dumps(request | {"logprobs": True, "top_logprobs": 2}).encode()


def good():
    photos = {name: ("image", samples.photo(name, (384, 288))) for name in PHOTOS}
    clips = {name: ("video", samples.footage(2.0, 10, (192, 128), name)) for name in PHOTOS}
    sounds = [("audio", samples.noise(2.0 + seed, seed)) for seed in range(4)]
    talkies = [("video", samples.clock_video(2.0, sound=True, hertz=f)) for f in (300, 900, 2700)]
    kinds = {
        "text": [SoakPrompt(f"Tell me about the {name}.") for name in PHOTOS],
        "photos": [SoakPrompt(f"photo of the {name}", (photo,)) for name, photo in photos.items()],
        "clips": [SoakPrompt(f"clip of the {name}", (clip,)) for name, clip in clips.items()],
        "sounds": [SoakPrompt(f"sound {n}", (sound,)) for n, sound in enumerate(sounds)],
        "talkies": [SoakPrompt(f"clip with sound {n}", (clip,)) for n, clip in enumerate(talkies)],
        "several": [
            SoakPrompt("one of each", (photos["cat"], clips["rocket"], sounds[0])),
            SoakPrompt("two photos", (photos["coffee"], photos["cat"])),
        ],
    }
    # Adapters get the base's prompts, so a mix-up of weights or of KV changes the answer.
    shared = [some[0] for some in kinds.values()]
    return kinds | {name: [replace(each, model=name) for each in shared] for name in ADAPTERS}


def bad():
    noise = random.Random(0).randbytes(50_000)
    photo, clip = samples.photo("cat", (384, 288)), samples.footage(2.0, 10, (192, 128), "cat")
    files = {
        "noise as a picture": ("image", noise),
        "noise as a video": ("video", noise),
        "noise as a sound": ("audio", b"RIFF" + noise),
        "half a photo": ("image", photo[: len(photo) // 2]),
        "half a clip": ("video", clip[: len(clip) // 2]),
        "a silent clip as a sound": ("audio", clip),
    }
    return [SoakPrompt(name, (file,), is_bad=True) for name, file in files.items()]


def part(kind, file):
    url = f"data:{kind}/*;base64,{base64.b64encode(file).decode()}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def marked(file, mark):
    if file.startswith(b"\xff\xd8"):  # a JPEG comment
        return file[:2] + b"\xff\xfe" + struct.pack(">H", len(mark) + 2) + mark + file[2:]
    if file.startswith(b"RIFF"):
        rest = file[8:] + b"JUNK" + struct.pack("<I", len(mark)) + mark
        return b"RIFF" + struct.pack("<I", len(rest)) + rest
    return file + struct.pack(">I", len(mark) + 8) + b"free" + mark
