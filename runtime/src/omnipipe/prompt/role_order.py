"""Reshaping a conversation for a chat template that takes only some orders of roles."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from omnipipe.prompt.conversation import Attachment, Turn

_BREAK = "\n\n"


def alternating(turns: Sequence[Turn], *, system: bool) -> list[Turn]:
    """User and assistant in turn, the user first, after one `system` turn if that is allowed.

    Neighbours of one role become one turn, and any other system turn becomes the user's words.
    """
    groups: list[list[Turn]] = []
    for given in turns:
        previous = groups[-1][0].role if groups else "system"
        misplaced = given.role == "system" and not (system and previous == "system")
        turn = replace(given, role="user") if misplaced else given
        if groups and turn.role == previous:
            groups[-1].append(turn)
            continue
        if turn.role == "assistant" and previous == "system":
            groups.append([Turn("user", ())])
        groups.append([turn])
    return [_joined(group) for group in groups]


def system_first(turns: Sequence[Turn]) -> list[Turn]:
    """The system turns at the start become one, and any other becomes the user's words."""
    leading = list(takewhile(lambda turn: turn.role == "system", turns))
    rest = [replace(t, role="user") if t.role == "system" else t for t in turns[len(leading) :]]
    return [_joined(leading), *rest] if leading else rest


def without_stray_results(turns: Sequence[Turn]) -> list[Turn]:
    """A tool's result that follows no call becomes the user's words."""
    kept, called = [], False
    for turn in turns:
        called = called if turn.role == "tool" else bool(turn.calls)
        kept.append(replace(turn, role="user") if turn.role == "tool" and not called else turn)
    return kept


def as_one_text(turn: Turn) -> Turn:
    """For a template that reads only a turn's first part."""
    texts = [part for part in turn.parts if isinstance(part, str)]
    return replace(turn, parts=("\n".join(texts),)) if len(texts) == len(turn.parts) else turn


def _joined(turns: Sequence[Turn]) -> Turn:
    parts: list[str | Attachment] = []
    for turn in turns:
        # Templates trim each part, so the break goes inside one.
        match parts[-1:], turn.parts[:1]:
            case [str() as before], [str() as after]:
                parts[-1:] = (before + _BREAK + after, *turn.parts[1:])
            case _:
                parts += turn.parts
    calls = tuple(call for turn in turns for call in turn.calls)
    return replace(turns[-1], parts=tuple(parts), calls=calls)
