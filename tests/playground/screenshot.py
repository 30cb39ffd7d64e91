"""Rewrites the README's picture of the playground: `python -m tests.playground.screenshot`."""

from playwright.sync_api import expect, sync_playwright

from omnipipe.protocol.settings import DEFAULT_MODEL
from testbed import needs, samples
from testbed.stack import Tier, eventually
from tests.playground.conftest import QUIET
from tests.playground.pages import ask, attach, details, set_up

with Tier("serve", DEFAULT_MODEL, "--video-max-frames=6") as server, sync_playwright() as driver:
    eventually(lambda: "ready at" in server.log(), 300)
    browser = driver.chromium.launch(executable_path=needs.program("chromium"), args=QUIET)
    page = browser.new_page(viewport={"width": 960, "height": 860})
    page.goto(server.url)
    set_up(page, temperature=0, max_tokens=60)
    attach(page, "clip.mp4", "video/mp4", samples.footage(6, size=(480, 320)))
    panel = details(ask(page, "What animal is this, and what colour are its eyes?"))
    expect(panel.locator(".frames")).to_be_visible()
    page.screenshot(path=needs.ROOT / "docs/guides/playground.png")
