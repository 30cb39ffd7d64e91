"""From the sources that a request names to MediaRefs."""

import io
import re
import uuid
import wave
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from blake3 import blake3

from omnipipe.media.probes import Source
from omnipipe.media.time_range import ALL
from omnipipe.preprocessor.admission.queue import Stored, scratch_failure
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.fetch.files import Origin
from omnipipe.preprocessor.fetch.fragments import split_range
from omnipipe.preprocessor.fetch.sources import parse_source, split_frames
from omnipipe.preprocessor.request import MediaRef
from omnipipe.protocol.errors import RequestError, blaming, over_limit
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaOptions

PCM16_RATE = 24_000
"""The rate of OpenAI's `pcm16`, and of this server's own speech."""

_CONTAINER = re.compile(rb"RIFF....WAVE|OggS\0|fLaC|ID3[\2-\4]\0|\x1aE\xdf\xa3|....ftyp", re.DOTALL)


class Sources:
    """Counts a request's media and keeps the inline ones, as files if the body is a file."""

    def __init__(self, served: ServedModel, body: Source) -> None:
        self._served = served
        self._folder = body.parent if isinstance(body, Path) else None
        self._count = 0

    def media_ref(
        self,
        place: str,
        kind: Kind | None,
        source: str | bytes | Sequence[str],
        detail: Literal["auto", "low", "high"] = "auto",
        options: MediaOptions | None = None,
        seconds: tuple[float | None, float | None] = (None, None),
        pcm16: bool = False,
    ) -> MediaRef:
        """A list of sources is a video's frames. `seconds` are a time range's start and end."""
        frames: Iterable[str] | None = None
        with blaming(place):
            self._check_kind(kind)
            text, time_range = source if isinstance(source, str) else "", ALL
            if kind != "image":
                text, time_range = split_range(text, *seconds)
            if not isinstance(source, str | bytes):
                frames = source
            elif kind in ("video", None):
                frames = split_frames(text)
            if frames is None:
                origin = self._origin(source if isinstance(source, bytes) else text, pcm16)
                return MediaRef(place, kind, (origin,), False, detail, options, time_range)
            self._check_kind("video")
        origins = []
        for index, frame in enumerate(frames):
            with blaming(f"{place}.video[{index}]"):
                origins.append(self._origin(frame))
        return MediaRef(place, "video", tuple(origins), True, detail, options, time_range)

    def _check_kind(self, kind: Kind | None) -> None:
        if kind and kind not in (served := self._served).kinds:
            takes = ", ".join(["text", *sorted(served.kinds)])
            message = f"{served.name} does not take {kind}; it takes {takes}"
            raise RequestError(message, "unsupported_modality")

    def _origin(self, source: str | bytes, pcm16: bool = False) -> Origin:
        self._count += 1
        if self._count > (limit := self._served.media.limits.max_media):
            raise over_limit(f"this is medium {self._count}", str(limit), "max_media")
        if pcm16 and isinstance(source, str) and source.startswith("/"):
            source = f"data:;base64,{source}"  # samples can be anything, so this is no path
        origin = parse_source(source) if isinstance(source, str) else source
        if isinstance(origin, bytes):
            return self._store(_as_wav(origin) if pcm16 else origin)
        if pcm16:
            why = "pcm16 must be sent as base64; a URL needs a file with a header, such as WAV"
            raise RequestError(why, "invalid_source")
        return origin

    def _store(self, content: bytes) -> Stored:
        digest = blake3(content).digest()
        if self._folder is None:
            return Stored(content, digest, len(content))
        file = self._folder / uuid.uuid4().hex
        try:
            file.write_bytes(content)
        except OSError as error:
            raise scratch_failure(error) from error
        return Stored(file, digest, len(content))


def _as_wav(samples: bytes) -> bytes:
    if _CONTAINER.match(samples):
        return samples
    if len(samples) % 2:
        why = f"pcm16 has 2 bytes for each sample, but this has {len(samples)} bytes"
        raise RequestError(why, "invalid_media")
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, PCM16_RATE, len(samples) // 2, "NONE", ""))
        sound.writeframesraw(samples)
    return file.getvalue()
