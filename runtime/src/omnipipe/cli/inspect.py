"""`omnipipe inspect`: the probe, plan and decode stages on one file."""

import json
from itertools import count
from pathlib import Path
from typing import Literal

from PIL import Image

from omnipipe.checkpoint import obtain
from omnipipe.media import reading
from omnipipe.media.probes import AudioProbe, PdfProbe, Probe, VideoProbe
from omnipipe.media.targets import AudioTarget, FramesTarget, Target, VideoTarget
from omnipipe.models.registry import planner_for
from omnipipe.preprocessor.fetch.fragments import split_range
from omnipipe.preprocessor.output.audio_formats import encode
from omnipipe.prompt.conversation import Attachment, Decoding, Turn
from omnipipe.protocol.errors import RequestError, blaming
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaLimits, MediaOptions, ModelSettings


class Inspection:
    def __init__(
        self,
        file: Path | str,
        kind: Kind | None,
        detail: Literal["auto", "low", "high"],
        model: ModelSettings,
        options: MediaOptions,
        limits: MediaLimits,
        start: float | None = None,
        end: float | None = None,
    ) -> None:
        """`file` may end in a time range, as in `talk.mp4#t=60,80`."""
        self._limits = limits
        with blaming(str(file)):
            name, time_range = split_range("" if Path(file).is_file() else str(file), start, end)
            self._file = Path(name or file)
            try:
                self._file.open("rb").close()
            except OSError as error:
                raise RequestError(f"cannot read the file: {error.strerror}") from None
            self._kind = kind or reading.kind_of(self._file)
            self._probe = found = reading.probe(self._file, self._kind, limits, time_range)
        planner = planner_for(obtain(model, weights=False), model.context_length)
        probes = found.pages if isinstance(found, PdfProbe) else (found,)
        parts = tuple(Attachment(str(file), bytes(32), each, options, detail) for each in probes)
        self._decodings = planner.plan([Turn("user", parts)], None, 1).decodings
        self._tokens = sum(each.medium.num_embeddings for each in self._decodings)

    def json(self) -> str:
        report: dict[str, object] = {"kind": self._kind, "tokens": self._tokens}
        if isinstance(self._probe, PdfProbe):
            report["source"] = {"pages": len(self._probe.pages)}
            report["planned"] = {"frames": sum(each.target.shape[0] for each in self._decodings)}
            report["pages"] = [_page(each) for each in self._decodings]
        else:
            report["source"] = _source(self._probe)
            report["planned"] = _planned([each.target for each in self._decodings])
            if ends := self._range():
                report["range"] = dict(zip(("start", "end"), ends, strict=True))
        return json.dumps(report)

    def text(self) -> str:
        lines = [("kind", str(self._kind)), ("source", self._described())]
        if ends := self._range():
            lines.append(("range", f"{ends[0]:g} s to {ends[1]:g} s"))
        for each in self._decodings:
            if isinstance(target := each.target, AudioTarget):
                lines.append(("sound", f"{target.samples / target.rate:.2f} s at {target.rate} Hz"))
                continue
            frames, height, width, _ = target.shape
            what = _counted(frames, "frame" if self._kind == "video" else "tile")
            page = each.attachment.page
            label = "planned" if page is None else f"page {page + 1}"
            lines.append((label, f"{what} of {width}x{height}"))
        lines.append(("tokens", str(self._tokens)))
        return "\n".join(f"{name:8} {value}" for name, value in lines)

    def save(self, folder: Path) -> None:
        names = (folder / f"frame-{index:03}.png" for index in count())
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for each in self._decodings:
                if isinstance(target := each.target, AudioTarget):
                    sound = reading.samples(self._file, target, self._limits)
                    (folder / "audio.wav").write_bytes(encode(sound, target.rate, "wav"))
                elif not isinstance(target, FramesTarget):  # one file is never a list of frames
                    slices = reading.decode(self._file, target, self._limits, each.attachment.page)
                    for frame in (frame for some in slices for frame in some):
                        Image.fromarray(frame).save(next(names))
        except OSError as error:
            raise RequestError(f"cannot write to {folder}: {error.strerror}") from None
        except RequestError as error:
            raise error.at(str(self._file)) from None

    def _described(self) -> str:
        if isinstance(self._probe, PdfProbe):
            return _counted(len(self._probe.pages), "page")
        source = _source(self._probe)
        size = [f"{source['width']}x{source['height']}"] if "width" in source else []
        return ", ".join(size + ([f"{source['seconds']:g} s"] if "seconds" in source else []))

    def _range(self) -> tuple[float, float] | None:
        if not isinstance(self._probe, VideoProbe | AudioProbe) or not self._probe.excerpt:
            return None
        asked, whole = self._probe.excerpt.time_range, self._probe.excerpt.whole_seconds
        return round(asked.start, 3), round(min(asked.end, whole), 3)


def _source(probe: Probe) -> dict[str, float]:
    source: dict[str, float] = {}
    if not isinstance(probe, AudioProbe):
        source |= {"width": probe.width, "height": probe.height}
    if isinstance(probe, VideoProbe | AudioProbe):
        source["seconds"] = round(
            probe.excerpt.whole_seconds if probe.excerpt else probe.seconds, 3
        )
    return source


def _planned(targets: list[Target]) -> dict[str, object]:
    planned: dict[str, object] = {}
    for target in targets:
        if not isinstance(target, AudioTarget):
            frames, height, width, _ = target.shape
            planned |= {"width": width, "height": height, "frames": frames}
        if isinstance(target, VideoTarget):
            planned["timestamps"] = [round(time, 4) for time in target.times]
    return planned


def _page(decoding: Decoding) -> dict[str, object]:
    source, planned = _source(decoding.attachment.probe), _planned([decoding.target])
    return {"tokens": decoding.medium.num_embeddings, "source": source, "planned": planned}


def _counted(number: int, unit: str) -> str:
    return f"{number} {unit}{'s' * (number != 1)}"
