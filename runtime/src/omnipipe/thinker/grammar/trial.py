"""Translating a grammar for llguidance, and a program that reads one and prints what is wrong.

A grammar can exhaust the compiler's stack, memory or time, none of which a thread would survive.
This module imports nothing of ours, so that the program starts quickly.
"""

import json
import re
import resource
import sys
import threading
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher, LLParserLimits, grammar_from

CPU_SECONDS = 5
MEMORY_BYTES = 1024**3
_STACK_BYTES = 1024**2
"""Less than any thread of a thinker has."""
# Given a free choice of white space, a model may write nothing else.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

LIMITS = LLParserLimits(verbose_errors=False)


def translated(source: bytes, added_tokens: Mapping[str, int]) -> str:
    """`source` is the JSON of a `protocol.prompt.Grammar`, or of a JSON Schema's text.

    Raises ValueError for some of what is wrong with it; the compiler finds the rest.
    """
    match json.loads(source):
        case str(schema):
            return LLMatcher.grammar_from_json_schema(_styled(schema))
        case {"type": "Regex", "pattern": pattern}:
            return LLMatcher.grammar_from_regex(pattern)
        case {"type": "Choice", "options": options}:
            return LLMatcher.grammar_from_lark(f"start: {' | '.join(map(_json, options))}")
        case {"type": "Ebnf", "text": text}:
            return grammar_from("ebnf", text)
        case {"type": "CallBody"} as call:
            return LLMatcher.grammar_from_lark(f"start: body\n{_body(call)}")
        case calls_or_json:
            return LLMatcher.grammar_from_lark(_calls_or_json(calls_or_json, added_tokens))


def _calls_or_json(fields: Mapping[str, Any], added_tokens: Mapping[str, int]) -> str:
    opening, closing, separator = (
        _literal(fields[name] or "", added_tokens) for name in ("opening", "closing", "separator")
    )
    more = "" if fields["separator"] is None else f"({separator} call)*"
    return (
        f"start: answer | call {more}\n"
        f"call: {opening} body {closing}\n"
        f"answer: %json {_styled(fields['schema'])}\n"
        f"{_body(fields['call_schema'])}\n"
    )


def _body(call: str | Mapping[str, Any]) -> str:
    if isinstance(call, str):
        return f"body: %json {_styled(call)}"
    schemas = (f"json_{n}: %json {_styled(schema)}" for n, schema in enumerate(call["schemas"]))
    return "\n".join((call["rules"], *schemas))


def _literal(text: str, added_tokens: Mapping[str, int]) -> str:
    """Lark for a fixed text. An added token in it, such as <tool_call>, stays one token."""
    names = sorted((name for name in added_tokens if name in text), key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, names))})", text) if names else [text]
    return " ".join(f"<[{added_tokens[p]}]>" if p in names else _json(p) for p in parts if p)


def _styled(schema: str) -> str:
    if not isinstance(parsed := json.loads(schema, parse_constant=_refuse), dict):
        raise ValueError("it must be a JSON object")
    # This replaces the schema's own options, with which it could have its keywords ignored.
    return json.dumps(parsed | {"x-guidance": _JSON_STYLE})


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _report(source: bytes) -> None:
    try:
        fault = LLMatcher.validate_grammar(translated(source, {}), limits=LIMITS)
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
