import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from PIL.PngImagePlugin import PngInfo

from omnipipe.media import reading
from omnipipe.media.targets import ImageTarget
from omnipipe.protocol.errors import RequestError
from testbed import decoded, samples
from testbed.samples import QUADRANT_COLOURS, encoded, quadrants, quartered

WHITE = (255, 255, 255)
SRGB_PRIMARIES = ((0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141))
P3_PRIMARIES = ((0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))


def profile_with(primaries):
    """Little CMS's sRGB profile with other colorants, given as XYZ under D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, colorant in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * part) for part in colorant))
    return bytes(profile)


def exif_with(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def assert_shows(source, colours=QUADRANT_COLOURS, size=(96, 64), levels=5):
    pixels = decoded.image(source)
    assert pixels.shape == (size[1], size[0], 3)
    np.testing.assert_allclose(quadrants(pixels), colours, atol=levels)


@pytest.mark.parametrize(
    "container",
    ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF", "AVIF", "JPEG2000", "PPM", "TGA", "QOI"],
)
def test_every_format_is_told_from_its_bytes(container, tmp_path):
    path = tmp_path / "misnamed.mp3"
    path.write_bytes(encoded(quartered(), container))
    assert reading.kind_of(path) == "image"
    assert_shows(path)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("container", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_an_orientation_is_applied_once(container, orientation):
    stored = quartered()
    stored.info["exif"] = exif_with(orientation)
    shown = ImageOps.exif_transpose(stored)
    source = encoded(quartered(), container, exif=exif_with(orientation))
    assert_shows(source, quadrants(shown), shown.size)
    np.testing.assert_allclose(quadrants(decoded.image(source, (32, 48))), quadrants(shown), atol=8)


def png_noting(key, text):
    notes = PngInfo()
    notes.add_itxt(key, text)
    return encoded(quartered(), "PNG", pnginfo=notes)


@pytest.mark.parametrize(
    "source",
    [
        png_noting("Raw profile type exif", f"\nexif\n 32\n{exif_with(6).hex()}"),
        png_noting("XML:com.adobe.xmp", "<tiff:Orientation>6</tiff:Orientation>"),
        encoded(quartered(), "JPEG", xmp=b'<rdf:Description tiff:Orientation="6"/>'),
        encoded(quartered(), "JPEG", xmp=b'tiff:Orientation="3"', exif=exif_with(6)),
    ],
    ids=["ImageMagick's PNG", "XMP in a PNG", "XMP in a JPEG", "EXIF before XMP"],
)
def test_an_orientation_that_is_kept_as_text_is_applied(source):
    shown = quartered().transpose(Image.Transpose.ROTATE_270)
    assert_shows(source, quadrants(shown), shown.size)


@pytest.mark.parametrize(
    "exif",
    [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x7f", exif_with(6)[:-9], exif_with(0)],
    ids=["bad header", "bad offset", "cut short", "no such orientation"],
)
@pytest.mark.parametrize("container", ["JPEG", "PNG", "WEBP"])
def test_broken_exif_is_ignored(container, exif):
    assert_shows(encoded(quartered(), container, exif=exif))


@pytest.mark.parametrize("container", ["PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_transparency_is_over_white(container):
    picture = Image.new("RGBA", (96, 64))
    picture.putalpha(quartered(colours=(0, 255, 128, 0)).convert("L"))
    assert_shows(encoded(picture, container), [WHITE, (0, 0, 0), (127, 127, 127), WHITE])


@pytest.mark.parametrize(
    ("mode", "container"), [("P", "PNG"), ("P", "GIF"), ("RGB", "PNG"), ("L", "PNG")]
)
def test_a_transparent_colour_is_white(mode, container):
    picture = quartered().quantize(4) if mode == "P" else quartered().convert(mode)
    source = encoded(picture, container, transparency=picture.getpixel((0, 0)))
    assert_shows(source, [WHITE, *quadrants(picture.convert("RGB"))[1:]])


@pytest.mark.parametrize(
    ("mode", "container"),
    [
        *[("CMYK", "JPEG"), ("CMYK", "TIFF"), ("L", "JPEG"), ("YCbCr", "TIFF"), ("LAB", "TIFF")],
        *[("LA", "PNG"), ("1", "PNG"), ("P", "BMP")],
    ],
)
def test_every_mode_becomes_rgb(mode, container):
    picture = quartered().convert(mode)
    options = {"compression": "tiff_lzw"} if mode == "YCbCr" else {}
    assert_shows(encoded(picture, container, **options), quadrants(picture.convert("RGB")))


@pytest.mark.parametrize(
    ("dtype", "top", "container"),
    [("<u2", 65535, "PNG"), (">u2", 65535, "TIFF"), ("<u2", 65535, "PPM"), ("<f4", 1, "TIFF")],
)
def test_deep_grey_is_scaled_not_clipped(dtype, top, container):
    grey = quartered().convert("L")
    deep = Image.fromarray((np.asarray(grey) / 255 * top).astype(dtype))
    assert_shows(encoded(deep, container), quadrants(grey.convert("RGB")), levels=1)


@pytest.mark.parametrize("container", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF"])
@pytest.mark.parametrize("primaries", [P3_PRIMARIES, SRGB_PRIMARIES[::-1]], ids=["P3", "swapped"])
def test_an_embedded_profile_is_honoured(container, primaries):
    profile = profile_with(primaries)
    shown = ImageCms.profileToProfile(
        quartered(), io.BytesIO(profile), ImageCms.createProfile("sRGB")
    )
    assert np.abs(quadrants(shown) - QUADRANT_COLOURS).max() > 20
    source = encoded(quartered(), container, icc_profile=profile, quality=95, subsampling="4:4:4")
    assert_shows(source, quadrants(shown))


@pytest.mark.parametrize("container", ["AVIF", "HEIF"])
def test_an_hdr_picture_is_tone_mapped(container):
    grey_card = Image.new("RGB", (96, 64), (97, 97, 97))  # in PQ, 26 nits
    paper = Image.new("RGB", (48, 64), (148, 148, 148))  # 203 nits
    grey_card.paste(paper, (48, 0))
    source = encoded(
        grey_card, container, **({"save_nclx_profile": True} if container == "HEIF" else {})
    )
    at = source.index(b"colrnclx") + 8
    source = source[:at] + struct.pack(">HH", 9, 16) + source[at + 4 :]
    assert_shows(source, [(100, 100, 100), (231, 231, 231)] * 2)


def test_an_editors_long_history_does_not_get_a_png_refused():
    notes = PngInfo()
    notes.add_text("history", "step " * 1_000_000, zip=True)
    assert_shows(encoded(quartered(), "PNG", pnginfo=notes))


def test_a_wrong_checksum_on_a_note_does_not_get_a_png_refused():
    assert_shows(png_noting("Software", "one editor").replace(b"one editor", b"two editor"))


def test_a_broken_profile_is_ignored():
    assert_shows(encoded(quartered(), "JPEG", icc_profile=b"not a profile"))


@pytest.mark.parametrize(
    "options",
    [{"progressive": True}, {"subsampling": 0}, {"subsampling": 1}, {"keep_rgb": True}],
    ids=str,
)
def test_every_kind_of_jpeg_has_its_colours(options):
    source = encoded(quartered(1000, 700), "JPEG", **options)
    for size in ((992, 704), (96, 64)):
        pixels = decoded.image(source, size)
        np.testing.assert_allclose(quadrants(pixels), QUADRANT_COLOURS, atol=4)


@pytest.mark.parametrize("container", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_a_file_of_several_pictures_is_its_first(container):
    black = Image.new("RGB", (96, 64))
    assert_shows(encoded(quartered(), container, save_all=True, append_images=[black]))


def test_a_jpeg_with_a_video_appended_is_the_jpeg():
    assert_shows(encoded(quartered(), "JPEG") + samples.clock_video(1))


def test_a_jpeg_that_lacks_only_its_end_marker_is_read():
    assert_shows(encoded(quartered(), "JPEG")[:-2])


@pytest.mark.parametrize("container", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(1, 1), (3, 3), (120, 3), (1, 30000), (30000, 64)])
def test_tiny_and_thin_pictures_are_scaled(size, container):
    source = encoded(Image.new("RGB", size, QUADRANT_COLOURS[0]), container)
    pixels = decoded.image(source, (64, 32))
    assert np.abs(pixels.astype(int) - QUADRANT_COLOURS[0]).max() <= 3


@pytest.mark.parametrize("container", ["JPEG", "PNG"])
def test_tiles_are_read_row_by_row_from_the_upright_picture(container):
    stored = quartered(256, 128).transpose(Image.Transpose.ROTATE_90)
    source = encoded(stored, container, exif=exif_with(6))
    tiles = decoded.whole(source, ImageTarget(48, 32, grids=((2, 2), (1, 1))))
    np.testing.assert_allclose(tiles[:4].mean(axis=(1, 2)), QUADRANT_COLOURS, atol=5)
    np.testing.assert_allclose(quadrants(tiles[4]), QUADRANT_COLOURS, atol=5)


@pytest.mark.parametrize("name", samples.pictures.PHOTOS)
@pytest.mark.parametrize("kernel", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(1024, 768), (512, 512), (448, 288), (160, 96), (64, 32)])
def test_photos_are_within_35_db_of_pillows(name, kernel, size):
    source = samples.photo(name)
    theirs = Image.open(io.BytesIO(source)).resize(size, Image.Resampling[kernel.upper()])
    assert decoded.psnr(decoded.image(source, size, filter=kernel), theirs) >= 35


@pytest.mark.parametrize("size", [(2016, 1504), (1504, 1120), (480, 352), (224, 160), (96, 64)])
def test_a_large_detailed_photo_is_within_35_db_of_pillows(size):
    source = encoded(samples.collage(2001, 1499), "JPEG", quality=90)
    theirs = Image.open(io.BytesIO(source)).resize(size)
    assert decoded.psnr(decoded.image(source, size), theirs) >= 35


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "known format"),
        (samples.photo()[:9000], "cut short"),
        (samples.photo(container="PNG")[:9000], "cut short"),
        (samples.tone(), "send it as audio"),
        (samples.clock_video(1), "send it as video"),
    ],
    ids=["empty", "page", "half a JPEG", "half a PNG", "sound", "video"],
)
def test_what_is_no_image_is_refused_with_the_reason(source, complaint):
    with pytest.raises(RequestError, match=complaint) as refusal:
        decoded.image(source)
    assert refusal.value.code == "invalid_media"
