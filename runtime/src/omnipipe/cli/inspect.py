"""`omnipipe inspect`: the probe, plan and decode stages on one file."""

import json
import wave
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from omnipipe.checkpoint import obtain
from omnipipe.media import reading
from omnipipe.media.targets import AudioTarget, FramesTarget, VideoTarget
from omnipipe.models.registry import planner_for
from omnipipe.prompt.conversation import Attachment, Turn
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaLimits, MediaOptions, ModelSettings


class Inspection:
    def __init__(
        self,
        file: Path,
        kind: Kind | None,
        detail: Literal["auto", "low", "high"],
        model: ModelSettings,
        options: MediaOptions,
        limits: MediaLimits,
    ) -> None:
        self._file = file
        self._limits = limits
        try:
            self._kind = kind or reading.kind_of(file)
            self._probe = reading.probe(file, self._kind, limits)
        except RequestError as error:
            raise error.at(str(file)) from None
        planner = planner_for(obtain(model, weights=False), model.context_length)
        attachment = Attachment(str(file), bytes(32), self._probe, options, detail)
        self._plan = planner.plan([Turn("user", (attachment,))], None, 1)
        self._tokens = sum(medium.num_embeddings for medium in self._plan.prompt.media)
        self._targets = [decoding.target for decoding in self._plan.decodings]

    def json(self) -> str:
        report = {"kind": self._kind, "tokens": self._tokens, "source": self._source()}
        return json.dumps(report | {"planned": self._planned()})

    def text(self) -> str:
        source, planned = self._source(), self._planned()
        lines = [("kind", self._kind), ("source", _described(source))]
        if "width" in planned:
            unit = "frame" if self._kind == "video" else "tile"
            count = planned["frames"]
            lines.append(("planned", f"{count} {unit}{'s' * (count != 1)} of {_size(planned)}"))
        for target in self._targets:
            if isinstance(target, AudioTarget):
                lines.append(("sound", f"{target.samples / target.rate:.2f} s at {target.rate} Hz"))
        lines.append(("tokens", str(self._tokens)))
        return "\n".join(f"{name:8} {value}" for name, value in lines)

    def save(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for target in self._targets:
                if isinstance(target, AudioTarget):
                    sound = reading.samples(self._file, target, self._limits)
                    _save_sound(sound, target.rate, folder / "audio.wav")
                elif not isinstance(target, FramesTarget):  # one file is never a list of frames
                    slices = reading.decode(self._file, target, self._limits)
                    for index, frame in enumerate(frame for some in slices for frame in some):
                        Image.fromarray(frame).save(folder / f"frame-{index:03}.png")
        except OSError as error:
            raise RequestError(f"cannot write to {folder}: {error.strerror}") from None
        except RequestError as error:
            raise error.at(str(self._file)) from None

    def _source(self) -> dict[str, float]:
        names = [name for name in ("width", "height", "seconds") if hasattr(self._probe, name)]
        return {name: round(getattr(self._probe, name), 3) for name in names}

    def _planned(self) -> dict[str, object]:
        planned: dict[str, object] = {}
        for target in self._targets:
            if not isinstance(target, AudioTarget):
                frames, height, width, _ = target.shape
                planned |= {"width": width, "height": height, "frames": frames}
            if isinstance(target, VideoTarget):
                planned["timestamps"] = [round(time, 4) for time in target.times]
        return planned


def _size(picture: dict[str, float] | dict[str, object]) -> str:
    return f"{picture['width']}x{picture['height']}"


def _described(source: dict[str, float]) -> str:
    size = [_size(source)] if "width" in source else []
    return ", ".join(size + ([f"{source['seconds']:g} s"] if "seconds" in source else []))


def _save_sound(samples: np.ndarray, rate: int, file: Path) -> None:
    with wave.open(str(file), "wb") as sound:
        sound.setparams((1, 2, rate, len(samples), "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * 32767).round().astype("<i2").tobytes())
