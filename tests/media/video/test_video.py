import io
from bisect import bisect_right
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from PIL import Image

from omnipipe.media import reading
from omnipipe.media.video import seeking as finding
from omnipipe.protocol.errors import RequestError
from testbed import decoded, samples
from testbed.samples import QUADRANT_COLOURS, clock_face, clock_video, quadrants, quartered, video
from tests.media import editing

VARIABLE = [n / 30 for n in range(30)] + [1 + n / 2 for n in range(6)] + [4, 4.04, 4.08, 4.12]


def indices(source, times):
    return [samples.read_index(frame) for frame in decoded.frames(source, times)]


def assert_plays(source, starts, seconds):
    """Every frame, and sparse choices of frames, are found at `starts` and between them."""
    found = decoded.probe(source, "video")
    assert (found.frames, found.seconds) == (len(starts), pytest.approx(seconds, abs=0.01))
    assert indices(source, starts) == list(range(len(starts)))
    for count in (1, 3, 11):
        times = np.sort(np.random.default_rng(count).uniform(0, seconds, count)).tolist()
        assert indices(source, times) == [bisect_right(starts, t + 0.002) - 1 for t in times]


def steady(count, fps):
    return [float(n / fps) for n in range(count)], float(count / fps)


@pytest.fixture
def decodes(monkeypatch):
    """The number of each frame that comes out of the decoder."""
    numbers, decode = [], finding.Player.decode

    def counting(player, packet):
        frames = decode(player, packet)
        numbers.extend(frame.pts for frame in frames)
        return frames

    monkeypatch.setattr(finding.Player, "decode", counting)
    return numbers


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp4", "libx264", {}),
        ("mp4", "libx264", {"x264-params": "open-gop=1:b-adapt=0:bframes=5"}),
        ("mp4", "libx264", {"x264-params": "intra-refresh=1"}),
        ("mp4", "libx265", {}),
        ("mp4", "mpeg4", {"bf": "2"}),
        ("mov", "libx264", {}),
        ("matroska", "libx264", {}),
        ("matroska", "libsvtav1", {}),
        ("webm", "libvpx", {}),
        ("webm", "libvpx-vp9", {}),
        ("avi", "mpeg4", {"bf": "2"}),
        ("avi", "libx264", {}),
        ("flv", "libx264", {}),
        ("asf", "wmv2", {}),
        ("mpegts", "libx264", {}),
        ("mpeg", "mpeg2video", {"bf": "2"}),
        ("h264", "libx264", {}),
        ("hevc", "libx265", {}),
    ],
    ids=str,
)
def test_each_frame_is_the_one_at_its_time(container, codec, options):
    source = clock_video(2, 30, container=container, codec=codec, options={"g": "12"} | options)
    assert reading.kind_of(source) == "video"
    assert_plays(source, *steady(60, 30))


@pytest.mark.parametrize("container", ["mp4", "webm"])
def test_fractional_rates_do_not_drift(container):
    fps = Fraction(24000, 1001)
    assert_plays(clock_video(12, fps, container=container), *steady(288, fps))


@pytest.mark.parametrize("container", ["mp4", "webm", "matroska"])
@pytest.mark.parametrize("start", [0, 8.33])
def test_variable_rates_and_late_starts_go_by_presentation_time(container, start):
    faces = [clock_face(time, n) for n, time in enumerate(VARIABLE)]
    source = video(faces, [start + time for time in VARIABLE], fps=25, container=container)
    assert_plays(source, VARIABLE, 4.16)


def test_a_single_frame_is_repeated():
    assert indices(clock_video(0.1), [0, 0, 0.05, 0.1]) == [0, 0, 0, 0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: clock_video(container="webm", container_options={"live": "1"}),
        lambda: clock_video(container_options={"movflags": "frag_keyframe+empty_moov"}),
        lambda: editing.with_matroska_duration(clock_video(container="webm"), 1),
        lambda: editing.with_matroska_duration(clock_video(container="webm"), 90000),
        lambda: editing.with_mp4_durations_times(clock_video(), 5000),
        lambda: editing.with_mp4_durations_times(clock_video(), 0.25),
    ],
    ids=["none", "fragments", "WebM under", "WebM over", "MP4 over", "MP4 under"],
)
def test_a_missing_or_wrong_duration_changes_nothing(make):
    assert_plays(make(), *steady(40, 10))


