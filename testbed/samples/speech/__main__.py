"""Synthesises the sentences. It needs `espeak-ng`."""

import io
import subprocess

import av

from testbed.samples.speech import FOLDER, SENTENCES

for name, text in SENTENCES.items():
    # Without commas, so that a sentence has no pause that could end a turn.
    command = ["espeak-ng", "-v", "en-us", "-s", "165", "--stdout", text.replace(",", "")]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    with av.open(io.BytesIO(wav)) as source, av.open(FOLDER / f"{name}.opus", "w") as file:
        stream = file.add_stream("libopus", 24000, layout="mono", bit_rate=24_000)
        for frame in [*source.decode(audio=0), None]:
            file.mux(stream.encode(frame))
