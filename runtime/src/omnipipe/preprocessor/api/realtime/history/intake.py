"""Making items of what a caller sends. Each medium is hashed, probed and measured once, here."""

import asyncio
from functools import partial

from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.common.validation import unsupported
from omnipipe.preprocessor.api.realtime import audio
from omnipipe.preprocessor.api.realtime.client_events import NewItem, NewPart
from omnipipe.preprocessor.api.realtime.history.files import CallFiles
from omnipipe.preprocessor.api.realtime.history.items import (
    CALL_MARKUP_TOKENS,
    MARKUP_TOKENS,
    Item,
    Part,
    file_of,
)
from omnipipe.preprocessor.api.realtime.server_events import new_id
from omnipipe.preprocessor.fetch.files import WholeFile
from omnipipe.preprocessor.fetch.sources import parse_source
from omnipipe.preprocessor.pipeline import Pipeline
from omnipipe.preprocessor.request import MediaRef
from omnipipe.prompt.conversation import Attachment, ToolCall, Turn
from omnipipe.protocol.errors import RequestError, blaming, over_limit
from omnipipe.protocol.prompt import Kind

SHORTEST_AUDIO_MS = 100

_INLINE_CHARACTERS = 4096
_PARTS_OF = {
    "system": ("input_text", "text"),
    "user": ("input_text", "input_audio", "input_image", "text"),
    "assistant": ("output_text", "output_audio", "text"),
}


def check_takes(served: ServedModel, kind: Kind) -> None:
    if kind not in served.kinds:
        takes = " and ".join(["text", *sorted(served.kinds - {"video"})])
        why = f"{served.name} does not take {kind}; in a call it takes {takes}"
        raise RequestError(why, "unsupported_modality")


class Intake:
    def __init__(self, pipeline: Pipeline, served: ServedModel, files: CallFiles) -> None:
        self._pipeline = pipeline
        self._served = served
        self._files = files
        self._empty_tokens = self._length(())

    async def turn(self, item_id: str, pcm: bytes, encoding: audio.Encoding) -> Item:
        item = Item(item_id, "user", [await self._audio(pcm, encoding, _place(item_id))])
        return await self._measured(item, "audio")

    async def item(self, new: NewItem, encoding: audio.Encoding, place: str) -> Item:
        item = Item(new.id or new_id("item"), new.role or "assistant")
        if new.type == "message":
            if not new.role:
                raise _missing(place, "role")
            for index, part in enumerate(new.content):
                with blaming(f"{place}.content[{index}]"):
                    item.parts.append(await self._part(part, item, encoding))
        elif new.type == "item_reference":
            raise unsupported(f"{place}.type", "only the input of a response may refer to an item")
        elif not self._served.takes_tools:
            raise unsupported(place, f"the chat template of {self._served.name} has no tool calls")
        elif new.type == "function_call":
            if not new.name:
                raise _missing(place, "name")
            item.role, item.call = "assistant", ToolCall(new.name, new.arguments or "{}")
            item.call_id = new.call_id or new_id("call")
        else:
            if not new.call_id:
                raise _missing(place, "call_id")
            item.role, item.call_id = "tool", new.call_id
            item.parts = [Part("input_text", new.output)]
        return await self._measured(item, place)

    async def _part(self, part: NewPart, item: Item, encoding: audio.Encoding) -> Part:
        if part.type not in (allowed := _PARTS_OF[item.role]):
            why = f"the parts of a {item.role} message must be {' or '.join(allowed[:-1])}"
            raise RequestError(why, "invalid_value")
        match part.type:
            case "input_image":
                return await self._image(part, _place(item.id, len(item.parts)))
            case "input_audio" if part.audio or not part.transcript:
                pcm = audio.decoded(part.audio, encoding)
                made = await self._audio(pcm, encoding, _place(item.id, len(item.parts)))
                made.text = part.transcript or None
                return made
            case "input_audio" | "output_audio":
                return Part(part.type, part.transcript)
        return Part("output_text" if item.role == "assistant" else "input_text", part.text)

    async def _audio(self, pcm: bytes, encoding: audio.Encoding, place: str) -> Part:
        check_takes(self._served, "audio")
        rate = audio.rate_of(encoding)
        seconds, longest = len(pcm) / 2 / rate, self._served.media.limits.max_source_duration
        if seconds * 1000 < SHORTEST_AUDIO_MS:
            why = f"this is {seconds * 1000:.0f} ms of audio; a turn needs {SHORTEST_AUDIO_MS} ms"
            raise RequestError(why, "invalid_value")
        if seconds > longest:
            raise over_limit(
                f"the audio lasts {seconds:g} s", f"{longest:g} s", "max_source_duration"
            )
        file = await self._files.store(audio.as_wav(pcm, rate))
        self._pipeline.stats.source_bytes.labels("audio").inc(len(pcm))
        medium = MediaRef(place, "audio", (file,), probe=AudioProbe(seconds))
        return Part("input_audio", medium=medium, encoding=encoding)

    async def _image(self, part: NewPart, place: str) -> Part:
        check_takes(self._served, "image")
        if not isinstance(content := parse_source(part.image_url), bytes):
            raise RequestError("in a call, an image_url must be a data: URL", "invalid_source")
        file = await self._files.store(content)
        self._pipeline.stats.source_bytes.labels("image").inc(file.size)
        probe = await self._pipeline.reader.probe(WholeFile(file.digest, file.size, file), "image")
        assert isinstance(probe, ImageProbe)
        medium = MediaRef(place, "image", (file,), detail=part.detail, probe=probe)
        return Part("input_image", medium=medium)

    async def _measured(self, item: Item, place: str) -> Item:
        """Plans the item by itself, which also refuses one that could never fit the context."""
        parts = [self._attachment(p.medium) if p.medium else p.text or "" for p in item.parts]
        parts += [item.call.name, item.call.arguments] if item.call else []
        measure = partial(self._length, tuple(parts), place)
        is_short = sum(len(part) for part in parts if isinstance(part, str)) < _INLINE_CHARACTERS
        length = measure() if is_short else await asyncio.to_thread(measure)
        markup = CALL_MARKUP_TOKENS if item.call_id else MARKUP_TOKENS
        item.tokens = max(0, length - self._empty_tokens) + markup
        return item

    def _attachment(self, medium: MediaRef) -> Attachment:
        assert medium.probe
        digest, options = file_of(medium).digest, self._served.media.options
        return Attachment(medium.place, digest, medium.probe, options, medium.detail)

    def _length(self, parts: tuple[str | Attachment, ...], place: str = "") -> int:
        plan = partial(self._pipeline.planner.plan, place=place, advice="Send a shorter item")
        return plan([Turn("user", parts)], None, self._served.sampling.max_tokens).prompt.length


def _place(item_id: str, index: int = 0) -> str:
    return f"{item_id}.content[{index}]"


def _missing(place: str, name: str) -> RequestError:
    return RequestError("field required", "invalid_value", param=f"{place}.{name}")
