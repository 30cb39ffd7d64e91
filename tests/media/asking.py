"""A file through the `omnipipe inspect` command, and through the API."""

import json
import wave
from base64 import b64encode

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from omnipipe.cli.main import app


def inspected(path, kind, model, folder):
    """What the command prints, and the frames and the sound that it saves."""
    arguments = ["inspect", str(path), f"--model={model}", *[f"--as={kind}"] * bool(kind)]
    result = CliRunner().invoke(app, [*arguments, "--json", f"--save={folder}"])
    assert result.exit_code == 0, result.output
    frames = [np.asarray(Image.open(path)) for path in sorted(folder.glob("frame-*.png"))]
    sound = None
    if (folder / "audio.wav").exists():
        with wave.open(str(folder / "audio.wav")) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32767
    return json.loads(result.stdout), frames, sound


def asked(client, path, kind, **options):
    url = "data:application/octet-stream;base64," + b64encode(path.read_bytes()).decode()
    part = {"type": f"{kind}_url", f"{kind}_url": {"url": url}}
    return client.chat.completions.create(
        model="omni",
        messages=[{"role": "user", "content": [part]}],
        max_tokens=2,
        temperature=0,  # a sampled token could end the answer
        extra_body={"return_token_ids": True} | options,
    )
