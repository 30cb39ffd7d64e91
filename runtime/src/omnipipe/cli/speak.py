"""`omnipipe ask --speak`: saves a spoken answer, in the format given by the file's extension."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from omnipipe.preprocessor.output import audio_formats
from omnipipe.protocol.errors import RequestError

_FORMATS: Mapping[str, audio_formats.Format] = {
    ".wav": "wav",
    ".mp3": "mp3",
    ".flac": "flac",
    ".opus": "opus",
    ".ogg": "opus",
    ".aac": "aac",
    ".pcm": "pcm16",
}


class Recording:
    """The file is checked before the question is asked, and written only once it is answered."""

    def __init__(self, file: Path) -> None:
        if file.suffix.lower() not in _FORMATS:
            raise RequestError(
                f"its name must end in one of {', '.join(_FORMATS)}", param=str(file)
            )
        if not os.access(file if file.exists() else file.parent, os.W_OK):
            raise RequestError("its folder is missing or cannot be written to", param=str(file))
        self._file = file
        self._content = bytearray()
        self._rate = 0

    def add(self, audio: Mapping[str, Any]) -> None:
        self._content += base64.b64decode(audio.get("data", ""))
        self._rate = audio.get("sample_rate", self._rate)

    def save(self) -> None:
        if not self._rate:
            raise RequestError("the server sent no sound")
        samples = np.frombuffer(self._content, "<i2").astype(np.float32)
        samples /= audio_formats.FULL_SCALE
        content = audio_formats.encode(samples, self._rate, _FORMATS[self._file.suffix.lower()])
        try:
            self._file.write_bytes(content)
        except OSError as error:
            raise RequestError(f"cannot write: {error.strerror}", param=str(self._file)) from None
