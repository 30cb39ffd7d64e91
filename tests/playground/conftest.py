"""Chromium, whose microphone and camera play files, and the servers whose page it opens."""

import contextlib
import wave

import pytest
from playwright.sync_api import expect, sync_playwright

from omnipipe.protocol.settings import DEFAULT_MODEL
from testbed import needs, samples
from testbed.samples.speech import silence, spoken
from testbed.stack import Tier
from tests.preprocessor.api.realtime.scripts import KEY, Script
from tests.preprocessor.scripted import Scripted

expect.set_options(timeout=120_000)
QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    (camera := folder / "camera.mjpeg").write_bytes(samples.photo("cat", (320, 240)) * 30)
    with wave.open(str(microphone := folder / "microphone.wav"), "wb") as sound:
        sound.setparams((1, 2, 24000, 0, "NONE", ""))
        sound.writeframes(silence(1) + spoken("story") + silence(4))  # Chromium repeats it
    devices = (
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}",
        f"--use-file-for-fake-video-capture={camera}",
    )
    with sync_playwright() as playwright:
        program = needs.program("chromium")
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET, *devices])


@pytest.fixture
def visit(browser):
    """Opens a server's page. A script error, or a request to another host, fails the test."""
    faults, contexts = [], []

    def visit(server, **options):
        clipboard = ["clipboard-read", "clipboard-write"]
        contexts.append(browser.new_context(permissions=clipboard, **options))
        page, own = contexts[-1].new_page(), (server.url, f"blob:{server.url}", "data:")
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.goto(server.url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="session")
def seeing():
    """Real SmolVLM2, started as a user would."""
    flags = ("--engine=transformers", "--image-max-pixels=262144", "--video-max-frames=3")
    with Tier("serve", DEFAULT_MODEL, *flags, env={"OMP_NUM_THREADS": "2"}) as server:
        yield server


@pytest.fixture(scope="session")
def speaking(tiny_omni, omni_thinker):
    flags = (f"--thinkers={omni_thinker.address}", "--playground", "--default-max-tokens=16")
    with Tier("preprocessor", tiny_omni, *flags) as preprocessor:
        yield preprocessor


@pytest.fixture(scope="session")
def scripted():
    with contextlib.closing(Scripted()) as thinker:
        yield thinker


@pytest.fixture
def script(scripted):
    yield (script := Script(scripted))
    script.go_on.set()


@pytest.fixture(scope="session")
def locked(tiny_omni, scripted, tmp_path_factory):
    """It has an API key, an adapter, and a thinker that says what the script says."""
    (keys := tmp_path_factory.mktemp("keys") / "keys").write_text(KEY)
    flags = (f"--thinkers={scripted.address}", f"--api-keys={keys}", "--served-name=omni")
    with Tier("preprocessor", tiny_omni, *flags, "--playground", "--adapters=pirate=/a") as tier:
        yield tier


@pytest.fixture
def unlocked(visit, locked):
    """The page of `locked`, once its key is given."""
    page = visit(locked)
    page.get_by_label("API key", exact=True).fill(KEY)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message")).to_be_focused()
    return page
