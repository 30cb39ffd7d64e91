"""Serves Qwen3-Omni, measures it, and checks its answers against transformers. Prints a report.

Speech is measured on a second start, with a short context so that the talker has room.
Exits with 1 if a check fails. Any other flag goes to the thinker, as in
--engine-args=--mem-fraction-static=0.9.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx
import torch

from benchmarks import speech
from benchmarks.harness.client import Endpoint
from benchmarks.rows import Row, table
from benchmarks.serving import rates
from omnipipe.checkpoint import obtain
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.settings import ModelSettings
from testbed import random_weights, sglang_cpu
from testbed.references import chats, full_size
from testbed.stack import Stack, eventually

MODEL = "Qwen/Qwen3-Omni-30B-A3B-Instruct"
TOLERANCES = {"float32": chats.TOLERANCE, "bfloat16": 0.25}
"""That for bfloat16 is an estimate: no real weights have been run."""
_START_SECONDS = 3600
_FOR_SPEECH = (
    *("--speech", f"--max-requests={2 * max(speech.CALLERS)}", "--context-length=4096"),
    *("--image-max-pixels=262144", "--video-max-pixels=262144", "--tower-batch-tokens=1024"),
)
_RESULTS = Path(__file__).resolve().parents[2] / ".cache/gpu-check"
_REPORT = _RESULTS / "report.md"


class NotStartedError(Exception):
    """Holds the end of the thinker's log."""


def main() -> int:
    options, thinker = _parser().parse_known_args()
    if (wanted := options.gpus + options.speech_gpus) > (seen := torch.cuda.device_count()):
        sys.exit(f"gpu-check: this needs {wanted} GPUs, but CUDA sees {seen}")
    options.dtype = options.dtype or ("bfloat16" if options.gpus else "float32")
    thinker += [f"--engine={options.engine}", f"--gpus={options.gpus}", f"--dtype={options.dtype}"]
    _RESULTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_RESULTS) as scratch:
        if options.random_weights:
            _say("Writing random weights")
            title, folder = f"Qwen3-Omni, {options.random_weights}, random weights", Path(scratch)
            random_weights.write(folder, options.random_weights == "full")
        else:
            title, folder = options.model, _download(options.model)
        _REPORT.write_text("")
        _report(f"# {title}", _machine(wanted), f"Thinker: `{' '.join(thinker)}`")
        passed = _check(folder, thinker, options)
    print(f"\n{_REPORT.read_text()}This report is in {_REPORT}")
    return int(not passed)


def _check(folder: Path, thinker: Sequence[str], options: argparse.Namespace) -> bool:
    _say(f"Starting both tiers. Their logs and the report will be in {_RESULTS}")
    try:
        with _serving(folder, thinker, options.gpus) as stack:
            chats_to_ask = [] if options.random_weights else options.chat or full_size.CHATS
            answered = full_size.answers(stack, chats_to_ask)
            if options.rounds:
                _say("Measuring")
                speed = _speed(stack, options.rounds, options.at_once)
                _report(f"## Speed, with {options.at_once} at once for rates", speed)
    except NotStartedError as error:
        sys.exit(f"{error}\ngpu-check: the thinker did not start")
    spoke = not (options.rounds and options.speech_frames) or _speech(folder, thinker, options)
    return (not answered or _parity(folder, answered, options)) and spoke


def _speech(folder: Path, thinker: Sequence[str], options: argparse.Namespace) -> bool:
    _say("Starting again, with speech")
    flags = [*_FOR_SPEECH, f"--speech-gpus={options.speech_gpus}"]
    _report(f"## Speech, of up to {options.speech_frames} frames", f"With `{' '.join(flags)}`")
    try:
        with _serving(folder, [*flags, *thinker], options.gpus, "speech-") as stack:
            endpoint, frames = Endpoint(f"{stack.url}/v1", stack.model), options.speech_frames
            speech.measure(endpoint, 1, 1, frames)  # to warm the preprocessor up
            runs = [speech.measure(endpoint, n, options.rounds, frames) for n in speech.CALLERS]
    except NotStartedError as error:
        _report("**The thinker did not start with speech.**", f"```\n{error}\n```")
        return False
    _report(_figures([row for rows in runs for row in rows]))
    return True


