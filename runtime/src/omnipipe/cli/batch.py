"""`omnipipe batch`: many questions at once, from a folder or JSONL to JSONL.

The output is also the record of progress. Each result is appended as it comes, and a later run
keeps the answers and asks the rest again.
"""

import hashlib
import json
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import msgspec
from rich import progress
from rich.console import Console

from omnipipe.cli.client import UNREACHABLE, ChatClient
from omnipipe.cli.question import Question, relative_to
from omnipipe.cli.terminal import printable
from omnipipe.protocol.errors import RequestError

Id = str | int

_RETRY_SECONDS = (1, 2, 4, 8, 16, 32)
"""The waits while the server answers that it is full."""
_FAILS_EVERY_QUESTION = (UNREACHABLE, "invalid_api_key", "no_thinker", "unknown_route")


class _Line(msgspec.Struct):
    """A line of the input. Its other fields go into the request as they are."""

    id: Id | None = None
    question: str | None = None
    files: str | list[str] = []
    system: str | None = None


class _Result(msgspec.Struct):
    """What a later run reads of a line of the output."""

    id: Id
    request_hash: str
    error: object = None


@dataclass(frozen=True)
class _Job:
    id: Id
    question: Question
    """Its paths are relative to `folder`, so that the input may be moved between runs."""
    folder: Path

    @property
    def request_hash(self) -> str:
        asked = json.dumps(asdict(self.question), sort_keys=True)
        return hashlib.sha256(asked.encode()).hexdigest()[:16]


def run(client: ChatClient, source: Path, output: Path, shared: Question, at_once: int) -> bool:
    """`shared` is what the flags ask of every job. Returns whether all have an answer."""
    try:
        found = _in_folder(source, output, shared) if source.is_dir() else _in_jsonl(source, shared)
        jobs = _by_id(found, source)
        answered = _resume(output, jobs)
        pending = [job for job in jobs.values() if job.id not in answered]
        failed = cut = 0
        with output.open("ab") as file, _progress_bar() as bar, ThreadPool(at_once) as threads:
            task = bar.add_task("", total=len(jobs), completed=len(jobs) - len(pending))
            for result in threads.imap_unordered(partial(_ask, client), pending):
                file.write(msgspec.json.encode(result) + b"\n")
                file.flush()
                bar.advance(task)
                cut += result.get("finish_reason") == "length"
                if "error" in result:
                    failed += 1
                    bar.console.out(printable(f"{result['id']}: {result['error']['message']}"))
    except OSError as error:
        raise RequestError(str(error.strerror), param=str(error.filename or output)) from None
    counts = [f"{len(jobs) - failed} of {len(jobs)} answered in {output}"]
    counts += [f"{len(jobs) - len(pending)} by an earlier run"] * (len(pending) < len(jobs))
    counts += [f"{cut} cut short (see length_limit)"] * bool(cut)
    counts += [f"{failed} failed, which the same command tries again"] * bool(failed)
    print("; ".join(counts), file=sys.stderr)
    return not failed


def _in_folder(folder: Path, output: Path, shared: Question) -> Iterator[_Job]:
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if path.is_file() and not is_hidden and path.resolve() != output.resolve():
            readable = name.as_posix().encode(errors="backslashreplace").decode()
            yield _Job(readable, replace(shared, sources=[name.as_posix()]), folder)


def _in_jsonl(file: Path, shared: Question) -> Iterator[_Job]:
    with file.open("rb") as lines:
        for number, text in enumerate(lines, 1):
            if not text.strip():
                continue
            try:
                yield _job(json.loads(text), number, file.parent, shared)
            except (ValueError, msgspec.ValidationError) as error:
                reason = error.msg if isinstance(error, json.JSONDecodeError) else error
                message = f"not a JSON object with a question, files or messages: {reason}"
                raise RequestError(message, param=f"{file}, line {number}") from None


