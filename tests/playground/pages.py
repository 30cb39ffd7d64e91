"""What a visitor does on the page."""

from playwright.sync_api import expect


def attach(page, name, media_type, content):
    with page.expect_file_chooser() as chooser:
        press(page, "Attach")
    chooser.value.set_files({"name": name, "mimeType": media_type, "buffer": content})


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def set_up(page, **settings):
    expect(page.get_by_label("Message")).to_be_focused()
    press(page, "Settings")
    for name, value in settings.items():
        page.locator("#" + name.replace("_", "-")).fill(str(value))
    press(page, "Done")


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")
    return page.locator("#messages > .message").last


def ask(page, text):
    """The answer's element, once it has ended."""
    return ended(send(page, text))


def ended(answer):
    expect(answer).to_have_attribute("aria-busy", "false")
    return answer


def details(answer):
    answer.locator(".details summary").click()
    return answer.locator(".details")


def count_sounds(page):
    """`window.sounds` then counts the chunks that the page hands to the speaker."""
    page.evaluate(
        """() => {
          const start = AudioBufferSourceNode.prototype.start;
          window.sounds = 0;
          AudioBufferSourceNode.prototype.start = function (...when) {
            window.sounds += this.context.state === "running";
            start.apply(this, when);
          };
        }"""
    )