def test_frames_that_an_edit_list_hides_are_not_counted():
    faces = [clock_face(0, max(n, 0)) for n in range(-15, 25)]
    assert_plays(video(faces, np.arange(-15, 25) / 10), *steady(25, 10))


@pytest.mark.parametrize("container", ["mpegts", "webm"])
def test_recordings_joined_end_to_end_play_in_turn(container):
    def part(numbers):
        faces = [clock_face(0, n) for n in numbers]
        options = {"live": "1"} if container == "webm" else None
        return video(faces, container=container, container_options=options)

    assert_plays(part(range(20)) + part(range(20, 40)), *steady(40, 10))


def test_a_recording_cut_between_keyframes_starts_at_its_first_picture():
    source = clock_video(container="mpegts", options={"g": "10", "sc_threshold": "0", "bf": "0"})
    cut = editing.remuxed([source], "mpegts", lambda p: p if p.pts * p.time_base > 0.45 else None)
    assert decoded.probe(cut, "video").frames == 30
    assert indices(cut, [0, 1, 2.95]) == [10, 20, 39]


def test_a_change_of_size_is_scaled_away():
    sizes = {0: (160, 96), 20: (480, 272)}
    parts = [
        video(
            [clock_face(0, first + n, size) for n in range(20)],
            (first + np.arange(20)) / 10,
            container="webm",
        )
        for first, size in sizes.items()
    ]
    source = editing.remuxed(parts, "webm")
    assert decoded.probe(source, "video").width == 160
    assert_plays(source, *steady(40, 10))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirroring_are_applied(degrees, mirrored):
    shown = np.rot90(np.asarray(quartered()), degrees // 90)[:, :: -1 if mirrored else 1]
    source = video(
        [np.asarray(quartered())] * 12,
        container="mov",
        options={"g": "4"},
        prepare=lambda track: track.set_display_rotation(degrees, hflip=mirrored),
    )
    (frame,) = decoded.frames(source, [1.0])
    assert frame.shape == shown.shape
    np.testing.assert_allclose(quadrants(frame), quadrants(shown), atol=5)


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_pixels_that_are_not_square_are_stretched(container):
    def widen(track):
        track.codec_context.sample_aspect_ratio = Fraction(3, 2)

    found = decoded.probe(clock_video(1, container=container, prepare=widen), "video")
    assert (found.width, found.height) == (240, 96)


def coded(signal, red_share, blue_share, full_range, bits=8, **tags):
    """A video of RGB `signal` (0 to 1), taken to YCbCr by the standards' formulas."""
    red, green, blue = np.moveaxis(signal, 2, 0)
    luma = red_share * red + (1 - red_share - blue_share) * green + blue_share * blue
    chroma = [(blue - luma) / (2 - 2 * blue_share), (red - luma) / (2 - 2 * red_share)]
    black, luma_span, chroma_span = (0, 255, 255) if full_range else (16, 219, 224)
    planes = [black + luma_span * luma, *(128 + chroma_span * part[::2, ::2] for part in chroma)]
    layout = "yuv420p" if bits == 8 else "yuv420p10le"
    frame = av.VideoFrame(signal.shape[1], signal.shape[0], layout)
    for plane, levels in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, "u1" if bits == 8 else "u2").reshape(plane.height, -1)
        rows[:, : plane.width] = np.rint(levels * 2 ** (bits - 8))

    def tag(track):
        for name, value in {"color_range": 1 + full_range, **tags}.items():
            setattr(track.codec_context, name, value)

    return video([frame], pixel_format=layout, prepare=tag, options={"crf": "4"})