def _job(given: object, number: int, folder: Path, shared: Question) -> _Job:
    fields = msgspec.convert(given, dict[str, Any])
    if "custom_id" in fields:  # a line of OpenAI's Batch API
        fields = {"id": fields["custom_id"], **msgspec.convert(fields.get("body"), dict[str, Any])}
    line = msgspec.convert(fields, _Line)
    rest = {name: value for name, value in fields.items() if name not in _Line.__struct_fields__}
    if "max_tokens" in rest:  # under its newer name, which would otherwise win
        rest["max_completion_tokens"] = rest.pop("max_tokens")
    question = replace(
        shared,
        text=shared.text if line.question is None else line.question,
        sources=[line.files] if isinstance(line.files, str) else line.files,
        system=shared.system if line.system is None else line.system,
        fields={**shared.fields, **rest},
    )
    if "messages" in rest and (question.text or question.sources or question.system):
        raise ValueError("it has messages, so it can take no question, files or system prompt")
    if not ("messages" in rest or question.text or question.sources):
        raise ValueError(f"its fields are {', '.join(fields) or 'none'}")
    return _Job(number if line.id is None else line.id, question, folder)


def _by_id(found: Iterator[_Job], source: Path) -> dict[Id, _Job]:
    jobs: dict[Id, _Job] = {}
    for job in found:
        if jobs.setdefault(job.id, job) is not job:
            raise RequestError(f"two lines have the id {job.id!r}", param=str(source))
    if not jobs:
        raise RequestError("it holds nothing to ask about", param=str(source))
    return jobs


def _resume(output: Path, jobs: Mapping[Id, _Job]) -> set[Id]:
    """The ids that have an answer. Removes the failures that will be tried again."""
    before = output.read_bytes() if output.is_file() else b""
    kept, answered = [], set()
    for number, line in enumerate(before.splitlines(keepends=True), 1):
        try:
            result = msgspec.json.decode(line, type=_Result)
        except msgspec.DecodeError as error:
            is_torn = not line.endswith(b"\n") and not isinstance(error, msgspec.ValidationError)
            if not line.strip() or (is_torn and b'{"id":'.startswith(line[:6])):
                continue  # a run was killed while it wrote this
            message = f"line {number} was not written by `omnipipe batch`; name another output"
            raise RequestError(message, param=str(output)) from None
        if job := jobs.get(result.id):
            if result.error:
                continue
            if result.request_hash != job.request_hash:
                message = f"it answers {job.id!r} for another question or other options; "
                raise RequestError(message + "name another output", param=str(output))
            answered.add(job.id)
        kept.append(line.rstrip() + b"\n")
    if (after := b"".join(kept)) != before:
        rewritten = output.with_name(f".{output.name}.new")
        rewritten.write_bytes(after)
        rewritten.replace(output)
    return answered


def _ask(client: ChatClient, job: _Job) -> dict[str, Any]:
    head = {"id": job.id, "request_hash": job.request_hash}
    sources = [relative_to(job.folder, source) for source in job.question.sources]
    question = replace(job.question, sources=sources)
    try:
        body = question.body()
        with question.naming_files():
            reply = _complete_patiently(client, body)
    except RequestError as error:
        if error.code in _FAILS_EVERY_QUESTION:
            raise RequestError(f"{error} (the same command goes on from here)") from None
        return head | {"error": {"message": str(error), "code": error.code}}
    first, *others = map(_flattened, reply["choices"])
    return head | first | ({"other_choices": others} if others else {}) | {"usage": reply["usage"]}


def _flattened(choice: Mapping[str, Any]) -> dict[str, Any]:
    fields = {**choice["message"], **choice}
    dropped = ("role", "content", "index", "message")
    rest = {name: value for name, value in fields.items() if value and name not in dropped}
    return {"answer": fields["content"], **rest}


def _complete_patiently(client: ChatClient, body: Mapping[str, object]) -> dict[str, Any]:
    for seconds in _RETRY_SECONDS:
        try:
            return client.complete(body)
        except RequestError as error:
            if error.status not in (429, 503) or error.code in _FAILS_EVERY_QUESTION:
                raise
        time.sleep(seconds)
    return client.complete(body)


def _progress_bar() -> progress.Progress:
    return progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, highlight=False),
    )
