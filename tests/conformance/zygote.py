"""Imports what a thinker needs once, then forks an `omnipipe thinker` for each line of its input.

Importing is nine tenths of a start with a tiny checkpoint. A line is the JSON of a log's path and a
command's arguments, and is answered with a process id. tests/thinker covers a start from nothing.
"""

import gc
import importlib
import json
import multiprocessing
import os
import sys

from omnipipe.cli.main import main


def preload(engine):
    modules = ["omnipipe.thinker.loader", "omnipipe.thinker.server.lifecycle"]
    modules += ["omnipipe.models.common.language_model", "transformers.models.llama.modeling_llama"]
    if engine == "sglang":
        os.environ.update(SGLANG_USE_CPU_ENGINE="1", TORCH_COMPILE_DISABLE="1")
        modules += ["omnipipe.thinker.engines.sglang.engine"]
        modules += ["sglang.srt.model_executor.model_runner"]
        # Its scheduler would be spawned, and import everything again.
        multiprocessing.set_start_method("fork")
        multiprocessing.set_start_method = lambda *_, **__: None
    for name in modules:
        importlib.import_module(name)
    gc.freeze()


def fork_on_request():
    """Returns only in a child, with its command line in place."""
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)
        preload(sys.argv[1])
        children = []
        for line in sys.stdin:
            if child := os.fork():
                children.append(child)
                print(child, file=replies)
                continue
            log, *sys.argv[1:] = json.loads(line)
            os.setsid()
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 1)
            os.dup2(1, 2)
            return
    for child in children:
        os.waitpid(child, 0)
    os._exit(0)


if __name__ == "__main__":
    fork_on_request()
    main()
