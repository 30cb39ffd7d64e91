"""Spoken sentences, which a voice detector takes for speech as it would no tone or noise.

The files were synthesised with eSpeak NG 1.51. To write them anew, run this package as a module.
"""

from functools import cache
from pathlib import Path

import av
import numpy as np

SENTENCES = {
    "hello": "Hello there, how are you today?",
    "weather": "What is the weather like in Paris?",
    "story": "Please tell me a long story about a lighthouse.",
    "stop": "Wait, stop talking now.",
    "picture": "What do you see in this picture?",
    "thanks": "Thank you and goodbye.",
}
FOLDER = Path(__file__).parent


@cache
def spoken(name, rate=24000, take=0):
    """The sentence as mono PCM16, with no silence around it. Each take has other samples."""
    resampler = av.AudioResampler("s16", "mono", rate)
    with av.open(FOLDER / f"{name}.opus") as file:
        frames = [
            out for frame in [*file.decode(audio=0), None] for out in resampler.resample(frame)
        ]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    loud = np.flatnonzero(np.abs(samples) > 200)
    return (samples[loud[0] : loud[-1]] * (1 - take % 4000 / 10_000)).astype("<i2").tobytes()


def silence(seconds, rate=24000):
    return bytes(2 * round(seconds * rate))
