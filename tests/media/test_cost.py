"""The estimate by which decodes are admitted is not below what they really take."""

import subprocess
import sys
from functools import partial

import av
import numpy as np
import pytest
from PIL import Image

from omnipipe.media import cost, reading
from omnipipe.media.probes import FramesProbe
from omnipipe.media.targets import AudioTarget, FramesTarget, ImageTarget, VideoTarget
from omnipipe.protocol.units import GiB
from testbed import decoded, samples
from testbed.memory import in_new_process, usage_of
from tests.media.image.test_images import SRGB_PRIMARIES, exif_with, profile_with
from tests.media.test_limits import icon_holding, jpeg_declaring, white_png

SIZE = (3000, 2000)
SMALL, LARGE = ImageTarget(64, 64), ImageTarget(2976, 2976)


def picture(container, mode="RGB", size=SIZE, **options):
    return samples.encoded(Image.new(mode, size, 1), container, **options)


def deep_video():
    frame = av.VideoFrame.from_ndarray(np.zeros((1080, 1920, 3), np.uint8))

    def hdr(track):
        track.codec_context.color_primaries, track.codec_context.color_trc = 9, 16

    options = {"preset": "ultrafast", "refs": "16"}
    frames = [frame.reformat(format="yuv444p10le")] * 20
    return samples.video(frames, pixel_format="yuv444p10le", options=options, prepare=hdr)


def flat_video(size, count):
    planes = np.zeros((size[1] * 3 // 2, size[0]), np.uint8)
    frames = [av.VideoFrame.from_ndarray(planes, "yuv420p")] * count
    return samples.video(frames, options={"preset": "ultrafast", "bf": "2"})


CASES = {
    "JPEG": (partial(picture, "JPEG"), LARGE),
    "progressive CMYK": (partial(picture, "JPEG", "CMYK", progressive=True), ImageTarget(2000, 64)),
    "turned, with a profile": (
        partial(
            picture,
            "JPEG",
            size=(96, 64),
            exif=exif_with(6),
            icc_profile=profile_with(SRGB_PRIMARIES[::-1]),
        ),
        LARGE,
    ),
    "progressive": (
        partial(picture, "JPEG", progressive=True, subsampling=0),
        ImageTarget(2016, 1344),
    ),
    "plain": (partial(picture, "PNG", size=(6000, 4000)), ImageTarget(736, 480)),
    "tiles": (partial(picture, "PNG"), ImageTarget(512, 512, grids=((4, 4), (1, 1)))),
    "transparent": (partial(picture, "PNG", transparency=(1, 0, 0)), SMALL),
    "16 bits": (partial(picture, "PNG", "I;16"), SMALL),
    "one column": (partial(picture, "PNG", "RGBA", (1, 3_000_000)), LARGE),
    "WebP": (partial(picture, "WEBP", "RGBA", method=0), SMALL),
    "AVIF": (partial(picture, "AVIF", "RGBA", speed=10, subsampling="4:4:4"), SMALL),
    "HEIC": (partial(picture, "HEIF", "RGBA", enc_params={"preset": "ultrafast"}), SMALL),
    "TIFF": (partial(picture, "TIFF", "RGBA", compression="tiff_lzw", strip_size=2**30), SMALL),
    "JPEG 2000": (partial(picture, "JPEG2000", "RGBA"), SMALL),
    "HDR video": (deep_video, VideoTarget(1920, 1088, (0, 1, 1.9))),
    "20 minutes of sound": (
        partial(samples.tone, 1200, rate=8000),
        AudioTarget(16000, 19_200_000, 128),
    ),
}


def decoding_usage(path, target, page=None):
    def work():
        for _ in reading.decode(path, target, decoded.LIMITS, page):
            pass

    return usage_of(work)


@pytest.mark.parametrize("name", CASES)
def test_the_estimate_covers_the_measured_peak(name, tmp_path):
    make, target = CASES[name]
    (path := tmp_path / "source").write_bytes(make())
    kind = {ImageTarget: "image", VideoTarget: "video", AudioTarget: "audio"}[type(target)]
    estimate = cost.peak_memory(decoded.probe(path, kind), target)
    growth = in_new_process(decoding_usage, path, target).growth
    assert cost.FIXED / 2 < growth <= estimate


@pytest.mark.parametrize("mode", ["CMYK", "RGBA"])
def test_the_estimate_covers_a_pdfs_page(mode, tmp_path):
    (path := tmp_path / "source").write_bytes(picture("PDF", mode))
    (page,) = decoded.probe(path, "pdf").pages
    growth = in_new_process(decoding_usage, path, LARGE, 0).growth
    assert cost.FIXED / 2 < growth <= cost.peak_memory(page, LARGE)


def probing_usage(path, kind):
    """For each attempt, the memory that it is given and the memory that it takes."""
    answers = [cost.FIXED]

    def attempt():
        answers.append(reading.probe_within(answers[-1], path, kind, decoded.LIMITS))

    growths = []
    while isinstance(answers[-1], int):
        growths.append(usage_of(attempt).growth)
    return answers[:-1], growths


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("image", lambda: white_png(9000, 9000, animated=True)),
        ("video", lambda: white_png(9000, 9000, animated=True)),
        ("image", lambda: icon_holding(white_png(9000, 9000))),
        ("image", lambda: picture("GIF", "P", (9000, 9000), disposal=2)),
        ("image", lambda: picture("WEBP", size=(64, 64)) + bytes(50_000_000)),
        ("video", lambda: flat_video((3840, 2160), 4)),
    ],
    ids=["animated PNG", "animated PNG as video", "icon", "GIF", "long WebP", "4K video"],
)
def test_a_probe_takes_no_more_memory_than_it_has_been_given(kind, make, tmp_path):
    (path := tmp_path / "source").write_bytes(make())
    given, taken = in_new_process(probing_usage, path, kind)
    assert all(np.less_equal(taken, given))
    assert taken[-1] > cost.FIXED


def test_an_ordinary_picture_or_sound_is_probed_at_the_first_attempt():
    for kind, source in (("image", picture("PNG")), ("audio", samples.tone())):
        found = reading.probe_within(cost.FIXED, source, kind, decoded.LIMITS)
        assert found == decoded.probe(source, kind)


@pytest.mark.parametrize("source", [white_png(20000, 12500), jpeg_declaring(20000, 12500)], ids=len)
def test_a_picture_of_the_most_pixels_fits_a_default_pod(source):
    estimate = cost.peak_memory(decoded.probe(source, "image"), ImageTarget(4512, 2816))
    assert estimate < 3 * GiB


def test_a_list_of_frames_costs_at_least_one_of_its_frames():
    frame = decoded.probe(picture("WEBP", method=0), "image")
    listed = cost.peak_memory(FramesProbe(*SIZE, 100), FramesTarget(SMALL, tuple(range(100))))
    assert 1 <= listed / cost.peak_memory(frame, SMALL) < 2


def test_estimating_loads_no_decoder():
    check = "import sys, omnipipe.media.cost; assert not {'av', 'PIL', 'soxr'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
