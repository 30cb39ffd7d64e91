"""Compiling a schema, and a program that tries to: it reads one and prints what is wrong with it.

A schema can exhaust the compiler's stack, memory or time, none of which a thread would survive.
This module imports nothing of ours, so that the program starts quickly.
"""

import json
import resource
import sys
import threading

from llguidance import LLMatcher, LLParserLimits

CPU_SECONDS = 5
MEMORY_BYTES = 1024**3
_STACK_BYTES = 1024**2
"""Less than any thread of a thinker has."""

LIMITS = LLParserLimits(verbose_errors=False)


def grammar_of(schema: str) -> str:
    """Raises ValueError for what is not a JSON object."""
    if not isinstance(parsed := json.loads(schema, parse_constant=_refuse), dict):
        raise ValueError("it must be a JSON object")
    parsed.pop("x-guidance", None)  # with which a schema could have its keywords ignored
    # Given a free choice of white space, a model may write nothing else.
    return LLMatcher.grammar_from_json_schema(
        parsed, {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    )


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _report(schema: bytes) -> None:
    try:
        fault = LLMatcher.validate_grammar(grammar_of(schema.decode()), limits=LIMITS)
    except (ValueError, RecursionError) as error:
        fault = str(error)
    print(json.dumps(fault))


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_report, args=[sys.stdin.buffer.read()]).start()


if __name__ == "__main__":
    main()
