"""Naming the format of a file that no decoder takes, from puremagic's table of signatures."""

import os
import re
from collections.abc import Container
from typing import BinaryIO

import puremagic

from omnipipe.media.refusals import invalid
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import KINDS

_UNKNOWN = "not a picture, video or sound in a known format"
_PDF_HEADER_BYTES = 1024
"""PDF readers allow this much before the header."""
_END_BYTES = 2**16
_SURE_BYTES = 3
"""A shorter signature turns up by chance in data that has no header."""
_TEXT = re.compile(rb"[\t\n\r\x20-\x7e\x80-\xf4]+")
"""The bytes that UTF-8 text may have."""
_ADVICE = {
    "image": "send it as PNG, JPEG or WebP",
    "video": "send it as MP4 or WebM",
    "audio": "send it as WAV, MP3 or FLAC",
    "text": "send its words as a text part, or check that the URL leads to the medium itself",
}
_OTHER_ADVICE = (
    "send a picture as PNG or JPEG, a document as a PDF in a `file` part, "
    "and an archive's media one by one"
)


def is_pdf(file: BinaryIO) -> bool:
    file.seek(0)
    return b"%PDF-" in file.read(_PDF_HEADER_BYTES)


def misplaced_pdf() -> RequestError:
    return invalid("the file is a PDF, not a picture, video or sound; send it as a `file` part")


def unreadable(file: BinaryIO, taken: Container[str], as_sound: bool) -> RequestError:
    """Why no decoder opens the file. `taken` has the extensions of the formats that they read."""
    matches = [m for m in _matches(file) if _is_sure(m) or not as_sound]
    best = [each for each in matches if _merit(each)[0] == _merit(matches[0])[0]]
    if ours := [each for each in best if each.extension in taken]:
        return invalid(f"the file begins as {_short_name(ours[0])}, but is damaged or cut short")
    if best:
        return _not_taken(best)
    file.seek(0)
    if not as_sound and _TEXT.fullmatch(file.read(_END_BYTES)):
        return invalid(f"the file is text, {_UNKNOWN}; {_ADVICE['text']}")
    return invalid(f"the file is {_UNKNOWN}; raw PCM needs a WAV header, which gives its rate")


def check_not_a_wrapper(file: BinaryIO, taken: Container[str]) -> None:
    """FFmpeg finds JPEGs and MP3 frames anywhere in a file, even in a document or an archive."""
    matches = [each for each in _matches(file) if _is_sure(each) and each.offset >= 0]
    if matches and not any(each.extension in taken for each in matches):
        raise _not_taken(matches)


def _matches(file: BinaryIO) -> list[puremagic.PureMagicWithConfidence]:
    """From the likeliest."""
    file.seek(0)
    head = file.read(_END_BYTES)
    file.seek(max(len(head), file.seek(0, os.SEEK_END) - _END_BYTES))
    try:
        found = puremagic.magic_string((head + file.read()).rstrip() or head)
    except puremagic.PureError:
        return []
    named = (each for each in found if each.extension and _telling_bytes(each))
    likely = (each for each in named if _is_sure(each) or each.offset == 0)
    return sorted(likely, key=_merit, reverse=True)


def _merit(match: puremagic.PureMagicWithConfidence) -> tuple[float, bool]:
    """Where signatures do not decide, a medium is likelier to have been sent than anything else."""
    return match.confidence * _is_sure(match), match.mime_type.startswith(KINDS)


def _telling_bytes(match: puremagic.PureMagicWithConfidence) -> int:
    """Quiet sound and padding are full of these three bytes."""
    return len(match.byte_match.translate(None, b"\0\1\xff"))


def _is_sure(match: puremagic.PureMagicWithConfidence) -> bool:
    return _telling_bytes(match) >= _SURE_BYTES


def _not_taken(matches: list[puremagic.PureMagicWithConfidence]) -> RequestError:
    match = matches[0]
    if match.byte_match.startswith(b"PK"):  # the table cannot tell the kinds of ZIP apart
        name = "a ZIP archive, or a document that is stored as one (DOCX, PPTX, XLSX)"
    else:
        name = f'{_short_name(match)} ("{match.name}")'
    advice = _ADVICE.get(match.mime_type.partition("/")[0], _OTHER_ADVICE)
    return invalid(f"the file is {name}, {_UNKNOWN}; {advice}")


def _short_name(match: puremagic.PureMagicWithConfidence) -> str:
    return str(match.extension).lstrip(".").upper()
