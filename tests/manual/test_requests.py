"""The manual's requests work as written, on a tiny Qwen3-Omni."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed import needs, samples
from testbed.stack import Tier
from tests.manual.pages import examples

pytestmark = pytest.mark.slow

ADDRESS = "127.0.0.1:8000"
REQUESTS = [
    example
    for example in examples("sh")
    if example.words[0] == "curl"
    or example.words[:2] in (["omnipipe", "ask"], ["omnipipe", "inspect"], ["omnipipe", "batch"])
]


@pytest.fixture(scope="module")
def server(tiny_omni, omni_thinker):
    flags = (f"--thinkers={omni_thinker.address}", "--default-max-tokens=2", "--workers=1")
    with Tier("preprocessor", tiny_omni, *flags, "--video-max-frames=4") as preprocessor:
        yield preprocessor


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_omni):
    """A reader's folder, with what the examples name."""
    folder = tmp_path_factory.mktemp("reader")
    (folder / "cat.jpg").write_bytes(samples.photo("cat"))
    (folder / "talk.m4a").write_bytes(samples.tone(0.5))
    for name in ("clip.mp4", "clip.mov"):
        (folder / name).write_bytes(samples.clock_video(1, size=(160, 96), sound=True))
    (folder / "photos").mkdir()
    (folder / "photos/cat.jpg").symlink_to(folder / "cat.jpg")
    (folder / "Qwen").mkdir()
    (folder / "Qwen/Qwen3-Omni-30B-A3B-Instruct").symlink_to(tiny_omni)
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / ".curlrc").write_text("fail-with-body\n")
    return folder


def test_the_python_examples_run_one_after_another(server, home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setenv("no_proxy", "*")
    names = {}
    for example in examples("python"):
        exec(compile(example.text.replace(ADDRESS, server.address), example.place, "exec"), names)
    assert (home / "hello.mp3").stat().st_size
    assert names["rows"].size


@pytest.mark.parametrize("example", REQUESTS, ids=str)
def test_a_command_that_asks_gets_an_answer(server, home, example):
    needs.program("curl")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OMNIPIPE_URL": server.url,
        "CURL_HOME": str(home),
        "HF_HUB_OFFLINE": "1",
        "no_proxy": "*",
    }
    command = ["bash", "-euo", "pipefail", "-c", example.text.replace(ADDRESS, server.address)]
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    if "batch" in example.words:
        assert '"answer"' in (home / "answers.jsonl").read_text()
    else:
        assert done.stdout
