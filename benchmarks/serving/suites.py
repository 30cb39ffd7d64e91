"""The end-to-end benchmarks of `make bench`, which start their own servers."""

import os
import tempfile
from pathlib import Path

from benchmarks.harness import checkpoint, servers
from benchmarks.harness.client import Endpoint
from benchmarks.rows import Row
from benchmarks.serving import breakdown, rates, reuse, streams
from omnipipe.protocol.settings import DEFAULT_MODEL
from testbed.stack import Stack

ROUNDS = 3
_AT_ONCE = 4


def shrunken() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder)
        checkpoint.write(model)
        with servers.omnipipe_on_sglang(model) as stack:
            ours = servers.like_sglang(stack)
            with servers.sglang(model) as peer:
                rows = rates.compare(ours, peer, ROUNDS, _AT_ONCE)
            return [
                *rows,
                *breakdown.by_process(stack, ours, ROUNDS, _AT_ONCE),
                *reuse.second_question(stack, ROUNDS),
                *streams.gaps(stack, ours, ROUNDS),
                *streams.hop(stack, model, ROUNDS),
                streams.relay(stack, ROUNDS),
                *reuse.arithmetic(ours),
            ]


def real_weights() -> list[Row]:
    threads = {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    with (
        Stack(DEFAULT_MODEL, thinker=["--engine=transformers", "--gpus=0"], env=threads) as stack,
        servers.transformers_serve(DEFAULT_MODEL, threads) as peer,
    ):
        return reuse.real_weights(Endpoint(f"{stack.url}/v1", stack.model), peer, 3)
