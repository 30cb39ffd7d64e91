"""Checking the calls that a model chose to make against the schemas of their strict tools."""

import contextlib
import signal
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from omnipipe.preprocessor.output.delta import Delta, by_call
from omnipipe.preprocessor.workers.pool import Pool
from omnipipe.preprocessor.workers.scheduler import Cost
from omnipipe.prompt.syntax import ToolCallDelta
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.units import MiB

CPU_SECONDS = 2.0
"""A schema's patterns and alternatives can take exponential time."""

_COST = Cost(0.05, 64 * MiB)


class StrictCalls:
    """Keeps an answer's calls until its end. `schemas` are JSON, by their tool's name."""

    def __init__(self, schemas: Mapping[str, str]) -> None:
        self._schemas = schemas
        self._parts: list[ToolCallDelta] = []

    def add(self, delta: Delta) -> None:
        if self._schemas:
            self._parts += delta.calls

    async def check(self, last: Delta, pool: Pool) -> None:
        calls = by_call(self._parts)
        if last.call_is_cut and last.finish_reason == "length":
            calls = calls[:-1]  # the finish reason says that it is incomplete
        if calls := [call for call in calls if call.name in self._schemas]:
            await pool.run(partial(check_calls, calls, self._schemas), _COST)


def check_calls(calls: Sequence[ToolCallDelta], schemas: Mapping[str, str]) -> None:
    """Call it on a process's main thread, since its time limit is a signal."""
    with _cpu_limit():
        for call in calls:
            if fault := _fault(call, msgspec.json.decode(schemas[call.name])):
                message = (
                    f"the model's call of the strict tool {call.name!r} does not fit its "
                    f'parameters: {fault[:300]}. Ask again, or set tool_choice to "required"'
                )
                raise RequestError(message, "invalid_tool_call", 422)


def _fault(call: ToolCallDelta, schema: dict[str, Any]) -> str | None:
    try:
        arguments = msgspec.json.decode(call.arguments)
    except (msgspec.DecodeError, RecursionError) as error:
        return str(error)
    try:
        kind = validator_for({"$schema": str(schema.get("$schema"))}, Draft202012Validator)
        kind.check_schema(schema)
        # With a registry of its own, a validator fetches no reference.
        fault = best_match(kind(schema, registry=Registry()).iter_errors(arguments))
    except SchemaError as error:
        why = error.message
    except Unresolvable as error:
        why = f"the reference {error.ref!r} is not inside it"
    except RecursionError:
        why = "it refers to itself without end"
    else:
        return f"at {fault.json_path}, {fault.message}" if fault else None
    message = f"the schema of {call.name!r} cannot be checked: {why[:300]}"
    raise RequestError(message, "invalid_value", param="tools")


@contextlib.contextmanager
def _cpu_limit() -> Iterator[None]:
    def give_up(*_: object) -> NoReturn:
        message = f"checking the calls against their schemas took over {CPU_SECONDS:g} s"
        raise RequestError(message, "limit_exceeded", param="tools")

    earlier = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
