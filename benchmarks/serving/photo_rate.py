"""New photos a second beside SGLang's server, by our client and by SGLang's own load tool."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import psutil

from benchmarks.harness import checkpoint, servers, workloads
from benchmarks.harness.client import Endpoint, Json
from benchmarks.harness.processes import cpu_seconds_of, family
from benchmarks.rows import Row, table
from benchmarks.serving import rates
from testbed import needs, sglang_cpu

ROUNDS = 3
PHOTOS = 40
_AT_ONCE = 4
_TARGET = 2

_Talks = Sequence[Sequence[list[Json]]]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.write(model := Path(folder))
        with servers.omnipipe_on_sglang(model) as stack, servers.sglang(model) as peer:
            sides = servers.like_sglang(stack), peer
            thinker, *engine = family(stack.thinker)
            front, *behind = _peer_processes()
            parts = {
                "omnipipe's preprocessor": family(stack.preprocessor),
                "omnipipe's thinker, with the vision encoder": [thinker],
                "omnipipe's engine, with the language model": engine,
                "SGLang's HTTP and preprocessing": [front],
                "SGLang's scheduler, with the whole model": behind,
            }
            # This warms both up, and fails unless their prompts are equally long.
            rates.alternate(sides, rates.Load("photos", workloads.photo, 8, at_once=_AT_ONCE), 1)
            before = _cpu_ms(parts)
            rows = [
                _rates("our client", sides, _by_our_client),
                _rates("SGLang's load tool", sides, partial(_by_sglangs_tool, model)),
            ]
            spent = {name: ms - before[name] for name, ms in _cpu_ms(parts).items()}
    photos = len(rows) * ROUNDS * PHOTOS
    return rows + [
        Row(f"CPU for each of those photos: {name}", "ms", [ms / photos], None)
        for name, ms in spent.items()
    ]


def _rates(client: str, sides: Sequence[Endpoint], run: Callable[[Endpoint, _Talks], float]) -> Row:
    """In a round both sides get the same photos, and they take turns to go first."""
    found: list[list[float]] = [[], []]
    for number in range(ROUNDS):
        talks = [list(workloads.turns(1, workloads.photo())) for _ in range(PHOTOS)]
        for side in (number % 2, 1 - number % 2):
            found[side].append(run(sides[side], talks))
    measure = f"requests a second, new 1.2 MP photos, by {client}"
    return Row(measure, "/s", found[0], _TARGET, found[1], sides[1].name, "higher")


def _by_our_client(endpoint: Endpoint, talks: _Talks) -> float:
    bodies = [[endpoint.body(talk[0], rates.ANSWER_TOKENS)] for talk in talks]
    began = time.perf_counter()
    return len(asyncio.run(endpoint.converse(bodies, _AT_ONCE))) / (time.perf_counter() - began)


def _by_sglangs_tool(model: Path, endpoint: Endpoint, talks: _Talks) -> float:
    with tempfile.TemporaryDirectory() as folder:
        requests, results = Path(folder, "requests.jsonl"), Path(folder, "results.jsonl")
        requests.write_text("\n".join(json.dumps({"messages": talk[0]}) for talk in talks))
        # The tool looks for the chat template in the tokenizer's file, not the processor's.
        tokenizer = shutil.copytree(model, Path(folder, "tokenizer"))
        template = json.loads((model / "chat_template.json").read_text())["chat_template"]
        (tokenizer / "chat_template.jinja").write_text(template)
        command = [sys.executable, "-m", "sglang.benchmark.server_traffic", "--backend=vllm-chat"]
        command += [f"--base-url={endpoint.url.removesuffix('/v1')}", f"--model={endpoint.model}"]
        command += [f"--tokenizer={tokenizer}", "--dataset-name=openai"]
        command += [f"--dataset-path={requests}"]
        command += [f"--num-prompts={len(talks)}", f"--sharegpt-output-len={rates.ANSWER_TOKENS}"]
        command += [f"--max-concurrency={_AT_ONCE}", f"--output-file={results}", "--disable-tqdm"]
        command += ["--warmup-requests=0"]  # it would warm up with a photo that it then times
        subprocess.run(command, env=_tool_environment(), stdout=subprocess.DEVNULL, check=True)
        result = json.loads(results.read_text())
    if result["completed"] != len(talks):
        raise RuntimeError(f"{endpoint.url} answered {result['completed']} of {len(talks)}")
    return float(result["request_throughput"])


@cache
def _tool_environment() -> dict[str, str]:
    """The tool imports `datasets`, which is large and which nothing else here needs."""
    folder, pins = needs.ROOT / ".cache/benchmarks/load-tool", "requirements/constraints.txt"
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        install += [f"--target={folder}", f"--constraint={needs.ROOT / pins}"]
        subprocess.run([*install, "datasets", "multiprocess", "pandas", "pyarrow"], check=True)
    paths = os.pathsep.join([sglang_cpu.environment()["PYTHONPATH"], str(folder)])
    return {**os.environ, "PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}


def _peer_processes() -> list[psutil.Process]:
    children = psutil.Process().children()
    (server,) = (each for each in children if "sglang.launch_server" in each.cmdline())
    return [server, *server.children(recursive=True)]


def _cpu_ms(parts: dict[str, list[psutil.Process]]) -> dict[str, float]:
    return {name: 1000 * sum(cpu_seconds_of(p.pid) for p in part) for name, part in parts.items()}


if __name__ == "__main__":
    print(table(measure()))
