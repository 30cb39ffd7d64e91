import base64
import textwrap
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.preprocessor.fetch.sources import LocalPath, Url, parse_source
from omnipipe.protocol.errors import RequestError

SPELLINGS = {
    "canonical": lambda text: text,
    "line breaks": lambda text: "\r\n".join(textwrap.wrap(text, 76)) + "\n",
    "no padding": lambda text: text.rstrip("="),
    "url-safe": lambda text: text.replace("+", "-").replace("/", "_"),
    "percent-escaped": lambda text: quote(text, safe=""),
}
HEADERS = [
    "data:image/png;base64,",
    "DATA:;BASE64,",
    " data:video/webm;codecs=vp8,opus;base64,",
    "data:audio/wav; base64,",
]


@given(st.binary(min_size=1), st.sampled_from(HEADERS), st.sampled_from(list(SPELLINGS)))
def test_base64_decodes_however_it_is_spelt(content, header, spelling):
    assert parse_source(header + SPELLINGS[spelling](base64.b64encode(content).decode())) == content


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("magic", [b"\xff\xd8\xff", b"\xff\xfb\x90", b"\xff\xe3\x18", b"RIFF"])
def test_bare_base64_is_no_path_though_it_starts_with_a_slash(magic, spelling):
    content = magic + bytes(range(200))
    assert parse_source(SPELLINGS[spelling](base64.b64encode(content).decode())) == content


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("data:,a%00b", b"a\0b"),
        (" HTTPS://host/a%2Fb?x=1\n", Url("HTTPS://host/a%2Fb?x=1")),
        ("/media/cat", LocalPath("/media/cat")),
        ("file:///media/a%20b.jpg", LocalPath("/media/a b.jpg")),
        ("file://localhost/media/a.jpg", LocalPath("/media/a.jpg")),
    ],
)
def test_other_sources_are_told_apart(text, parsed):
    assert parse_source(text) == parsed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("data:image/png;base64,", "empty"),
        ("data:image/png;base64", "comma"),
        ("data:;base64,AAA*", "base64 is broken"),
        ("data:;base64,AAAAA", "base64 is broken"),
        ("data:;base64,AAé=", "base64 is broken"),
        ("cat.jpg", "no URL, absolute path or base64"),
        ("ftp://host/a", "ftp: URLs are not supported"),
        ("file://host/a", "no host"),
        ("http://host/" + "a" * 20_000, "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_source_names_its_fault(text, cause):
    with pytest.raises(RequestError, match=cause):
        parse_source(text)


@given(st.sampled_from(["", "data:", "file:", "/", "http:", *HEADERS]), st.text())
def test_any_text_is_a_source_or_the_senders_error(start, rest):
    try:
        assert parse_source(start + rest)
    except RequestError as error:
        assert error.status == 400
