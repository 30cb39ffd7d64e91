"""Real SGLang on a machine with no GPU, and without its compiled CPU kernels."""

import os
from pathlib import Path

KERNELS = Path(__file__).parent / "kernels"


def environment():
    """The variables to add for a process that runs `--engine sglang` on the CPU."""
    paths = [str(KERNELS), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}