@pytest.mark.parametrize("size", [(96, 64), (1024, 640)])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "shares"), [(1, (0.2126, 0.0722)), (6, (0.299, 0.114)), (9, (0.2627, 0.0593))]
)
def test_colour_matrix_and_range_are_honoured(matrix, shares, full_range, size):
    source = coded(np.asarray(quartered()) / 255, *shares, full_range, colorspace=matrix)
    (frame,) = decoded.frames(source, [0], size)
    np.testing.assert_allclose(quadrants(frame), QUADRANT_COLOURS, atol=5)


@pytest.mark.parametrize("label", [2, 3, 8, 10, 14])
def test_a_matrix_that_is_missing_or_unknown_is_taken_for_bt601(label):
    source = coded(np.asarray(quartered()) / 255, 0.299, 0.114, False, colorspace=label)
    np.testing.assert_allclose(quadrants(decoded.frames(source, [0])[0]), QUADRANT_COLOURS, atol=5)


@pytest.mark.parametrize(
    ("container", "codec", "layout"),
    [
        ("mp4", "libx264", "yuv444p"),
        ("mp4", "libx264rgb", "rgb24"),
        ("mp4", "libx265", "yuv420p10le"),
        ("mov", "prores_ks", "yuv422p10le"),
        ("mov", "qtrle", "argb"),
        ("avi", "mjpeg", "yuvj422p"),
        ("avi", "rawvideo", "bgr24"),
        ("matroska", "ffv1", "yuv410p"),
    ],
)
def test_every_layout_of_pixels_has_its_colours(container, codec, layout):
    source = video(
        [np.asarray(quartered())] * 3, container=container, codec=codec, pixel_format=layout
    )
    for frame in decoded.frames(source, [0, 0.2]):
        np.testing.assert_allclose(quadrants(frame), QUADRANT_COLOURS, atol=8)


@pytest.mark.parametrize("size", [(96, 64), (1024, 640)])
def test_interlaced_frames_show_no_combing(size):
    woven = np.array(quartered())
    woven[1::2] = 0
    options = {"flags": "+ildct+ilme", "crf": "4"}
    source = video([woven] * 3, pixel_format="yuv422p", options=options)
    (frame,) = decoded.frames(source, [0.1], size)
    np.testing.assert_allclose(quadrants(frame), QUADRANT_COLOURS, atol=8)


def test_a_transparent_webm_is_shown_over_white():
    sticker = np.zeros((64, 96, 4), np.uint8)
    sticker[:32, :, 3] = 255
    frames = [av.VideoFrame.from_ndarray(sticker, "rgba")] * 3
    source = video(frames, container="webm", codec="libvpx-vp9", pixel_format="yuva420p")
    levels = quadrants(decoded.frames(source, [0.2])[0])[:, 0]
    np.testing.assert_allclose(levels, (0, 0, 255, 255), atol=4)


def hdr(signals, transfer):
    signal = np.array(signals, float).reshape(2, 2, 3).repeat(32, 0).repeat(48, 1)
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    (frame,) = decoded.frames(coded(signal, 0.2627, 0.0593, False, 10, **tags), [0])
    return quadrants(frame)


