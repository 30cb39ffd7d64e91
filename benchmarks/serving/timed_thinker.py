"""`omnipipe`, with the CPU time inside Qwen3-Omni's vision encoder added up in a file."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

FILE_VARIABLE = "LAYER_SECONDS_FILE"


def layer_seconds(file: Path) -> float:
    return float(np.fromfile(file)[0])


def _time_the_layers() -> None:
    from transformers.models.qwen3_omni_moe.modeling_qwen3_omni_moe import (
        Qwen3OmniMoeVisionEncoder as Encoder,
    )

    total, forward = np.memmap(os.environ[FILE_VARIABLE], float, "w+", shape=1), Encoder.forward

    def timed(*arguments: Any, **options: Any) -> Any:
        began = time.thread_time()
        output = forward(*arguments, **options)
        total[0] += time.thread_time() - began
        return output

    Encoder.forward = timed  # type: ignore[method-assign]


if __name__ == "__main__":
    from omnipipe.cli.main import main

    _time_the_layers()
    main()
