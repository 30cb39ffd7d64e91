"""PDFs: the size of each page, and a page rendered straight to its planned tiles."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import sqrt

import numpy as np
import pypdfium2
import pypdfium2.raw as pdfium

from omnipipe.media.fitting import in_pixels, padded, uncropped
from omnipipe.media.image.pillow_decoder import tiled
from omnipipe.media.orientation import Pixels
from omnipipe.media.probes import ImageProbe, PdfProbe, Source
from omnipipe.media.refusals import check_pixels, invalid
from omnipipe.media.sources import open_source, size_of
from omnipipe.media.targets import ImageTarget, View
from omnipipe.protocol.errors import RequestError, over_limit
from omnipipe.protocol.settings import MediaLimits
from omnipipe.protocol.units import MiB

PIXELS_PER_POINT = 2
"""A page counts as a picture of 144 dots an inch, at which small print can be read."""
MOST_PAGE_PIXELS = 2048 * 2048
"""About A3. A larger page counts as a picture of this size, in its own proportions."""
BYTES_PER_PICTURE_PIXEL = 10
"""PDFium keeps each of a page's pictures decoded, with its mask and the decoder's own copy."""
BYTES_PER_OBJECT = 1024
FONT_BYTES = 16 * MiB
_LOCKED = (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY)
_TRAILER_BYTES = 1024


def probe(source: Source, limits: MediaLimits) -> PdfProbe:
    with _opened(source) as document:
        if (count := len(document)) > limits.max_media:
            found = f"the PDF has {count} pages, and each counts as one medium"
            raise over_limit(found, str(limits.max_media), "max_media")
        shared = opening_bytes(source)
        return PdfProbe(tuple(_probe_page(document, n, shared, limits) for n in range(count)))


def opening_bytes(source: Source) -> int:
    """The memory of an open PDF, less its pictures. PDFium keeps each stream that it has read."""
    return FONT_BYTES + size_of(source)


def decode(source: Source, number: int, target: ImageTarget) -> list[Pixels]:
    """The tiles of each grid, as (tiles, height, width, 3)."""
    with _opened(source) as document, _page(document, number) as page:
        return [tiled(padded(_render(page, v), v.fit), v.rows, v.columns) for v in target.views]


def _probe_page(
    document: pypdfium2.PdfDocument, number: int, memory: int, limits: MediaLimits
) -> ImageProbe:
    with _page(document, number) as page:
        width, height = page.get_size()
        scale = min(PIXELS_PER_POINT, sqrt(MOST_PAGE_PIXELS / (width * height)))
        width, height = (max(1, round(side * scale)) for side in (width, height))
        check_pixels(width, height, limits)
        for each in page.get_objects():
            memory += BYTES_PER_OBJECT
            if isinstance(each, pypdfium2.PdfImage):
                across, down = each.get_px_size()
                check_pixels(across, down, limits)
                memory += BYTES_PER_PICTURE_PIXEL * across * down
    return ImageProbe(width, height, memory, number)


def _render(page: pypdfium2.PdfPage, view: View) -> Pixels:
    """pypdfium2's own `render` scales both sides alike, so it cannot hit a planned size."""
    whole = uncropped(view.fit.crop, *view.inner)
    left, top, _, _ = map(round, in_pixels(view.fit.crop, *whole))
    bitmap = pypdfium2.PdfBitmap.new_native(*view.inner, pdfium.FPDFBitmap_BGR, rev_byteorder=True)
    with closing(bitmap):
        bitmap.fill_rect((255, 255, 255, 255), 0, 0, *view.inner)
        flags = pdfium.FPDF_ANNOT | pdfium.FPDF_REVERSE_BYTE_ORDER
        drawing = (bitmap, page, -left, -top, *whole, 0, flags)
        pdfium.FPDF_RenderPageBitmap(*drawing)
        if page.formenv:  # what was typed into a form
            pdfium.FPDF_FFLDraw(page.formenv, *drawing)
        return np.array(bitmap.to_numpy(), np.uint8)


@contextmanager
def _opened(source: Source) -> Iterator[pypdfium2.PdfDocument]:
    try:
        document = pypdfium2.PdfDocument(source)
    except pypdfium2.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise invalid("the PDF is locked with a password; send an unlocked copy") from error
        raise _damaged("it has no page that can be read") from error
    with document:
        # PDFium rebuilds what it can of a file that was cut off, and leaves the rest blank.
        if not pdfium.FPDF_DocumentHasValidCrossReferenceTable(document) and not _ends(source):
            raise _damaged("its end is missing")
        document.init_forms()
        yield document


@contextmanager
def _page(document: pypdfium2.PdfDocument, number: int) -> Iterator[pypdfium2.PdfPage]:
    try:
        with closing(document[number]) as page:
            yield page
    except pypdfium2.PdfiumError as error:
        raise _damaged(f"page {number + 1} cannot be read") from error
    except RequestError as error:
        message = f"on page {number + 1} of the PDF, {error.message}"
        raise RequestError(message, error.code, error.status) from None


def _ends(source: Source) -> bool:
    with open_source(source) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TRAILER_BYTES))
        return b"%%EOF" in file.read()


def _damaged(reason: str) -> RequestError:
    return invalid(f"the PDF is damaged or cut short ({reason})")
