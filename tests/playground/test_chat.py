"""The chat, on real SmolVLM2 where the answer matters, and on a script where its shape does."""

import json
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from testbed import samples
from testbed.samples import documents
from testbed.stack import eventually
from tests.playground.pages import ask, attach, count_sounds, details, ended, press, send, set_up
from tests.preprocessor.api.realtime.scripts import KEY, WEATHER

HTML = '<img src=x onerror="window.wasRun = true"><b>bold</b>'
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'


def test_a_photo_is_seen_and_a_second_question_finds_it_in_the_cache(visit, seeing):
    page = visit(seeing)
    set_up(page, temperature=0, max_tokens=24)
    attach(page, "photo.jpg", "image/jpeg", samples.photo("cat"))
    answer = ask(page, "What animal is this?")
    expect(answer.locator(".answer")).to_contain_text("cat", ignore_case=True)
    panel = details(answer)
    expect(panel.locator(".medium")).to_contain_text(
        re.compile(r"photo\.jpgdecoded and encoded now64 tokens · 1 tile of 512×512")
    )
    expect(panel.locator(".legend")).to_contain_text("prefill")
    expect(panel.locator(".frames img")).to_have_js_property("naturalWidth", 256)
    expect(details(ask(page, "What colour is it?"))).to_contain_text("from the embedding cache")


def test_only_what_the_model_can_do_is_offered(visit, seeing, speaking):
    page = visit(seeing)
    expect(page.locator("#abilities")).to_have_text(
        "This model takes text, pictures, PDFs, and videos."
    )
    expect(page.get_by_label("Speak")).to_be_hidden()
    press(page, "Settings")
    expect(page.locator("dialog [data-needs]:visible")).to_have_count(0)
    page = visit(speaking)
    expect(page.get_by_label("Speak")).to_be_visible()
    expect(page.locator("#voice option")).to_have_text(["ethan", "aiden", "chelsie"])


def test_a_videos_range_gives_frames_of_that_range(visit, speaking):
    page = visit(speaking)
    set_up(page)
    attach(page, "clock.mp4", "video/mp4", samples.clock_video(8, sound=True))
    page.get_by_placeholder("start").fill("4")
    page.get_by_placeholder("end").fill("6")
    panel = details(ask(page, "What time is it?"))
    expect(panel.locator(".medium").last).to_contain_text("2.0 s of sound")
    expect(panel.locator(".frames figure")).to_have_count(4)
    times = [float(each.split()[0]) for each in panel.locator(".frames p").all_inner_texts()]
    assert 4 <= min(times) < max(times) <= 6


@pytest.mark.parametrize("event", ["paste", "drop"])
def test_a_pasted_or_dropped_pdf_is_read_page_by_page(visit, speaking, event):
    page = visit(speaking)
    set_up(page)
    content = documents.pdf(*[documents.page(size=(side, side)) for side in (40, 50)])
    page.evaluate(
        """([type, bytes]) => {
          const files = new DataTransfer();
          files.items.add(new File([new Uint8Array(bytes)], "two.pdf"));
          const Kind = type === "paste" ? ClipboardEvent : DragEvent;
          document.dispatchEvent(new Kind(type, { clipboardData: files, dataTransfer: files }));
        }""",
        [event, list(content)],
    )
    panel = details(ask(page, ""))
    expect(panel.locator("strong")).to_have_text(["two.pdf, page 1", "two.pdf, page 2"])


def test_speech_plays_as_it_comes_and_stop_ends_the_request(visit, speaking, omni_thinker):
    page = visit(speaking)
    set_up(page)
    count_sounds(page)
    page.get_by_label("Speak").check()
    answer = send(page, "Say something.")
    eventually(lambda: page.evaluate("window.sounds") > 1)
    expect(answer).to_have_attribute("aria-busy", "true")
    page.keyboard.press("Escape")
    expect(ended(answer)).to_contain_text("Stopped.")
    eventually(lambda: speaking.metrics()("omnipipe_requests_in_flight") == 0)


def test_a_wrong_key_is_refused_in_the_servers_words_and_asked_for_again(visit, locked):
    page = visit(locked)
    for key in ("wrong", KEY):
        page.get_by_label("API key", exact=True).fill(key)
        page.keyboard.press("Enter")
        if key != KEY:
            expect(page.get_by_role("alert")).to_have_text("the API key is not valid")
    expect(page.locator("#model option")).to_have_text(["omni", "pirate (adapter)"])


