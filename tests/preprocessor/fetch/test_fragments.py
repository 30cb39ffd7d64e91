from base64 import b64encode
from math import inf, nan

import pytest

from omnipipe.media.time_range import ALL, TimeRange
from omnipipe.preprocessor.fetch.fragments import split_range
from omnipipe.preprocessor.fetch.sources import parse_source, split_frames
from omnipipe.protocol.errors import RequestError

URL = "https://media.example/talk.mp4?t=5"


@pytest.mark.parametrize(
    ("fragment", "start", "end"),
    [
        ("t=60,80", 60, 80),
        ("t=60", 60, inf),
        ("t=,80", 0, 80),
        ("t=npt:60.5,80.", 60.5, 80),
        ("t=npt:,80.25", 0, 80.25),
        ("t=01:00,1:20.5", 60, 80.5),
        ("t=0:01:00,101:02:03", 60, 363723),
        ("t=npt%3A60%2C80", 60, 80),
        ("%74=60,80", 60, 80),
        ("track=audio&t=1,2&t=60,80", 60, 80),
    ],
)
@pytest.mark.parametrize("source", [URL, "file:///media/talk.mp4", "data:video/mp4;base64,AAAA"])
def test_every_form_of_normal_play_time_is_read(source, fragment, start, end):
    assert split_range(f"{source}#{fragment}") == (source, TimeRange(start, end))


@pytest.mark.parametrize("source", [URL, f"{URL}#chapter", f"{URL}#start=3", "/media/take#2.mp4"])
def test_other_fragments_are_left_alone(source):
    assert split_range(source) == (source, ALL)


def test_the_parts_fields_give_a_range_and_may_repeat_the_urls():
    assert split_range(URL, 60, None) == (URL, TimeRange(60))
    assert split_range(f"{URL}#t=,80", None, 80) == (URL, TimeRange(0, 80))


@pytest.mark.parametrize(
    ("fragment", "fields", "said"),
    [
        *[
            (f"#t={value}", (), "write seconds or")
            for value in ("", ",", "60,", "-5", "1m30s", "1,2,3", "1:60", "1e3", "smpte:0:01:00")
        ],
        ("#t=80,60", (), "ends at 60 s, which is not after its start at 80 s"),
        ("#t=60,60", (), "not after its start"),
        ("", (None, 0), "not after its start"),
        ("", (-1, None), "must be 0 or later"),
        ("", (nan, None), "must be 0 or later"),
        ("#t=60,80", (10, 20), "different time ranges"),
    ],
)
def test_a_bad_range_is_refused_with_the_reason(fragment, fields, said):
    with pytest.raises(RequestError, match=said) as refusal:
        split_range(URL + fragment, *fields)
    assert refusal.value.code == "invalid_time_range"


@pytest.mark.parametrize("comma", [",", ", ", ",\n"])
@pytest.mark.parametrize("count", [1, 3])
def test_frames_in_one_data_url_are_sources_of_their_own(comma, count):
    frames = [b"\xff\xd8\xff" + bytes(n) for n in range(count)]
    url = "data:video/jpeg;base64," + comma.join(b64encode(each).decode() for each in frames)
    assert list(map(parse_source, split_frames(url))) == frames


def test_other_data_urls_are_not_frames():
    assert split_frames("data:video/webm;codecs=vp8,opus;base64,AAAA") is None
    with pytest.raises(RequestError, match="empty"):
        split_frames("data:video/jpeg;base64,")
