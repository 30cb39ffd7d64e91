"""A call with no microphone: each sound file or text is one turn."""

import base64
from collections.abc import Sequence
from pathlib import Path

from omnipipe.cli.question import check_source, names_a_file
from omnipipe.cli.speak import Recording
from omnipipe.cli.talk.call import (
    AUDIO_DELTA,
    NOT_TRANSCRIBED,
    RATE,
    TRANSCRIBED,
    Call,
    CallOptions,
    calling,
    failure_of,
)
from omnipipe.media import reading
from omnipipe.media.probes import AudioProbe
from omnipipe.media.targets import AudioTarget
from omnipipe.preprocessor.output.audio_formats import pcm16
from omnipipe.protocol.errors import RequestError, blaming
from omnipipe.protocol.settings import MediaLimits

Input = bytes | str | Path
"""What the caller says, types, or holds up to the camera."""


async def talk(options: CallOptions, arguments: Sequence[str], save: Path | None) -> None:
    """A picture is shown with the turn that follows it, or is a turn itself if it comes last."""
    inputs = [_read(argument) for argument in arguments]
    recording = Recording(save) if save else None
    async with calling(options) as call:
        listen = any(isinstance(each, bytes) for each in inputs)
        await call.set_up(listen=listen, turn_detection=None, speak=bool(recording))
        for number, (argument, each) in enumerate(zip(arguments, inputs, strict=True), 1):
            with blaming(argument):
                await _give(call, each)
                if not isinstance(each, Path) or number == len(inputs):
                    await _answer(call, recording)


def _read(argument: str) -> Input:
    if not names_a_file(argument):
        return argument
    check_source(argument)
    file, limits = Path(argument), MediaLimits()
    with blaming(argument):
        if not file.is_file():
            raise RequestError("a call takes whole files on this machine, and no URL or time range")
        if reading.kind_of(file) == "image":
            return file
        probe = reading.probe(file, "audio", limits)
        assert isinstance(probe, AudioProbe)
        target = AudioTarget(RATE, round(probe.seconds * RATE), bins=0)
        return pcm16(reading.samples(file, target, limits))


async def _give(call: Call, given: Input) -> None:
    if isinstance(given, bytes):
        await call.append(given)
        await call.send("input_audio_buffer.commit")
        await call.until(TRANSCRIBED, NOT_TRANSCRIBED)
        return
    if isinstance(given, str):
        call.print_caller(given)
        part = {"type": "input_text", "text": given}
    else:
        url = "data:;base64," + base64.b64encode(given.read_bytes()).decode()
        part = {"type": "input_image", "image_url": url}
    item = {"type": "message", "role": "user", "content": [part]}
    await call.send("conversation.item.create", item=item)
    await call.until("conversation.item.added")


async def _answer(call: Call, recording: Recording | None) -> None:
    await call.send("response.create")
    while (event := await call.until(AUDIO_DELTA, "response.done"))["type"] == AUDIO_DELTA:
        if recording:
            recording.add({"data": event["delta"], "sample_rate": RATE})
    if failure := failure_of(event):
        raise RequestError(failure)
    if recording:
        recording.save()  # after each answer, so that a later failure loses none
    if event["response"]["status"] == "incomplete":
        call.remark("the answer was cut at a limit, such as --max-tokens")
