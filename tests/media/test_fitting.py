"""Crops and margins, against Pillow's on the upright picture."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from omnipipe.media.targets import Fit, ImageTarget, VideoTarget
from omnipipe.models.common.tiles import fitting as tiles
from testbed import decoded
from testbed.samples.pictures import QUADRANT_COLOURS, encoded, picture
from testbed.samples.videos import video
from tests.media.image.test_images import exif_with
from tests.media.test_unusual_files import still

SIDE = 64
TEAL = (0, 128, 128)
FITS = (
    Fit(margins=(3, 10, 4, 11), colour=TEAL),
    Fit((0.25, 0.0, 0.75, 0.5)),
    Fit((5 / 96, 0.0, 69 / 96, 1.0)),
    Fit((0.5, 0.125, 1.0, 1.0), (0, 8, 0, 0), TEAL),
)


def expected(shown, fit):
    box = np.multiply(fit.crop, shown.size * 2).tolist()
    canvas = Image.new("RGB", (SIDE, SIDE), fit.colour)
    canvas.paste(shown.resize(fit.inner(SIDE, SIDE), box=box), fit.margins[:2])
    return canvas


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("container", "size"), [("PNG", (240, 160)), ("JPEG", (240, 160)), ("JPEG", (1203, 805))]
)
def test_views_are_cut_from_the_upright_picture(container, size, orientation):
    stored = picture(size=size)
    source = encoded(stored, container, exif=exif_with(orientation), quality=98)
    stored.info["exif"] = exif_with(orientation)
    views = decoded.whole(source, ImageTarget(SIDE, SIDE, grids=((1, 1),) * 4, fits=FITS))
    for view, fit in zip(views, FITS, strict=True):
        assert decoded.psnr(view, expected(ImageOps.exif_transpose(stored), fit)) > 35


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("degrees", [0, 90])
def test_a_videos_frames_are_fitted(degrees, fit):
    stored = picture(size=(240, 160))
    source = video(
        [np.asarray(stored)] * 3, prepare=lambda track: track.set_display_rotation(degrees)
    )
    shown = Image.fromarray(decoded.frames(source, [0.0])[0])
    (frame,) = decoded.whole(source, VideoTarget(SIDE, SIDE, (0.0,), fit=fit))
    assert decoded.psnr(frame, expected(shown, fit)) > 35


@pytest.mark.parametrize("count", [1, 2])
def test_an_animations_frames_are_fitted(count):
    first, *rest = [picture(name, (240, 160)) for name in ("cat", "coffee")[:count]]
    source = encoded(first, "WEBP", lossless=True, save_all=True, append_images=rest)
    (frame,) = decoded.whole(source, VideoTarget(SIDE, SIDE, (0.0,), fit=FITS[-1]))
    assert decoded.psnr(frame, expected(first, FITS[-1])) > 35


def test_a_still_that_only_ffmpeg_reads_is_fitted():
    fit = Fit((0.5, 0.5, 1.0, 1.0), (SIDE, 0, 0, 0), TEAL)
    target = ImageTarget(SIDE, SIDE, grids=((1, 2),), fits=(fit,))
    colours = decoded.whole(still("dpx", "rgba"), target).mean(axis=(1, 2))
    np.testing.assert_allclose(colours, [TEAL, QUADRANT_COLOURS[3]], atol=5)


@pytest.mark.parametrize("size", [(1, 9000), (9000, 1), (64, 9000)])
@pytest.mark.parametrize("container", ["PNG", "JPEG"])
def test_a_sliver_can_be_cropped_and_padded(container, size):
    source = encoded(Image.new("RGB", size, (200, 30, 30)), container)
    fits = tiles.covering(size, 336), tiles.contained(size, 336, TEAL)
    cropped, padded = decoded.whole(source, ImageTarget(336, 336, grids=((1, 1),) * 2, fits=fits))
    np.testing.assert_allclose(cropped.mean(axis=(0, 1)), (200, 30, 30), atol=3)
    np.testing.assert_allclose(padded[[0, 167], [0, 167]], [TEAL, (200, 30, 30)], atol=3)
