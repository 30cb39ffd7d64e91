"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import re
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from omnipipe import __version__
from omnipipe.cli import cache
from omnipipe.cli.client import LOCAL_SERVER, ChatClient
from omnipipe.cli.fit import fit
from omnipipe.cli.options import (
    ApiKey,
    GroupedHelp,
    MaxTokens,
    SpeechFile,
    System,
    Url,
    Values,
    settings_from,
    with_flags,
)
from omnipipe.cli.question import Question, check_source, text_and_sources
from omnipipe.cli.talk.command import talk
from omnipipe.cli.terminal import printable, tell_kubernetes
from omnipipe.pod import logs
from omnipipe.protocol.errors import RequestError, StartError
from omnipipe.protocol.extras import needing
from omnipipe.protocol.flags import POSITIONAL
from omnipipe.protocol.metrics import Tier
from omnipipe.protocol.prompt import Kind, Speech
from omnipipe.protocol.settings import (
    DEFAULT_MODEL,
    MediaLimits,
    MediaOptions,
    ModelSettings,
    PreprocessorSettings,
    ServerSettings,
    ThinkerSettings,
)

_SERVER_ONLY_LIMITS = [n for n in MediaLimits.model_fields if not n.startswith("max_source_")]
_TIME = re.compile(r"(\d+|(\d+:)?[0-5]?\d:[0-5]\d)(\.\d*)?", re.ASCII)

_Temperature = Annotated[float, typer.Option(help="0 gives the likeliest answer.")]
_Detail = Annotated[
    Literal["auto", "low", "high"], typer.Option(help="How closely to look at images.")
]
_Start = Annotated[
    str, typer.Option(metavar="TIME", help="Where videos and sounds begin: 90, or 1:30.")
]
_End = Annotated[str, typer.Option(metavar="TIME", help="Where they end.")]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
command = partial(app.command, cls=GroupedHelp)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"omnipipe {__version__}")
        raise typer.Exit