@pytest.mark.parametrize(("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_is_tone_mapped(transfer, grey, white):
    """The signals are BT.2408's for a grey card (26 nits, sRGB 100) and for paper (203 nits)."""
    levels = hdr([(level,) * 3 for level in (0, grey, white, 1)], transfer)
    np.testing.assert_allclose(levels[:2], [(0, 0, 0), (100, 100, 100)], atol=3)
    assert 225 < levels[2].min() < levels[3].min() - 10


def test_hdr_colours_are_taken_to_srgb_primaries():
    light = 100 * np.array([0.6274, 0.0691, 0.0164]) / 10000  # sRGB's red in BT.2020, at 100 nits
    power = light**0.1593017578125
    red = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    np.testing.assert_allclose(hdr([red] * 4, 16)[0], (186, 0, 0), atol=6)


@pytest.mark.parametrize("container", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_is_a_video(container):
    first, *rest = (Image.fromarray(clock_face(0, n)) for n in range(5))
    delays = [100, 300, 100, 500, 200]
    source = samples.encoded(first, container, save_all=True, append_images=rest, duration=delays)
    assert_plays(source, [0, 0.1, 0.4, 0.5, 1.0], 1.2)


@pytest.mark.parametrize("container", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_is_shown_over_white(container):
    first, second = (Image.new("RGBA", (96, 64)) for _ in range(2))
    first.paste((0, 0, 0, 255), (0, 0, 48, 32))
    second.paste((0, 0, 0, 255), (0, 0, 96, 32))
    for frame in (first, second):
        frame.putpixel((95, 63), (0, 0, 0, 255))  # or an encoder may crop the transparency away
    source = samples.encoded(first, container, save_all=True, append_images=[second], duration=100)
    levels = [quadrants(frame)[:, 0] for frame in decoded.frames(source, [0, 0.1])]
    np.testing.assert_allclose(levels, [(0, 255, 255, 255), (0, 0, 255, 255)], atol=3)


def test_a_still_picture_is_a_video_of_one_frame():
    frames = decoded.frames(samples.encoded(quartered(), "JPEG"), [0, 0])
    np.testing.assert_allclose(quadrants(frames[1]), QUADRANT_COLOURS, atol=5)


@cache
def long_clip(container):
    options = {"g": "20", "sc_threshold": "0", "b_strategy": "0"}
    return clock_video(120, 10, (64, 48), container=container, options=options)


@pytest.mark.parametrize("container", ["mp4", "matroska", "webm", "mpegts"])
def test_sparse_sampling_decodes_only_from_the_nearest_keyframes(container, decodes):
    assert indices(long_clip(container), [0.5, 40.7, 80.1, 119.9]) == [5, 407, 801, 1199]
    assert len(decodes) <= 1 + 6 + 8 + 2 + 20


def test_frames_that_nothing_draws_on_are_not_decoded(decodes):
    assert indices(long_clip("mp4"), np.arange(0, 20, 0.5)) == list(range(0, 200, 5))
    assert len(decodes) < 130


def test_false_keyframe_flags_do_not_spoil_the_pictures():
    def all_keyframes(packet):
        packet.is_keyframe = True
        return packet

    source = editing.remuxed([clock_video()], "mp4", all_keyframes)
    assert indices(source, [0.7, 2.3, 3.9]) == [7, 23, 39]


def test_a_brief_loss_is_filled_and_a_long_one_refused():
    source = clock_video(options={"g": "1"})
    assert indices(editing.wiped(source, 1.95, 2.15), [1, 2.1, 3]) == [10, 19, 30]
    with pytest.raises(RequestError, match=r"no picture at 2\.5 s of its 4\.0 s"):
        decoded.frames(editing.wiped(source, 1, 3), [0, 2.5, 3.5])


def test_a_plan_a_little_past_the_end_is_padded_and_one_far_past_it_refused():
    assert indices(clock_video(), [3.9, 4.3]) == [39, 39]
    with pytest.raises(RequestError, match=r"ends at 4\.0 s, but a frame at 9\.0 s"):
        decoded.frames(clock_video(), [0, 9])


def test_an_interrupted_recording_is_as_long_as_what_is_left():
    source = clock_video(container="webm")
    with av.open(io.BytesIO(source)) as container:
        cut = list(container.demux())[25].pos + 8
    assert_plays(source[:cut], *steady(25, 10))


def test_photographic_frames_are_within_35_db_of_pillows_scaling():
    source = video([np.asarray(samples.collage(1280, 720))])
    with av.open(io.BytesIO(source)) as container:
        stored = next(container.decode(video=0)).to_image()
    for size in ((1152, 640), (640, 352), (512, 512)):
        assert decoded.psnr(decoded.frames(source, [0], size)[0], stored.resize(size)) >= 35


def test_a_sound_sent_as_video_is_refused():
    with pytest.raises(RequestError, match="no video track"):
        decoded.probe(samples.tone(), "video")
