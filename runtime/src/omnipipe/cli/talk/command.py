"""The command's flags."""

import asyncio
import contextlib
from typing import Annotated

import typer

from omnipipe.cli.client import LOCAL_SERVER
from omnipipe.cli.options import ApiKey, MaxTokens, SpeechFile, System, Url
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.extras import needing


def talk(
    turns: Annotated[
        list[str] | None,
        typer.Argument(
            help="In place of a microphone: sound files and texts, each of which is one turn, "
            "and pictures, which the model sees from there on."
        ),
    ] = None,
    url: Url = LOCAL_SERVER,
    api_key: ApiKey = "",
    model: Annotated[str, typer.Option(help="An adapter's name. Default: the base model.")] = "",
    system: System = "",
    max_tokens: MaxTokens = None,
    voice: Annotated[str, typer.Option(help="Default: the model's own.")] = "",
    speak: SpeechFile = None,
    barge_in: Annotated[
        bool,
        typer.Option(
            help="Let speech interrupt an answer. Without headphones, turn it off, or the model "
            "interrupts itself."
        ),
    ] = True,
) -> None:
    """Hold a live call, by microphone and speaker or with files."""
    from omnipipe.cli.talk import microphone
    from omnipipe.cli.talk.call import CallOptions

    options = CallOptions(url, api_key, model, system, voice, max_tokens)
    if turns:
        with needing("preprocessor"):
            from omnipipe.cli.talk import files
        asyncio.run(files.talk(options, turns, speak))
    elif speak:
        raise RequestError("--speak saves the answers to turns that are given as files or texts")
    else:
        with needing("talk"), contextlib.suppress(KeyboardInterrupt):
            asyncio.run(microphone.talk(options, barge_in))