@app.callback()
def omnipipe(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Serve models that see, hear and speak."""


@command()
@with_flags(PreprocessorSettings, ThinkerSettings, without=("thinkers", "thinker_token"))
def serve(**values: object) -> None:
    """Run both tiers on this machine, as separate processes."""
    from omnipipe.cli.serve import run

    values["playground"] = values["playground"] is not False
    settings = settings_from(PreprocessorSettings, values)
    logs.configure("serve", settings.log_level)
    raise typer.Exit(run(settings, settings_from(ThinkerSettings, values)))


@command()
@with_flags(PreprocessorSettings)
def preprocessor(**values: object) -> None:
    """Run the tier that takes requests and fetches, decodes and tokenises."""
    settings = settings_from(PreprocessorSettings, values)
    with needing("preprocessor"):
        _set_up_process("preprocessor", settings)
        from omnipipe.preprocessor.server import run

        run(settings)


@command()
@with_flags(ThinkerSettings)
def thinker(**values: object) -> None:
    """Run the tier that holds the weights."""
    settings = settings_from(ThinkerSettings, values)
    with needing("thinker"):
        _set_up_process("thinker", settings)
        from omnipipe.thinker.server.main import run

        run(settings)


@command()
@with_flags(MediaOptions)
def ask(
    question: Annotated[str, typer.Argument(help="Leave it out to send the files alone.")],
    files: Annotated[
        list[str] | None,
        typer.Argument(
            help="Paths or URLs of images, videos, audio and PDFs. clip.mp4#t=60,80 is a range."
        ),
    ] = None,
    url: Url = LOCAL_SERVER,
    api_key: ApiKey = "",
    system: System = "",
    max_tokens: MaxTokens = None,
    temperature: _Temperature = 0.0,
    detail: _Detail = "auto",
    start: _Start = "",
    end: _End = "",
    speak: SpeechFile = None,
    voice: Annotated[str, typer.Option(help="For --speak. Default: the model's own.")] = "",
    max_speech_frames: Annotated[
        int | None, typer.Option(help="For --speak: the longest speech, in codec frames.")
    ] = None,
    **values: object,
) -> None:
    """Stream an answer about files or URLs."""
    from omnipipe.cli.ask import stream

    text, sources = text_and_sources([question, *(files or ())])
    _check_sources(*sources)
    fields = _request_fields(max_tokens, temperature, values)
    recording = None
    if speak:
        with needing("preprocessor"):
            from omnipipe.cli.speak import Recording
        recording = Recording(speak)
        # The talker samples even when the text is greedy, as in the model's reference code.
        temperature = Speech(voice).temperature
        audio = {"voice": voice, "max_frames": max_speech_frames, "temperature": temperature}
        fields |= {"modalities": ["text", "audio"], "audio": audio}
    elif voice or max_speech_frames:
        raise RequestError("--voice and --max-speech-frames need --speak")
    asked = Question(text, sources, system, detail, _time_range(start, end), fields)
    stream(ChatClient(url, api_key), asked, recording.add if recording else None)
    if recording:
        recording.save()


@command()
@with_flags(MediaOptions)
def batch(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT",
            exists=True,
            help="A folder, to ask about each file in it; or JSONL with lines such as "
            '{"id": 1, "question": "What is it?", "files": ["cat.jpg"]}.',
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", dir_okay=False, help="JSONL, a line for each answer."
        ),
    ],
    question: Annotated[
        str, typer.Argument(help="For each file, or each line that has none of its own.")
    ] = "",
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="Requests at once.")] = 8,
    url: Url = LOCAL_SERVER,
    api_key: ApiKey = "",
    system: System = "",
    max_tokens: MaxTokens = None,
    temperature: _Temperature = 0.0,
    detail: _Detail = "auto",
    start: _Start = "",
    end: _End = "",
    **values: object,
) -> None:
    """Answer many questions. Run it again to resume."""
    from omnipipe.cli.batch import run

    fields = _request_fields(max_tokens, temperature, values)
    shared = Question(question, (), system, detail, _time_range(start, end), fields)
    if not run(ChatClient(url, api_key), source, output, shared, concurrency):
        raise typer.Exit(1)


@command()
@with_flags(ModelSettings, MediaOptions, MediaLimits, without=(POSITIONAL, *_SERVER_ONLY_LIMITS))
def inspect(
    file: Annotated[
        str, typer.Argument(help="An image, video, sound or PDF. clip.mp4#t=60,80 is a range.")
    ],
    model: Annotated[str, typer.Option(help="A Hugging Face name or a folder.")] = DEFAULT_MODEL,
    kind: Annotated[
        Kind | None, typer.Option("--as", help="How it would be sent. Default: by its content.")
    ] = None,
    detail: _Detail = "auto",
    start: _Start = "",
    end: _End = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    save: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write the frames and sound here.")
    ] = None,
    **values: object,
) -> None:
    """Show what a model would get from a file. Loads no weights."""
    _check_sources(file)
    with needing("preprocessor"):
        from omnipipe.cli.inspect import Inspection

    inspection = Inspection(
        file,
        kind,
        detail,
        settings_from(ModelSettings, values | {POSITIONAL: model}),
        settings_from(MediaOptions, values),
        settings_from(MediaLimits, values),
        _seconds(start, "--start"),
        _seconds(end, "--end"),
    )
    if save:
        inspection.save(save)
    print(inspection.json() if as_json else inspection.text())


command()(talk)
command()(fit)
command()(cache.download)
command()(cache.prune)


def _request_fields(max_tokens: int | None, temperature: float, flags: Values) -> dict[str, object]:
    options = settings_from(MediaOptions, flags).model_dump(exclude_none=True)
    return {"max_completion_tokens": max_tokens, "temperature": temperature, **options}


def _seconds(time: str, flag: str) -> float | None:
    if not time:
        return None
    if not _TIME.fullmatch(time):
        raise typer.BadParameter("write seconds or [hh:]mm:ss, as in 90 or 1:30", param_hint=flag)
    return sum(float(part) * 60.0**at for at, part in enumerate(reversed(time.split(":"))))


def _time_range(start: str, end: str) -> str:
    """The flags as a URL's fragment."""
    first, last = _seconds(start, "--start"), _seconds(end, "--end")
    if last is None:
        return f"#t={first:f}" if first else ""
    return f"#t={first or 0:f},{last:f}"


def _check_sources(*sources: str) -> None:
    try:
        for source in sources:
            check_source(source)
    except RequestError as error:
        raise typer.BadParameter(printable(str(error))) from None


def _set_up_process(tier: Tier, settings: ServerSettings) -> None:
    from omnipipe.pod import heap, tracing

    heap.reuse_freed_memory()
    logs.configure(tier, settings.log_level)
    tracing.configure(tier)
    # Exit at once until the tier serves. As PID 1 it would otherwise ignore SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGINT, signal.default_int_handler)


def main() -> None:
    try:
        app()
    except (RequestError, StartError) as error:
        print(f"omnipipe: {printable(str(error))}", file=sys.stderr)
        if isinstance(error, RequestError):
            sys.exit(1)
        tell_kubernetes(error.message)
        sys.exit(error.failure)