def test_the_chosen_adapter_answers_and_retry_replaces_the_answer(unlocked, script):
    script.says("First.")
    ask(unlocked, "Hello?")
    script.says("Second.")
    unlocked.get_by_label("Model", exact=True).select_option("pirate")
    press(unlocked, "Retry")
    expect(unlocked.locator(".answer")).to_have_text(["Second."])
    assert [offer.adapter for offer in script.offers] == ["", "pirate"]
    assert script.prompt(1) == script.prompt(0)


def test_an_answer_is_not_sent_again_once_a_retry_that_failed_has_replaced_it(unlocked, script):
    script.says("Discarded.")
    ask(unlocked, "Hello?")
    set_up(unlocked, tools="not JSON")
    press(unlocked, "Retry")
    expect(unlocked.get_by_role("alert")).to_contain_text("not JSON")
    unlocked.get_by_label("Message").focus()
    set_up(unlocked, tools="")
    ask(unlocked, "Anybody there?")
    assert "Anybody there?" in script.prompt()
    assert "Discarded." not in script.prompt()


def test_reasoning_and_a_tool_call_are_set_apart_and_the_result_goes_back(unlocked, script):
    function = {key: WEATHER[key] for key in ("name", "parameters")}
    set_up(unlocked, tools=json.dumps([{"type": "function", "function": function}]))
    script.says(f"<think>\nI should look.\n</think>\n\nOne moment.\n{CALL}")
    answer = ask(unlocked, "Is it raining?")
    expect(answer.locator(".reasoning .text")).to_have_text("I should look.")
    expect(answer.locator(".answer")).to_have_text("One moment.")
    expect(answer.locator(".tool-call")).to_contain_text('weather{"city": "Paris"}')
    script.says("It is.")
    unlocked.get_by_label("The result of weather").fill("drizzle")
    unlocked.keyboard.press("Enter")
    expect(unlocked.locator(".answer").last).to_have_text("It is.")
    assert CALL in script.prompt()
    assert "<tool_response>\ndrizzle" in script.prompt()


def test_answers_and_file_names_are_never_read_as_html(unlocked, script):
    script.says(HTML)
    attach(unlocked, f"{HTML}.png", "image/png", samples.encoded(samples.quartered()))
    answer = ask(unlocked, HTML)
    expect(answer.locator(".answer")).to_have_text(HTML)
    expect(details(answer).locator("strong")).to_have_text(f"{HTML}.png")
    assert unlocked.locator("b, img[src=x]").count() == 0


def test_a_refused_file_is_named_and_the_message_can_be_edited(unlocked, script):
    script.says("Fine.")
    attach(unlocked, "notes.png", "image/png", b"not a picture")
    expect(ask(unlocked, "What is this?").get_by_role("alert")).to_contain_text("notes.png: ")
    press(unlocked, "Edit")
    press(unlocked, "Remove notes.png")
    expect(unlocked.get_by_label("Message")).to_have_value("What is this?")
    unlocked.keyboard.press("Enter")
    expect(unlocked.locator(".answer")).to_have_text(["Fine."])


@pytest.mark.parametrize(("language", "program"), [("curl", "sh"), ("Python", sys.executable)])
def test_the_copied_code_asks_the_same_question(unlocked, script, tmp_path, language, program):
    name, picture = "it's $a `b`.png", samples.encoded(samples.quartered())
    (tmp_path / name).write_bytes(picture)
    script.says("Four colours.")
    set_up(unlocked, system='Be "brief".', temperature=0.5)
    attach(unlocked, name, "image/png", picture)
    press(ask(unlocked, "What's $HOME `id` \\n?\nEOF\n猫"), f"Copy as {language}")
    expect(unlocked.get_by_role("dialog")).to_contain_text(f"Copied as {language}")
    code = unlocked.evaluate("navigator.clipboard.readText()")
    assert KEY not in code
    environment = os.environ | {"OMNIPIPE_API_KEY": KEY, "no_proxy": "127.0.0.1"}
    output = subprocess.check_output([program, "-c", code], cwd=tmp_path, env=environment)
    assert b"Four colours." in output
    on_the_page, copied = script.offers
    assert (copied.prompt, copied.sampling.temperature) == (on_the_page.prompt, 0.5)


def test_nothing_runs_off_the_side_of_a_phone(unlocked, script):
    unlocked.set_viewport_size({"width": 340, "height": 640})
    script.says("x" * 300)
    attach(unlocked, "y" * 200 + ".mp4", "video/mp4", samples.clock_video(8))
    expect(details(ask(unlocked, "z" * 300)).locator(".frames")).to_be_visible()
    widths = "[document.body, document.querySelector('.scroller')].map((each) => each.scrollWidth)"
    assert max(unlocked.evaluate(widths)) <= 340
