"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import contextlib
import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from omnipipe import __version__
from omnipipe.cli.options import settings_from, with_flags
from omnipipe.cli.terminal import printable
from omnipipe.pod import logs
from omnipipe.protocol import ports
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

_TERMINATION_LOG = Path("/dev/termination-log")
_SERVER_ONLY_LIMITS = [n for n in MediaLimits.model_fields if not n.startswith("max_source_")]

Detail = Literal["auto", "low", "high"]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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


@app.command()
@with_flags(PreprocessorSettings, ThinkerSettings, without=("thinkers", "thinker_token"))
def serve(**values: object) -> None:
    """Run both tiers on this machine, as separate processes."""
    from omnipipe.cli.serve import run

    settings = settings_from(PreprocessorSettings, values)
    logs.configure("serve", settings.log_level)
    raise typer.Exit(run(settings, settings_from(ThinkerSettings, values)))


@app.command()
@with_flags(PreprocessorSettings)
def preprocessor(**values: object) -> None:
    """Run the tier that takes requests and fetches, decodes and tokenises."""
    settings = settings_from(PreprocessorSettings, values)
    with needing("preprocessor"):
        _set_up_process("preprocessor", settings)
        from omnipipe.preprocessor.server import run

        run(settings)


@app.command()
@with_flags(ThinkerSettings)
def thinker(**values: object) -> None:
    """Run the tier that holds the weights."""
    settings = settings_from(ThinkerSettings, values)
    with needing("thinker"):
        _set_up_process("thinker", settings)
        from omnipipe.thinker.server.main import run

        run(settings)


@app.command()
def ask(
    question: str,
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="Images, videos and audio to ask about."),
    ] = None,
    url: Annotated[
        str, typer.Option(envvar="OMNIPIPE_URL", help="The server.")
    ] = f"http://127.0.0.1:{ports.API}",
    api_key: Annotated[str, typer.Option(envvar="OMNIPIPE_API_KEY", help="Its API key.")] = "",
    max_tokens: Annotated[int | None, typer.Option(help="The longest answer.")] = None,
    temperature: Annotated[float, typer.Option(help="0 gives the likeliest answer.")] = 0.0,
    detail: Annotated[Detail, typer.Option(help="How closely to look at images.")] = "auto",
    speak: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", dir_okay=False, help="Save it as speech: .wav, .mp3, .flac, .opus."
        ),
    ] = None,
    voice: Annotated[str, typer.Option(help="For --speak. Default: the model's own.")] = "",
    max_speech_frames: Annotated[
        int | None, typer.Option(help="For --speak: the longest speech, in codec frames.")
    ] = None,
) -> None:
    """Stream an answer about local files."""
    from omnipipe.cli import ask

    with needing("preprocessor"):
        content = [ask.content_part(file, detail) for file in files or ()]
    body = {
        "messages": [{"role": "user", "content": [*content, {"type": "text", "text": question}]}],
        "max_completion_tokens": max_tokens,
        "temperature": temperature,
    }
    if speak is None:
        if voice or max_speech_frames:
            raise RequestError("--voice and --max-speech-frames need --speak")
        ask.stream(url, api_key, body, files or [])
        return
    with needing("preprocessor"):
        from omnipipe.cli.speak import Recording
    recording = Recording(speak)
    # The talker samples even when the text is greedy, as its makers run it.
    temperature = Speech(voice).temperature
    audio = {"voice": voice, "max_frames": max_speech_frames, "temperature": temperature}
    spoken = {**body, "modalities": ["text", "audio"], "audio": audio}
    ask.stream(url, api_key, spoken, files or [], recording.add)
    recording.save()


@app.command()
@with_flags(ModelSettings, MediaOptions, MediaLimits, without=(POSITIONAL, *_SERVER_ONLY_LIMITS))
def inspect(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    model: Annotated[str, typer.Option(help="A Hugging Face name or a folder.")] = DEFAULT_MODEL,
    kind: Annotated[
        Kind | None, typer.Option("--as", help="How it would be sent. Default: by its content.")
    ] = None,
    detail: Annotated[Detail, typer.Option(help="As an image part's detail.")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    save: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write the frames and sound here.")
    ] = None,
    **values: object,
) -> None:
    """Show what a model would get from a file. Loads no weights."""
    with needing("preprocessor"):
        from omnipipe.cli.inspect import Inspection

    inspection = Inspection(
        file,
        kind,
        detail,
        settings_from(ModelSettings, values | {POSITIONAL: model}),
        settings_from(MediaOptions, values),
        settings_from(MediaLimits, values),
    )
    if save:
        inspection.save(save)
    print(inspection.json() if as_json else inspection.text())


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
        if _TERMINATION_LOG.exists():
            with contextlib.suppress(OSError):
                _TERMINATION_LOG.write_text(error.message)
        sys.exit(error.failure)
