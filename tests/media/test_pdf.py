import zlib

import numpy as np
import pytest

from omnipipe.media import reading
from omnipipe.media.targets import ImageTarget
from omnipipe.media.time_range import TimeRange
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits
from testbed import decoded, samples
from testbed.samples import QUADRANT_COLOURS, documents, quadrants
from testbed.samples.documents import page, painted_page, pdf, word_page
from tests.media.test_damage import damaged
from tests.media.test_fitting import FITS

PAINTED = painted_page(QUADRANT_COLOURS)


def rendered(source, target, number=0):
    tiles = np.concatenate(list(reading.decode(source, target, decoded.LIMITS, number)))
    assert (tiles.shape, tiles.dtype) == (target.shape, np.uint8)
    return tiles


def with_picture(width, height):
    data = zlib.compress(bytes(width // 8 * height)).decode("latin-1")
    form = f"/Width {width} /Height {height} /BitsPerComponent 1 /ColorSpace /DeviceGray"
    picture = f"<< /Subtype /Image {form} /Filter /FlateDecode /Length {len(data)} >>"
    drawn = page("612 0 0 792 0 0 cm /P Do", resources="/XObject << /P 3 0 R >>")
    return pdf(page(), drawn, objects=[f"{picture}\nstream\n{data}\nendstream"])


def test_each_page_has_its_own_size_and_is_upright(tmp_path):
    turned = painted_page(QUADRANT_COLOURS, (300, 200), "/Rotate 90")
    cropped = painted_page(QUADRANT_COLOURS, (400, 400), "/CropBox [0 200 200 400]")
    poster = painted_page(QUADRANT_COLOURS, (14400, 3600))
    (path := tmp_path / "file").write_bytes(pdf(PAINTED, turned, cropped, poster))

    pages = decoded.probe(path, "pdf").pages

    sizes = [(each.width, each.height) for each in pages]
    assert sizes == [(1224, 1584), (400, 600), (400, 400), (4096, 1024)]
    orders = [(0, 1, 2, 3), (2, 0, 3, 1), (0, 0, 0, 0), (0, 1, 2, 3)]
    for each, order in zip(pages, orders, strict=True):
        (pixels,) = rendered(path, ImageTarget(96, 32), each.page)
        np.testing.assert_allclose(quadrants(pixels), np.take(QUADRANT_COLOURS, order, 0), atol=1)


@pytest.mark.parametrize("fit", FITS, ids=str)
def test_a_page_is_cropped_padded_and_tiled_as_a_picture_of_it_is(fit):
    target = ImageTarget(128, 128, grids=((2, 3), (1, 1)), fits=(fit, fit))
    picture = decoded.whole(samples.encoded(samples.quartered(1224, 1584)), target)
    assert np.abs(rendered(pdf(PAINTED), target).astype(int) - picture).mean() < 2


def test_text_is_black_on_white_and_sharp_at_any_size():
    (pixels,) = rendered(pdf(word_page("WORD")), ImageTarget(2448, 3168))
    ink = (pixels < 255).any(axis=2)
    assert 0.01 < ink.mean() < 0.05
    assert (pixels[ink] == 0).all(axis=1).mean() > 0.93


def test_what_was_typed_into_a_form_is_shown():
    def ink(value):
        field = f"/FT /Tx /T (name) /V ({value}) /DA (/Helv 90 Tf 0 g) /Rect [50 400 560 520]"
        source = pdf(
            page(extra="/Annots [3 0 R]"),
            objects=[f"<< /Type /Annot /Subtype /Widget /F 4 {field} >>"],
            catalog="/AcroForm << /Fields [3 0 R] /NeedAppearances true >>",
        )
        return (rendered(source, ImageTarget(306, 396)) < 64).all(axis=3).sum()

    assert ink("") == 0
    assert ink("TYPED") > 500


def test_a_scan_gives_its_photographs():
    first, second = (samples.picture(name, (300, 200)) for name in ("cat", "coffee"))
    source = samples.encoded(first, "PDF", save_all=True, append_images=[second], quality=95)
    assert decoded.psnr(rendered(source, ImageTarget(300, 200), 1)[0], second) > 30


def test_a_wrong_table_of_objects_is_mended_as_viewers_do():
    source = pdf(PAINTED).replace(b"1 0 obj", b"% a note that moves every object\n1 0 obj")
    (pixels,) = rendered(source, ImageTarget(64, 64))
    np.testing.assert_allclose(quadrants(pixels), QUADRANT_COLOURS, atol=1)


@pytest.mark.parametrize(
    ("source", "limits", "said"),
    [
        (documents.locked(PAINTED), {}, "locked with a password"),
        (pdf(PAINTED, PAINTED)[:500], {}, "PDF is damaged or cut short"),
        (pdf(PAINTED)[:-30], {}, "PDF is damaged or cut short"),
        (b"%PDF-1.7\n", {}, "PDF is damaged or cut short"),
        (pdf(), {}, "no page"),
        (pdf(PAINTED, PAINTED).replace(b"5 0 R]", b"9 0 R]"), {}, "page 2 cannot be read"),
        (pdf(*[page()] * 4), {"max_media": 3}, "4 pages.*--max-media"),
        (pdf(PAINTED), {"max_source_pixels": 10**6}, "page 1 .*--max-source-pixels"),
        (with_picture(4000, 4000), {"max_source_pixels": 10**7}, "page 2 .*4000x4000"),
    ],
    ids=["locked", "half", "no end", "header", "empty", "lost page", "pages", "page", "picture"],
)
def test_a_pdf_that_cannot_be_shown_is_refused_with_the_reason(source, limits, said):
    with pytest.raises(RequestError, match=said) as refusal:
        decoded.probe(source, "pdf", MediaLimits(**limits))
    assert refusal.value.status == 400


def test_a_page_is_charged_for_its_pictures():
    blank, scanned = decoded.probe(with_picture(4000, 4000), "pdf").pages
    assert scanned.decoder_bytes - blank.decoder_bytes >= 4 * 4000 * 4000


def test_a_pdf_takes_no_time_range():
    with pytest.raises(RequestError, match="only video and audio take a time range"):
        decoded.probe(pdf(PAINTED), "pdf", time_range=TimeRange(1, 2))


def test_a_damaged_pdf_is_read_or_refused():
    codes = set()
    for seed in range(60):
        try:
            source = damaged(pdf(PAINTED, word_page("WORD")), seed)
            for each in decoded.probe(source, "pdf").pages:
                rendered(source, ImageTarget(32, 32), each.page)
        except RequestError as refusal:
            codes.add(refusal.code)
    assert codes == {"invalid_media"}
