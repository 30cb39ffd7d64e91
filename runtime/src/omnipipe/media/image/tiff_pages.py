"""A TIFF of several pages, such as a fax, which a `file` part shows as it does a PDF."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace
from PIL import ExifTags, ImageSequence
from PIL.TiffImagePlugin import TiffImageFile

from omnipipe.media.image import pillow_decoder as images
from omnipipe.media.probes import ImageProbe, PdfProbe, Source
from omnipipe.media.refusals import check_pixels
from omnipipe.media.sources import open_source
from omnipipe.protocol.errors import over_limit
from omnipipe.protocol.settings import MediaLimits

_THUMBNAIL_OR_MASK = 0b101


def has_pages(source: Source) -> bool:
    with open_source(source) as file, suppress(SyntaxError):  # Pillow's word for another format
        return any(number for number in _pages(TiffImageFile(file)))
    return False


def probe(source: Source, limits: MediaLimits) -> PdfProbe:
    pages: list[ImageProbe] = []
    with open_source(source) as file:
        for number in _pages(picture := TiffImageFile(file)):
            if len(pages) == limits.max_media:
                found = f"the TIFF has over {len(pages)} pages, and each counts as one medium"
                raise over_limit(found, str(limits.max_media), "max_media")
            check_pixels(*picture.size, limits)
            pages.append(replace(images.probe(source, picture), page=number))
    return PdfProbe(tuple(pages))


def _pages(picture: TiffImageFile) -> Iterator[int]:
    """Turns `picture` to each page, and gives its number."""
    for number, _ in enumerate(ImageSequence.Iterator(picture)):
        tags = picture.tag_v2
        if not number or not tags.get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
            yield number
