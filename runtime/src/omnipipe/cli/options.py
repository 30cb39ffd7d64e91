"""Gives a command one flag for each field of the settings that it takes."""

import inspect
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

from omnipipe.protocol.errors import bad_settings
from omnipipe.protocol.flags import POSITIONAL, fields, flag, from_flags, variable
from omnipipe.protocol.settings import (
    CallLimits,
    MediaLimits,
    MediaOptions,
    MediaSettings,
    ModelSettings,
    PreprocessorSettings,
    ServerSettings,
    Settings,
    ThinkerSettings,
)
from omnipipe.protocol.units import BYTES_PATTERN, SECONDS_PATTERN, format_bytes

S = TypeVar("S", bound=Settings)
Command = TypeVar("Command", bound=Callable[..., None])
Values = Mapping[str, object]

# Flags of the commands that ask a server.
Url = Annotated[str, typer.Option(envvar="OMNIPIPE_URL", help="The server.")]
ApiKey = Annotated[str, typer.Option(envvar="OMNIPIPE_API_KEY", help="Its API key.")]
System = Annotated[str, typer.Option(help="A system prompt.")]
MaxTokens = Annotated[int | None, typer.Option(help="The longest answer.")]
SpeechFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", dir_okay=False, help="Save it as speech: .wav, .mp3, .flac, .opus."
    ),
]

_HEADINGS: dict[str, type[Settings]] = {
    "Model": ModelSettings,
    "Server": ServerSettings,
    "Preprocessor": PreprocessorSettings,
    "Thinker": ThinkerSettings,
    "Media options": MediaOptions,
    "Where media may come from": MediaSettings,
    "Limits": MediaLimits,
    "Live calls": CallLimits,
}
_METAVARS = {
    BYTES_PATTERN: "SIZE",
    SECONDS_PATTERN: "DURATION",
    "integer": "N",
    "number": "NUMBER",
    "boolean": "",
}


class GroupedHelp(TyperCommand):
    """Lists flags under the heading of the settings that declare them."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ("Arguments", "Options", *_HEADINGS)
        }
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                is_argument = parameter.param_type_name == "argument"
                groups["Arguments" if is_argument else _heading(str(parameter.name))].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _heading(name: str) -> str:
    if name == "port":  # each tier declares its own
        return "Server"
    holders = (
        heading
        for heading, settings in _HEADINGS.items()
        if name in settings.model_fields
        and not isinstance(settings.model_fields[name].default, Settings)
    )
    return next(holders, "Options")


def with_flags(
    *settings: type[Settings], without: tuple[str, ...] = ()
) -> Callable[[Command], Command]:
    """Adds the flags, which arrive in `**values`. A shared flag has the first class's help."""
    found: dict[str, FieldInfo] = {}
    for one in settings:
        for name, field in fields(one):
            found.setdefault(name, field)

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        added = [_parameter(name, field) for name, field in found.items() if name not in without]
        command.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own + added}
        return command

    return decorate


def settings_from(settings: type[S], values: Values) -> S:
    try:
        return from_flags(settings, {name: v for name, v in values.items() if v != []})
    except ValidationError as error:
        problem = error.errors()[0]
        message = f"{flag(str(problem['loc'][0]))}: {problem['msg'].removeprefix('Value error, ')}"
        raise bad_settings(message) from None


def metavar(field: FieldInfo) -> str:
    """The placeholder for a flag's value in help, such as SIZE. Empty for a switch."""
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return "|".join(schema["enum"])
    return _METAVARS.get(schema.get("pattern") or schema["type"], "TEXT")


def shown_default(field: FieldInfo) -> str:
    if field.default in (None, "", ()):
        return ""
    if isinstance(field.default, tuple):
        return ",".join(field.default)
    if metavar(field) == "SIZE":
        return format_bytes(field.default)
    return f"{field.default}s" if metavar(field) == "DURATION" else str(field.default)


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    shared: dict[str, Any] = {
        "help": field.description,
        "envvar": variable(name),
        "show_envvar": False,
        "show_default": shown_default(field) or False,
    }
    kind: Any = list[str] if typing.get_origin(field.annotation) is tuple else str
    if name == POSITIONAL:
        declared = typer.Argument(metavar="[MODEL]", **shared)
    elif placeholder := metavar(field):
        declared = typer.Option(flag(name), metavar=placeholder, **shared)
    else:
        kind, declared = bool, typer.Option(f"{flag(name)}/{flag('no_' + name)}", **shared)
    annotation = Annotated[kind | None, declared]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
