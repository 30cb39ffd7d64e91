"""`omnipipe ask`: prints an answer as it is written."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from omnipipe.cli.client import ChatClient
from omnipipe.cli.question import Question
from omnipipe.cli.terminal import printable

_CUT_BY = {
    "max_tokens": "the answer was cut at --max-tokens",
    "default_max_tokens": (
        "the answer was cut at the server's --default-max-tokens; --max-tokens allows more"
    ),
    "context_length": (
        "the answer was cut because the model's context is full; send less, or lower the media "
        "options, or raise the server's --context-length"
    ),
    "audio.max_frames": "the speech was cut at --max-speech-frames",
}


def stream(
    client: ChatClient,
    question: Question,
    on_audio: Callable[[Mapping[str, Any]], None] | None = None,
) -> None:
    """Prints the answer, and its reasoning to stderr."""
    body = question.body()
    begun = reasoned = False
    choice: Mapping[str, Any] = {}
    try:
        with question.naming_files():
            for choice in client.stream(body):
                delta = choice["delta"]
                if on_audio:
                    on_audio(delta.get("audio", {}))
                reasoning, text = delta.get("reasoning_content", ""), delta.get("content", "")
                pause = "\n\n" if reasoned and text and not begun else ""
                print(printable(reasoning) + pause, end="", file=sys.stderr, flush=True)
                reasoned = reasoned or bool(reasoning)
                if shown := text if begun else text.lstrip():
                    print(printable(shown), end="", flush=True)
                    begun = True
    finally:
        if begun or reasoned:
            print(flush=True)
    if choice.get("finish_reason") == "length":
        cause = _CUT_BY.get(choice.get("length_limit", ""), "the answer was cut at a limit")
        print(f"({cause})", file=sys.stderr)
