"""The commands, run as a person runs them."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import wave
from typing import Literal

import psutil
import pydantic
import pytest
from PIL import Image

from omnipipe.cli.terminal import printable
from omnipipe.protocol.errors import StartFailure
from testbed import samples
from testbed.stack import Tier, ended, eventually
from tests.preprocessor.asking import body, part


class Sighting(pydantic.BaseModel):
    animal: Literal["dog", "cat", "bird"]
    indoors: bool


def omnipipe(*arguments):
    command = [sys.executable, "-m", "omnipipe", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "omnipipe", *map(str, arguments)]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in trace.splitlines()}


@pytest.fixture
def clip(tmp_path):
    file = tmp_path / "clip"
    file.write_bytes(samples.clock_video(3, size=(320, 180), sound=True))
    return file


def test_inspect_reports_and_saves_what_the_model_would_get(tiny_omni, clip, tmp_path):
    out = tmp_path / "new" / "out"
    report = json.loads(
        omnipipe("inspect", clip, "--model", tiny_omni, "--json", "--save", out).stdout
    )
    planned = report["planned"]
    assert report["kind"] == "video"
    assert report["source"] == {"width": 320, "height": 180, "seconds": 3.0}
    assert planned["frames"] == len(planned["timestamps"]) == len(list(out.glob("frame-*"))) == 6
    assert Image.open(out / "frame-005.png").size == (planned["width"], planned["height"])
    assert report["tokens"] > 3 * planned["width"] * planned["height"] // 32**2  # and the sound
    with wave.open(str(out / "audio.wav")) as sound:
        assert sound.getnframes() / sound.getframerate() == pytest.approx(3, abs=0.05)


def test_inspect_takes_a_kind_and_options(tiny_omni, clip):
    heard = omnipipe("inspect", clip, "--model", tiny_omni, "--as", "audio", "--json")
    assert json.loads(heard.stdout)["source"] == {"seconds": pytest.approx(3, abs=0.05)}
    flags = ["--video-max-frames=4", "--no-use-audio-in-video"]
    seen = omnipipe("inspect", clip, "--model", tiny_omni, *flags).stdout
    assert "4 frames" in seen
    assert "sound" not in seen
    part = omnipipe("inspect", clip, "--model", tiny_omni, "--start=0:01", "--end=2.5", "--json")
    assert json.loads(part.stdout)["range"] == {"start": 1, "end": 2.5}


def test_help_and_inspect_load_no_torch(tiny_omni, clip):
    assert not {"numpy", "torch"} & imported_by("serve", "--help")
    loaded = imported_by("inspect", clip, "--model", tiny_omni)
    assert "av" in loaded
    assert not {"torch", "transformers"} & loaded


def test_a_file_that_is_no_medium_is_named(tiny_omni):
    for command in (["inspect", __file__, "--model", tiny_omni], ["ask", "What?", __file__]):
        result = omnipipe(*command)
        assert result.returncode == 1
        assert result.stderr.startswith(f"omnipipe: {__file__}: ")


@pytest.mark.parametrize(
    "flag",
    [
        "--max-media=0",
        "--max-body-bytes=lots",
        "--thinkers=a:b",
        "--allowed-hosts=http://a",
        "--api-keys=/absent",
        "--scratch=/absent",
    ],
)
def test_a_bad_setting_is_named_in_one_line(tiny_omni, flag):
    result = omnipipe("preprocessor", tiny_omni, flag)
    assert result.returncode == StartFailure.BAD_SETTINGS
    assert result.stderr.splitlines()[-1].startswith(f"omnipipe: {flag.partition('=')[0]}: ")
    assert "Traceback" not in result.stderr


def test_serve_says_when_its_port_is_taken_or_its_model_is_missing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = omnipipe("serve", f"--port={taken.getsockname()[1]}")
    assert "Address already in use" in result.stderr
    result = omnipipe("serve", tmp_path / "absent", "--port=0")
    assert result.returncode == StartFailure.MODEL_NOT_FOUND
    assert "absent" in result.stderr


def test_ask_says_when_no_server_is_there():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        result = omnipipe("ask", "Hello?", f"--url=127.0.0.1:{reserved.getsockname()[1]}")
    assert result.returncode == 1
    assert "Is the server running?" in result.stderr


def test_a_models_text_cannot_drive_the_terminal():
    assert printable("a\x1b[2Jb\r\n\tc\x9b") == "a\ufffd[2Jb\n\tc\ufffd"


@pytest.mark.slow
def test_serve_answers_ask_about_a_real_photo_and_ctrl_c_leaves_nothing(clip, tmp_path):
    cat, sound = tmp_path / "cat.jpg", tmp_path / "sound.wav"
    cat.write_bytes(samples.photo("cat"))
    sound.write_bytes(samples.tone(1))
    model = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    with Tier("serve", model, "--engine=transformers", env={"OMP_NUM_THREADS": "2"}) as server:
        eventually(lambda: f"ready at {server.url}/v1" in server.log(), 400)
        answer = omnipipe(
            "ask", "What animal is this?", cat, "--url", server.url, "--max-tokens=20"
        )
        assert "cat" in answer.stdout.lower()
        deaf = omnipipe("ask", "What is this?", cat, sound, "--url", f"{server.url}/v1/")
        assert deaf.stderr.startswith(f"omnipipe: {sound}: {model} does not take audio")
        mute = omnipipe("ask", "Hello?", "--url", server.url, f"--speak={tmp_path}/answer.wav")
        assert "does not speak" in mute.stderr

        question = body(part("image", cat.read_bytes()), model=model, max_tokens=40)
        reply = server.client.chat.completions.parse(**question, response_format=Sighting)
        assert reply.choices[0].message.parsed.animal == "cat"

        family = psutil.Process(server.process.pid).children(recursive=True)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
        eventually(lambda: all(map(ended, family)), 10)
        assert "Traceback" not in server.log()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_serve_stopped_while_loading_leaves_nothing(tiny_omni, number):
    server = Tier("serve", tiny_omni, "--engine=transformers")
    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        eventually(lambda: "serving" in server.log())
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert len(family) >= 2
        server.process.send_signal(number)
        eventually(lambda: all(map(ended, family)))
