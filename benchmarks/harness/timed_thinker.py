"""`omnipipe`, with the CPU time inside Qwen3-Omni's vision encoder added up in a file."""

import os
import time
from collections.abc import Callable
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

    from omnipipe.models.common.patches.encoders import PatchProjection

    total = np.memmap(os.environ[FILE_VARIABLE], float, "w+", shape=1)

    def timed(forward: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            before, began = total[0], time.thread_time()  # so that a layer within one counts once
            output = forward(*arguments, **options)
            total[0] = before + time.thread_time() - began
            return output

        return call

    layers: list[Any] = [Encoder, PatchProjection]
    for layer in layers:
        layer.forward = timed(layer.forward)


if __name__ == "__main__":
    from omnipipe.cli.main import main

    _time_the_layers()
    main()
