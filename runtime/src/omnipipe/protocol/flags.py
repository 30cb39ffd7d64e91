"""Settings as command-line flags, and back."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import TypeVar

from pydantic.fields import FieldInfo

from omnipipe.protocol.settings import Settings

S = TypeVar("S", bound=Settings)

POSITIONAL = "source"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return "OMNIPIPE_" + name.upper()


def fields(settings: type[Settings]) -> Iterator[tuple[str, FieldInfo]]:
    """Every field that holds a value, with groups flattened."""
    for name, field in settings.model_fields.items():
        if isinstance(field.default, Settings):
            yield from fields(type(field.default))
        else:
            yield name, field


def from_flags(settings: type[S], values: Mapping[str, object]) -> S:
    """Settings from flat values by field name. Those that are None or absent keep their default."""
    given: dict[str, object] = {}
    for name, field in settings.model_fields.items():
        if isinstance(field.default, Settings):
            given[name] = from_flags(type(field.default), values)
        elif values.get(name) is not None:
            given[name] = values[name]
    return settings.model_validate(given, by_alias=False, by_name=True)


def to_flags(settings: Settings) -> list[str]:
    """The arguments that give these settings.

    Defaults are left out, so that an older runtime starts unless it is asked for a newer setting.
    """
    flags, source = [], []
    for name, value, default in _values(settings):
        if name == POSITIONAL:
            source = ["--", str(value)]
        elif value == default:
            continue
        elif isinstance(value, bool):
            flags.append(flag(name if value else f"no_{name}"))
        else:
            items = value if isinstance(value, tuple) else (value,)
            flags += [f"{flag(name)}={_plain(item)}" for item in items]
    return flags + source


def _plain(value: object) -> str:
    """Durations take no exponent."""
    return format(Decimal(str(value)), "f") if isinstance(value, float) else str(value)


def _values(settings: Settings) -> Iterator[tuple[str, object, object]]:
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, Settings):
            yield from _values(value)
        else:
            yield name, value, field.default
