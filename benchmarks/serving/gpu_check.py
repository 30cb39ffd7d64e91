"""Serves Qwen3-Omni, measures it, and checks its answers against transformers. Prints a report.

Exits with 1 if a check fails. Any other flag goes to the thinker, as in
--engine-args=--mem-fraction-static=0.9.
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx
import torch

from benchmarks.rows import table
from benchmarks.serving import rates
from benchmarks.serving.client import Endpoint
from omnipipe.checkpoint import obtain
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.settings import ModelSettings
from testbed import sglang_cpu
from testbed.references import chats, full_size
from testbed.stack import Stack, eventually

MODEL = "Qwen/Qwen3-Omni-30B-A3B-Instruct"
TOLERANCES = {"float32": chats.TOLERANCE, "bfloat16": 0.25}
"""That for bfloat16 is an estimate: no real weights have been run."""
_START_SECONDS = 3600
_RESULTS = Path(__file__).resolve().parents[2] / ".cache/gpu-check"
_REPORT = _RESULTS / "report.md"


def main() -> int:
    options, thinker = _parser().parse_known_args()
    if options.gpus > (seen := torch.cuda.device_count()):
        sys.exit(f"gpu-check: --gpus is {options.gpus}, but CUDA sees {seen}")
    dtype = options.dtype or ("bfloat16" if options.gpus else "float32")
    tolerance = TOLERANCES[dtype] if options.tolerance is None else options.tolerance
    thinker += [f"--engine={options.engine}", f"--gpus={options.gpus}", f"--dtype={dtype}"]
    folder = _download(options.model)
    _RESULTS.mkdir(parents=True, exist_ok=True)
    _REPORT.write_text("")

    _report(f"# {options.model}", _machine(options.gpus), f"Thinker: `{' '.join(thinker)}`")
    _say(f"Starting both tiers. Their logs and the report will be in {_RESULTS}")
    with _serving(folder, thinker, options.gpus) as stack:
        _say("Asking the parity suite's questions")
        answered = full_size.answers(stack, options.chat or full_size.CHATS)
        if options.rounds:
            _say("Measuring")
            speed = _speed(stack, options.rounds, options.at_once)
            _report(f"## Speed, with {options.at_once} at once for rates", speed)

    _say("Loading transformers, now that the thinker has stopped")
    verdicts = list(full_size.verdicts(folder, answered, dtype, options.gpus))
    passed = sum(verdict.holds(tolerance) for verdict in verdicts)
    _report(
        "## Parity with transformers",
        _table(verdicts, tolerance),
        f"**{passed} of {len(verdicts)} passed**: equal ids and positions, pixels within "
        f"{full_size.LEAST_DECIBELS} dB, and log-probabilities within {tolerance}.",
    )
    print(f"\n{_REPORT.read_text()}This report is in {_REPORT}")
    return int(passed < len(verdicts))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "make gpu-check ARGS=", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--model", default=MODEL, help="a Hugging Face name or a folder")
    parser.add_argument("--gpus", type=int, default=1, help="0 runs on the CPU")
    parser.add_argument("--engine", choices=("sglang", "transformers"), default="sglang")
    parser.add_argument("--dtype", choices=TOLERANCES, help="default: bfloat16 on a GPU")
    parser.add_argument("--tolerance", type=float, help=f"default: {TOLERANCES}")
    parser.add_argument("--chat", choices=full_size.CHATS, action="append", help="default: all")
    parser.add_argument("--rounds", type=_from(0), default=3, help="of each speed; 0 skips")
    parser.add_argument("--at-once", type=_from(1), default=4, help="requests in flight, for rates")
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
def _serving(folder: Path, thinker: Sequence[str], gpus: int) -> Iterator[Stack]:
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(torch.get_num_threads()))}
    stack = Stack(folder, thinker=thinker, env=threads | ({} if gpus else sglang_cpu.environment()))

    def settled() -> bool:
        with contextlib.suppress(httpx.TransportError):
            return bool(stack.thinker.http.get("/readyz").is_success)
        return stack.thinker.process.poll() is not None

    def keep_logs() -> None:
        (_RESULTS / "preprocessor.log").write_text(stack.preprocessor.log())
        (_RESULTS / "thinker.log").write_text(stack.thinker.log())

    # A tier prints the end of its log as it stops, which is no part of the report.
    with contextlib.redirect_stdout(None), contextlib.ExitStack() as cleaning:
        cleaning.callback(keep_logs)
        with contextlib.ExitStack() as starting:
            starting.callback(stack.preprocessor.stop)
            starting.callback(stack.thinker.stop)
            # Real weights take longer to load than a Stack waits.
            eventually(settled, _START_SECONDS, "the thinker")
            if stack.thinker.process.poll() is not None:
                sys.exit(f"{stack.thinker.log()[-4000:]}\ngpu-check: the thinker did not start")
            starting.pop_all()
        with stack:
            yield stack


def _speed(stack: Stack, rounds: int, at_once: int) -> str:
    endpoint = Endpoint(f"{stack.url}/v1", stack.model)
    rows = rates.compare(endpoint, None, rounds, at_once)
    rows += [rates.generating(endpoint, rounds, streams) for streams in sorted({1, at_once})]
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
            *(f"±{gap:.2g}" for gap in (each.gap, each.rivals_gap)),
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
