"""Time ranges, `file` parts and a part's own options, through the API and `omnipipe inspect`."""

from base64 import b64encode

import numpy as np
import pytest

from testbed import samples
from testbed.samples import QUADRANT_COLOURS, documents
from testbed.stack import Tier
from tests.media.asking import inspected
from tests.media.audio.test_audio import sounding
from tests.media.test_time_ranges import clock
from tests.preprocessor.asking import answered, first_logprob, part, post, refused

pytestmark = pytest.mark.slow

SMALL = {"image_max_pixels": 2**14, "video_max_pixels": 2**12}
PAGES = [documents.painted_page(np.roll(QUADRANT_COLOURS, n, 0), (64, 48)) for n in range(3)]


@pytest.fixture(scope="module")
def front(tiny_omni, omni_thinker):
    flags = (f"--thinkers={omni_thinker.address}", "--served-name=omni", "--max-media=5")
    with Tier("preprocessor", tiny_omni, *flags) as tier:
        yield tier


def url(content):
    return "data:application/octet-stream;base64," + b64encode(content).decode()


def file(content, fragment=""):
    return {"type": "file", "file": {"filename": "any.pdf", "file_data": url(content) + fragment}}


def tokens(front, *parts, **fields):
    return answered(post(front, *parts, **fields))["usage"]["prompt_tokens"]


def test_a_range_of_a_sound_is_answered_as_that_part_alone_is(front):
    wave = samples.noise_samples(6)
    alone = first_logprob(front, part("audio", samples.sound(wave[32000:64000])))
    whole = samples.sound(wave)
    for ranged in (
        part("audio", whole) | {"audio_start": 2, "audio_end": 4},
        part("audio", url(whole) + "#t=npt:0:00:02,4"),
        file(whole, "#t=2,4"),
    ):
        assert first_logprob(front, ranged) == pytest.approx(alone, abs=1e-5)
    assert first_logprob(front, file(whole, "#t=1,3")) != pytest.approx(alone, abs=1e-5)


def test_each_range_of_a_video_has_its_own_answer_and_costs_its_own_length(front):
    def ranged(start, end):
        return part("video", clock()) | {"video_start": start, "video_end": end}

    late = first_logprob(front, ranged(20, 22), **SMALL)
    assert first_logprob(front, part("video", url(clock()) + "#t=20,22"), **SMALL) == pytest.approx(
        late, abs=1e-5
    )
    assert first_logprob(front, ranged(10, 12), **SMALL) != pytest.approx(late, abs=1e-5)
    short = part("video", samples.clock_video(2, size=(64, 48), sound=True))
    assert tokens(front, ranged(20, 22), **SMALL) == pytest.approx(
        tokens(front, short, **SMALL), abs=1
    )
    response = post(front, ranged(40, 50))
    assert "the video is only 30 s long" in refused(response, 400, "invalid_time_range")
    assert response.json()["error"]["param"] == "messages[0].content[0]"


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("image", samples.photo("cat", (64, 64))),
        ("audio", samples.noise(1)),
        ("video", samples.clock_video(1, sound=True)),
    ],
    ids=["image", "audio", "video"],
)
def test_a_file_part_is_whatever_it_holds(front, kind, content):
    typed = first_logprob(front, part(kind, content), **SMALL)
    assert first_logprob(front, file(content), **SMALL) == pytest.approx(typed, abs=1e-5)


def test_a_pdf_is_answered_as_pictures_of_its_pages_and_each_is_sent_once(front):
    def sent():
        return front.metrics()("omnipipe_wire_bytes_total", kind="image")

    colours = (np.roll(QUADRANT_COLOURS, n, 0) for n in range(3))
    pictures = [part("image", samples.encoded(samples.quartered(128, 96, c))) for c in colours]
    as_pictures, before = first_logprob(front, *pictures), sent()

    assert first_logprob(front, file(documents.pdf(*PAGES))) == pytest.approx(as_pictures, abs=1e-4)
    assert sent() - before == 3 * 128 * 96 * 3
    answered(post(front, part("audio", samples.tone()), file(documents.pdf(*PAGES))))
    assert sent() - before == 3 * 128 * 96 * 3


def test_a_pdf_that_cannot_be_shown_gets_400(front):
    three = file(documents.pdf(*PAGES))
    assert "6 media" in refused(post(front, three, three), 400, "limit_exceeded")
    for content, said in ((documents.locked(*PAGES), "password"), (b"%PDF-1.7\n1 0", "damaged")):
        assert said in refused(post(front, file(content)), 400, "invalid_media")
    as_image = post(front, part("image", documents.pdf(*PAGES)))
    assert "`file` part" in refused(as_image, 400, "invalid_media")


def test_a_parts_own_options_hold_for_it_alone(front):
    picture = part("image", samples.photo("cat", (256, 256)))
    both = tokens(front, picture, picture)
    assert tokens(front, picture | {"max_pixels": 64 * 64}, picture) == both - 64 + 4


def test_inspect_shows_a_range(tiny_omni, tmp_path):
    (tmp_path / "clip").write_bytes(clock())
    report, frames, sound = inspected(f"{tmp_path}/clip#t=20,23", "video", tiny_omni, tmp_path)
    assert (report["source"]["seconds"], report["range"]) == (30, {"start": 20, "end": 23})
    assert report["planned"]["timestamps"] == [20, 20.6, 21.2, 21.8, 22.4, 23]
    assert [samples.read_index(frame) for frame in frames] == list(range(200, 231, 6))
    np.testing.assert_allclose(sounding(sound), [1, 2], atol=0.05)


def test_inspect_shows_a_pdfs_pages(tiny_omni, tmp_path):
    (tmp_path / "document").write_bytes(documents.pdf(*PAGES))
    report, frames, _ = inspected(tmp_path / "document", None, tiny_omni, tmp_path)
    assert (report["kind"], report["tokens"]) == ("pdf", 36)
    assert [page["planned"] for page in report["pages"]] == [
        {"width": 128, "height": 96, "frames": 1}
    ] * 3
    for number, frame in enumerate(frames):
        np.testing.assert_allclose(
            samples.quadrants(frame), np.roll(QUADRANT_COLOURS, number, 0), atol=1
        )
    assert len(frames) == 3
