"""What the playground asks of the API: a model's abilities, an answer's details, and `/inspect`."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from testbed import samples
from testbed.samples.videos import read_clock
from tests.preprocessor.asking import answered, body, new_picture, part, post, refused

pytestmark = pytest.mark.slow


def test_a_models_card_says_what_it_can_answer_with(front):
    (card,) = answered(front.http.get("/v1/models"))["data"]
    assert card["output_modalities"] == ["text", "audio"]
    assert card["voices"] == ["ethan", "aiden", "chelsie"]
    assert card["supports"] == ["reasoning", "tools"]


def test_details_say_what_each_medium_cost_and_whether_the_thinker_had_it(front):
    old, new = part("image", new_picture()), part("image", new_picture((128, 64)))
    assert "details" not in answered(post(front, old))
    reply = answered(post(front, old, new, return_details=True))
    details = reply["details"]
    assert details["prompt_tokens"] == reply["usage"]["prompt_tokens"]
    assert [(m["place"], m["cached"], m["tokens"], m["width"]) for m in details["media"]] == [
        ("messages[0].content[0]", True, 4, 64),
        ("messages[0].content[1]", False, 8, 128),
    ]
    assert min(details["stage_seconds"][stage] for stage in ("decode", "towers", "prefill")) > 0


def test_inspect_shows_the_frames_of_an_answer_and_asks_no_thinker(front):
    video = part("video", samples.clock_video(8, sound=True))
    video["video_url"]["url"] += "#t=4,6"
    details = answered(post(front, video, return_details=True))["details"]
    asked = front.metrics()("omnipipe_requests_received_total")
    inspection = answered(front.http.post("/inspect", json=body(video)))
    assert front.metrics()("omnipipe_requests_received_total") == asked

    thumbnails, none = (medium.pop("thumbnails") for medium in inspection["media"])
    assert [medium | {"cached": False} for medium in inspection["media"]] == details["media"]
    assert none == []
    files = (io.BytesIO(base64.b64decode(url.partition(",")[2])) for url in thumbnails)
    shown = [read_clock(np.asarray(Image.open(file))) for file in files]
    assert shown == [int(time) for time in inspection["media"][0]["timestamps"]]
    assert {4, 5} <= set(shown) <= {4, 5, 6}


def test_a_preprocessor_has_no_page_unless_it_is_turned_on(front):
    for path in ("/", "/playground/main.js"):
        refused(front.http.get(path), 404, "unknown_route")