def _parity(folder: Path, answered: object, options: argparse.Namespace) -> bool:
    _say("Loading transformers, now that the thinker has stopped")
    tolerance = TOLERANCES[options.dtype] if options.tolerance is None else options.tolerance
    verdicts = list(full_size.verdicts(folder, answered, options.dtype, options.gpus))
    passed: int = sum(verdict.holds(tolerance) for verdict in verdicts)
    _report(
        "## Parity with transformers",
        _table(verdicts, tolerance),
        f"**{passed} of {len(verdicts)} passed**: equal ids and positions, pixels within "
        f"{full_size.LEAST_DECIBELS} dB, and log-probabilities within {tolerance}.",
    )
    return passed == len(verdicts)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "make gpu-check ARGS=", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name or a folder")
    parser.add_argument(
        "--random-weights",
        nargs="?",
        const="full",
        choices=("full", "tiny"),
        help="measure a model of this size that needs no download, and skip the parity check",
    )
    parser.add_argument("--gpus", type=int, default=1, help="0 runs on the CPU")
    parser.add_argument("--engine", choices=("sglang", "transformers"), default="sglang")
    parser.add_argument("--dtype", choices=TOLERANCES, help="default: bfloat16 on a GPU")
    parser.add_argument("--tolerance", type=float, help=f"default: {TOLERANCES}")
    parser.add_argument("--chat", choices=full_size.CHATS, action="append", help="default: all")
    parser.add_argument("--rounds", type=_from(0), default=3, help="of each speed; 0 skips")
    parser.add_argument("--at-once", type=_from(1), default=4, help="requests in flight, for rates")
    parser.add_argument("--speech-frames", type=_from(0), default=100, help="an answer; 0 skips")
    parser.add_argument("--speech-gpus", type=int, default=0, help="1: a GPU for the talker")
    return parser


def _from(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be at least {least}")
        return int(text)

    return count


def _download(model: str) -> Path:
    settings = ModelSettings(source=model)
    try:
        if (family := family_of(obtain(settings, weights=False)).name) != "qwen3_omni":
            sys.exit(f"gpu-check: {model} is of the family {family}; this checks Qwen3-Omni")
        _say(f"Getting the weights of {model}")
        return obtain(settings, weights=True).folder
    except StartError as error:
        sys.exit(f"gpu-check: {error}")


@contextlib.contextmanager
def _serving(folder: Path, thinker: Sequence[str], gpus: int, name: str = "") -> Iterator[Stack]:
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(torch.get_num_threads()))}
    stack = Stack(folder, thinker=thinker, env=threads | ({} if gpus else sglang_cpu.environment()))

    def settled() -> bool:
        with contextlib.suppress(httpx.TransportError):
            return bool(stack.thinker.http.get("/readyz").is_success)
        return stack.thinker.process.poll() is not None

    def keep_logs() -> None:
        (_RESULTS / f"{name}preprocessor.log").write_text(stack.preprocessor.log())
        (_RESULTS / f"{name}thinker.log").write_text(stack.thinker.log())

    # A tier prints the end of its log as it stops, which is no part of the report.
    with contextlib.redirect_stdout(None), contextlib.ExitStack() as cleaning:
        cleaning.callback(keep_logs)
        with contextlib.ExitStack() as starting:
            starting.callback(stack.preprocessor.stop)
            starting.callback(stack.thinker.stop)
            # Real weights take longer to load than a Stack waits.
            eventually(settled, _START_SECONDS, "the thinker")
            if stack.thinker.process.poll() is not None:
                raise NotStartedError(stack.thinker.log()[-4000:].strip())
            starting.pop_all()
        with stack:
            yield stack


def _speed(stack: Stack, rounds: int, at_once: int) -> str:
    endpoint = Endpoint(f"{stack.url}/v1", stack.model)
    rows = rates.compare(endpoint, None, rounds, at_once)
    rows += [rates.generating(endpoint, rounds, streams) for streams in sorted({1, at_once})]
    return _figures(rows)


def _figures(rows: Sequence[Row]) -> str:
    # With no peer and no target, only the measure and our own figure have anything in them.
    lines = (line.split("|") for line in table(rows).splitlines())
    return "\n".join(f"|{cells[1]}|{cells[4]}|" for cells in lines)


def _machine(gpus: int) -> str:
    # From the driver's files: asking CUDA would take memory from the thinker.
    names = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))[:gpus]
    cards = [name.read_text().partition("\n")[0].removeprefix("Model:").strip() for name in names]
    packages = (f"{name} {version(name)}" for name in ("omnipipe", "torch", "transformers"))
    return ", ".join([*cards, f"{len(os.sched_getaffinity(0))} CPU cores", *packages])


def _table(verdicts: Sequence[Any], tolerance: float) -> str:
    lines = [
        "| chat | tokens | ids | positions | pixels | log-probabilities | top five | result |",
        "|---" * 8 + "|",
    ]
    for each in verdicts:
        cells = [
            each.chat,
            str(each.prompt_tokens),
            *("equal" if same else "differ" for same in (each.same_ids, each.same_positions)),
            "" if each.decibels is None else f"{each.decibels:.0f} dB",
            *(f"±{gap:.2g}" for gap in (each.gap, each.top_five_gap)),
            "passed" if each.holds(tolerance) else "**failed**",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _report(*paragraphs: str) -> None:
    """As it goes, so that a late failure loses nothing that was measured."""
    with _REPORT.open("a") as file:
        file.writelines(f"{paragraph}\n\n" for paragraph in paragraphs)


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
