"""Calls from the page. The microphone says one sentence every seven seconds or so."""

import json
import re
from urllib.request import urlopen

from PIL import Image
from playwright.sync_api import expect

from testbed.stack import eventually
from tests.playground.pages import count_sounds, details, press, set_up
from tests.preprocessor.api.realtime.scripts import KEY

AUTHORISED = {"authorization": f"Bearer {KEY}"}
ANSWERS = "#transcript .model .text"


def dial(page, show="nothing"):
    """The events that the page sends, as they go."""
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda text: sent.append(text)))
    press(page, "Call")
    page.locator("#picture").select_option(label=show)
    press(page, "Start call")
    return lambda kind: [event for event in map(json.loads, sent) if event["type"] == kind]


def test_a_call_hears_sees_speaks_and_is_interrupted(visit, speaking):
    page = visit(speaking)
    set_up(page)
    count_sounds(page)
    sent = dial(page, "my camera")
    expect(page.get_by_text("Interrupted.").first).to_be_visible()
    assert page.evaluate("window.sounds") > 0
    assert sent("conversation.item.truncate")[0]["audio_end_ms"] > 0
    expect(page.locator(ANSWERS).first).not_to_be_empty()
    expect(page.locator("#transcript [role=alert]")).to_have_count(0)
    assert speaking.metrics()("omnipipe_media_total", kind="image") > 0
    expect(details(page.locator("#transcript .model").first)).to_contain_text("Your voice")

    press(page, "Hang up")
    expect(page.get_by_label("What the model sees")).to_be_hidden()
    eventually(lambda: speaking.metrics()("omnipipe_calls_open") == 0)


def test_both_sides_are_written_down_in_a_call_with_a_key(unlocked, script):
    script.says("<b>Once upon a time.</b>", seconds=0.5)
    dial(unlocked)
    for side in ("user", "model"):  # the script is also what transcribes
        expect(unlocked.locator(f"#transcript .{side} .text").first).to_have_text(
            "<b>Once upon a time.</b>"
        )


def test_the_settings_hold_in_a_call_too(unlocked, script):
    script.says("Hello.", seconds=0.1)
    set_up(unlocked, temperature=0.25, max_tokens=7)
    press(unlocked, "Settings")
    unlocked.locator("#reasoning").select_option(label="off")
    press(unlocked, "Done")
    sent = dial(unlocked)
    expect(unlocked.locator(ANSWERS).first).to_have_text("Hello.")
    expect(unlocked.locator("#transcript [role=alert]")).to_have_count(0)
    assert sent("session.update")[0]["session"]["reasoning"] == {"effort": "none"}
    asked = {(offer.sampling.temperature, offer.sampling.max_tokens) for offer in script.offers}
    assert (0.25, 7) in asked  # the others are transcriptions


def test_a_key_that_a_browser_cannot_send_in_a_call_is_explained_and_not_shown(unlocked):
    unlocked.route("**/v1/models", lambda asked: asked.continue_(headers=AUTHORISED))
    unlocked.evaluate("sessionStorage.setItem('omnipipe-api-key', 'c2VjcmV0==')")
    dial(unlocked)
    expect(unlocked.locator("#transcript")).to_contain_text("an API key that has =")
    expect(unlocked.locator("#transcript")).not_to_contain_text("c2VjcmV0")


def test_a_failed_answer_is_shown_and_the_call_goes_on(unlocked, script):
    script.says("Once", ends=False)
    dial(unlocked)
    expect(unlocked.locator("#transcript [role=alert]").first).to_contain_text("thinker failed")
    script.says("Again.", seconds=0.1)
    expect(unlocked.locator(ANSWERS).last).to_have_text("Again.")


def test_a_model_that_does_not_hear_is_typed_to_and_names_what_the_camera_shows(visit, seeing):
    page = visit(seeing)
    set_up(page, temperature=0, max_tokens=24)
    sent = dial(page, "my camera")
    eventually(lambda: page.wait_for_timeout(20) or sent("conversation.item.create"))
    page.locator("#picture").select_option(label="nothing")
    page.get_by_label("Type to the model").fill("What animal is this?")
    page.keyboard.press("Enter")
    expect(page.locator(ANSWERS)).to_contain_text("cat", ignore_case=True)
    assert not sent("input_audio_buffer.append")

    panel = details(page.locator("#transcript .model"))
    expect(panel).to_contain_text("prefill")
    frames = len(sent("conversation.item.create")) - 1  # the other item is the question
    expect(panel.locator("figure")).to_have_text([re.compile(r"^\d+ tokens")] * frames)
    expect(panel.locator("img").first).to_have_js_property("naturalWidth", 160)


def test_a_shared_screen_is_sent_larger_than_a_camera_and_reaches_the_model(visit, speaking):
    page = visit(speaking)
    set_up(page)
    sent = dial(page, "my screen")
    eventually(lambda: page.wait_for_timeout(20) or sent("conversation.item.create"))
    url = sent("conversation.item.create")[0]["item"]["content"][0]["image_url"]
    assert 640 < Image.open(urlopen(url)).width <= 1280
    page.get_by_label("Type to the model").fill("What is on my screen?")
    page.keyboard.press("Enter")
    details(page.locator("#transcript .model").last)  # by now, a later answer may be the last
    expect(page.locator("#transcript .details[open] img").first).to_be_visible()
