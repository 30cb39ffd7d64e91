"""A file that we do not take is refused by name, with what to send instead."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
import pytest

from omnipipe.media import reading
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import KINDS
from testbed import decoded, samples

SVG = b'<svg xmlns="http://www.w3.org/2000/svg"><circle r="4"/></svg>'
JPEGS = [samples.photo(name, (96, 64)) for name in ("cat", "coffee", "rocket")]


def zipped(contents):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"media/{number}", content)
    return file.getvalue()


def tarred(contents):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for number, content in enumerate(contents):
            (member := tarfile.TarInfo(f"media/{number}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def refusal(source, kind):
    with pytest.raises(RequestError) as caught:
        decoded.probe(source, kind)
    assert (caught.value.code, caught.value.status) == ("invalid_media", 400)
    return caught.value.message


OTHERS = {
    "SVG": (SVG, "SVG", "PNG"),
    "SVG after a prolog": (b'<?xml version="1.0"?>\r\n<!-- -->' + SVG + b"\r\n\r\n", "SVG", "PNG"),
    "JPEG XL": (b"\xff\x0a" + bytes(range(200)), "JPEG XL", "PNG"),
    "JPEG XL in boxes": (b"\0\0\0\x0cJXL \r\n\x87\n" + bytes(range(200)), "JPEG XL", "PNG"),
    "MIDI": (b"MThd\0\0\0\6\0\0\0\1\0\x60MTrk\0\0\0\4\0\xff\x2f\0", "MID", "WAV"),
    "a web page": (b"<!DOCTYPE html><html><body>Sign in</body></html>", "HTM", "URL"),
    "gzip": (gzip.compress(JPEGS[0], mtime=0), "GZ", "one by one"),
    "a ZIP of JPEGs": (zipped(JPEGS), "ZIP", "PDF"),
    "a ZIP of an MP3": (zipped([samples.tone(3, container="mp3")]), "ZIP", "one by one"),
    "a tar of JPEGs": (tarred(JPEGS), "TAR", "one by one"),
}


@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize(("source", "name", "advice"), OTHERS.values(), ids=OTHERS)
def test_another_format_is_named(source, name, advice, kind):
    message = refusal(source, kind)
    assert name in message
    assert advice in message
    assert "cut short" not in message


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pages", [1, 3])
@pytest.mark.parametrize("before", [b"", b"\xef\xbb\xbf\r\n"])
def test_a_pdf_of_jpegs_is_sent_to_a_file_part(before, pages, kind):
    first, *rest = [samples.quartered()] * pages
    source = before + samples.encoded(first, "PDF", save_all=True, append_images=rest)
    assert "PDF, not a picture, video or sound; send it as a `file` part" in refusal(source, kind)
    assert reading.kind_of(source) == "pdf"


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (samples.clock_video(1)[:600], "video"),
        (samples.tone()[:14], "audio"),
        (JPEGS[0][:12], "image"),
    ],
    ids=["MP4", "WAV", "JPEG"],
)
def test_the_start_of_a_format_that_we_take_is_cut_short(source, kind):
    assert "cut short" in refusal(source, kind)


def raw_sounds():
    for seed in range(12):
        level, quiet = 32767 / 4 ** (seed % 6), np.zeros(1000 * (seed % 3))
        yield (level * np.append(quiet, samples.noise_samples(1 + seed % 4, seed))).astype("<i2")
        yield (level * np.append(quiet, samples.tone_samples(1, 100 + 70 * seed))).astype("<i2")
    yield np.zeros(16000, "<i2")
    yield samples.tone_samples(1)


def test_raw_pcm_is_told_that_it_needs_a_header():
    for wave in raw_sounds():
        assert "raw PCM needs a WAV header" in refusal(wave.tobytes(), "audio")


def test_a_text_file_is_told_to_become_a_text_part():
    with pytest.raises(RequestError, match=r"the file is text, .* as a text part"):
        reading.kind_of("name,town\nZoë,Köln\n".encode())
