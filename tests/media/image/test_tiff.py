"""TIFFs whose tags change what their pixels mean."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

from omnipipe.media import reading
from omnipipe.media.targets import ImageTarget
from omnipipe.protocol.errors import RequestError
from testbed import decoded, samples

RAMP = np.tile(np.linspace(0, 1, 64), (8, 1))


def grey_tiff(pixels, zero, bits=None, deflated=False):
    """Pillow would invert some levels as it writes, and has only one byte order."""
    order = ">" if pixels.dtype.byteorder == ">" else "<"
    data, (height, width) = pixels.tobytes(), RAMP.shape
    data = zlib.compress(data) if deflated else data
    form = {"u": 1, "i": 2, "f": 3}[pixels.dtype.kind]
    tags = {256: width, 257: height, 258: bits or 8 * pixels.itemsize, 259: 8 if deflated else 1}
    tags |= {262: zero, 273: 8, 277: 1, 278: height, 279: len(data), 339: form}
    entries = (struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    head = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize("deflated", [False, True], ids=["plain", "deflated"])
@pytest.mark.parametrize("zero", [0, 1], ids=["0 is white", "0 is black"])
@pytest.mark.parametrize(
    ("dtype", "top"),
    [
        *[("u1", 255), ("<u2", 65535), (">u2", 65535), ("<u4", 2**30), ("<i4", 2**30)],
        *[("<f4", 1), (">f4", 1), ("<f4", 255)],
        *[("<f2", 1), (">f2", 1), ("<f8", 1), (">f8", 1)],
        *[("<u4", 2**32 - 1), (">u4", 2**32 - 1), (">i4", 2**30)],
    ],
)
def test_grey_of_any_depth_is_shown_the_way_round_that_it_says(dtype, top, zero, deflated):
    source = grey_tiff(((RAMP if zero else 1 - RAMP) * top).astype(dtype), zero, deflated=deflated)
    np.testing.assert_allclose(decoded.image(source)[..., 0], 255 * RAMP, atol=1.5)
    np.testing.assert_allclose(decoded.frames(source, [0])[0, ..., 0], 255 * RAMP, atol=1.5)


@pytest.mark.parametrize("zero", [0, 1])
def test_twelve_bits_reach_white(zero):
    levels = np.rint((RAMP if zero else 1 - RAMP) * 4095).astype(">u2")
    packed = np.packbits(np.unpackbits(levels.view("u1")).reshape(-1, 16)[:, 4:])
    source = grey_tiff(packed, zero, bits=12)
    np.testing.assert_allclose(decoded.image(source)[..., 0], 255 * RAMP, atol=1)


@pytest.mark.parametrize(
    ("dpi", "options", "shown"),
    [
        ((204, 98), {"compression": "group3"}, (408, 612)),
        ((200, 100), {"compression": "group4"}, (400, 600)),
        ((204, 196), {"compression": "group4"}, (408, 612)),
        ((204, 391), {"compression": "group4"}, (782, 1173)),
        ((80, 38.5), {"resolution_unit": 3}, (160, 241)),
        ((204, 98), {"tiffinfo": {274: 6}}, (612, 408)),
        ((300, 300), {}, (600, 900)),
    ],
    ids=str,
)
def test_a_fax_has_the_shape_that_its_resolutions_give(dpi, options, shown):
    across, down = dpi
    page = Image.new("1", (round(2 * across), round(3 * down)), 1)
    ImageDraw.Draw(page).ellipse((across / 2, down, across * 3 / 2, 2 * down), fill=0)
    source = samples.encoded(page, "TIFF", x_resolution=across, y_resolution=down, **options)

    disc = decoded.image(source)[..., 0] < 128

    assert disc.shape[::-1] == shown
    assert disc.any(axis=0).sum() == pytest.approx(disc.any(axis=1).sum(), rel=0.03)


@pytest.mark.parametrize("dpi", [(72, 1), (0, 72), (72, 0)])
def test_resolutions_that_make_no_sense_are_ignored(dpi):
    assert decoded.image(samples.encoded(samples.quartered(), "TIFF", dpi=dpi)).shape == (64, 96, 3)


def test_a_tiff_sent_as_a_file_has_all_its_pages_and_no_thumbnail():
    first, thumbnail, last = (Image.new("L", (40 + n, 30), 100 * n) for n in range(3))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    options = {"save_all": True, "dpi": (200, 100), "compression": "tiff_lzw"}
    source = samples.encoded(first, "TIFF", append_images=[thumbnail, last], **options)

    kind = reading.kind_within(2**30, source)
    pages = reading.probe_within(2**30, source, kind, decoded.LIMITS).pages

    assert [(each.width, each.height) for each in pages] == [(40, 60), (42, 60)]
    shown = (reading.decode(source, ImageTarget(8, 8), decoded.LIMITS, p.page) for p in pages)
    assert [next(tiles).mean() for tiles in shown] == [0, 200]
    with pytest.raises(RequestError, match="max-media"):
        decoded.probe(source, kind, decoded.MediaLimits(max_media=1))
    alone = samples.encoded(first, "TIFF", append_images=[thumbnail], **options)
    assert reading.kind_within(2**30, alone) == "image"
