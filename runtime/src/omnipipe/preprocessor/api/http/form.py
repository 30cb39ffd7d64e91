"""From a multipart body to its fields."""

import io
from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from omnipipe.media.probes import Source
from omnipipe.media.sources import open_source
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.units import MiB

MAX_PARTS = 64


@dataclass
class _Part:
    headers: list[tuple[bytearray, bytearray]] = field(default_factory=list)
    content: io.BytesIO = field(default_factory=io.BytesIO)

    @property
    def name(self) -> str:
        values = {name.lower().decode("latin-1"): bytes(value) for name, value in self.headers}
        _, options = parse_options_header(values.get("content-disposition"))
        return options.get(b"name", b"").decode(errors="replace")


def read_form(body: Source, content_type: str) -> list[tuple[str, bytes]]:
    """Each part's name and content, in order."""
    kind, options = parse_options_header(content_type)
    if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise _invalid("its Content-Type must be multipart/form-data, with a boundary")
    parts: list[_Part] = []
    ended: list[bool] = []

    def begin_part() -> None:
        if len(parts) == MAX_PARTS:
            raise _invalid(f"it has more than {MAX_PARTS} parts")
        parts.append(_Part())

    try:
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_part_begin": begin_part,
                "on_header_begin": lambda: parts[-1].headers.append((bytearray(), bytearray())),
                "on_header_field": lambda data, a, b: parts[-1].headers[-1][0].extend(data[a:b]),
                "on_header_value": lambda data, a, b: parts[-1].headers[-1][1].extend(data[a:b]),
                "on_part_data": lambda data, a, b: parts[-1].content.writelines([data[a:b]]),
                "on_end": lambda: ended.append(True),
            },
        )
        with open_source(body) as file:
            while chunk := file.read(MiB):
                parser.write(chunk)
    except FormParserError as error:
        raise _invalid(str(error)) from None
    if not ended:
        raise _invalid("it ends before its closing boundary")
    return [(part.name, part.content.getvalue()) for part in parts]


def _invalid(why: str) -> RequestError:
    return RequestError(f"the body is not a valid form: {why}", "invalid_form")
