"""How loud a sound is from moment to moment, to find its pauses."""

from collections.abc import Iterable

import numpy as np

from omnipipe.media.audio.mixing import Samples

STEP = 0.01
"""The seconds that each level covers."""
RATE = 16000
_SAMPLES = round(STEP * RATE)


def levels(blocks: Iterable[Samples]) -> Samples:
    """The RMS of each whole step of these samples, which are at RATE."""
    found, pending = [np.empty(0, np.float32)], np.empty(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        steps, pending = np.split(pending, [len(pending) // _SAMPLES * _SAMPLES])
        found.append(np.sqrt(np.square(steps).reshape(-1, _SAMPLES).mean(axis=1)))
    return np.concatenate(found)
