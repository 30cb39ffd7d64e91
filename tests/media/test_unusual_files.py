"""Files from editors, cameras and taggers that a plain reading gets wrong or refuses."""

import io
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from PIL import Image

from omnipipe.media import reading
from omnipipe.media.targets import ImageTarget
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits
from testbed import decoded, samples
from testbed.samples import QUADRANT_COLOURS, clock_face, encoded, quadrants, quartered, video
from tests.media import editing
from tests.media.audio.test_audio import assert_is_the_tone
from tests.media.image.test_images import P3_PRIMARIES, assert_shows, exif_with, profile_with
from tests.media.video.test_video import assert_plays, indices, steady


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize(("container", "count"), [("mov", 20), ("mov", 330), ("flv", 20)])
def test_clips_joined_without_encoding_again_keep_their_own_settings(container, count, codec):
    def clip(first, size):
        faces = [clock_face(0, first + n, size) for n in range(count)]
        options = {"g": "5", "bf": "0", "x265-params": "log-level=none:pools=none:bframes=0"}
        return video(faces, (first + np.arange(count)) / 10, codec=codec, options=options)

    clips = clip(0, (64, 48)), clip(count, (96, 64))
    with av.open(io.BytesIO(clips[1])) as second:
        settings = second.streams[0].codec_context.extradata

    def announce(packet):
        if packet.pts * packet.time_base * 10 == count:
            note = PacketSideData(packet_sidedata_type_from_literal("new_extradata"), len(settings))
            note.update(settings)
            packet.set_sidedata(note)
        return packet

    wanted = [0, 2 * count - 8, 2 * count - 1]
    source = editing.remuxed(clips, container, announce)
    assert indices(source, [number / 10 for number in wanted]) == wanted


def test_a_motion_jpeg_stream_plays():
    source = b"".join(encoded(Image.fromarray(clock_face(0, n)), "JPEG") for n in range(10))
    assert_plays(source, *steady(10, 25))


def test_a_photo_with_a_preview_appended_is_one_frame():
    source = encoded(quartered(), "JPEG") + encoded(quartered(48, 32), "JPEG")
    assert decoded.probe(source, "video").frames == 1


def test_a_transparent_avif_keeps_its_timing():
    faces = [Image.fromarray(clock_face(0, n)).convert("RGBA") for n in range(3)]
    for face in faces:
        face.putpixel((0, 0), (0, 0, 0, 0))
    source = encoded(
        faces[0], "AVIF", save_all=True, append_images=faces[1:], duration=[100, 300, 200]
    )
    assert_plays(source, [0, 0.1, 0.4], 0.6)


def test_wide_gamut_video_is_shown_over_white():
    def display_p3(track):
        track.codec_context.color_primaries = 12

    title = np.zeros((64, 96, 4), np.uint8)
    title[:32, :, 3] = 255
    frame = av.VideoFrame.from_ndarray(title, "rgba")
    source = video(
        [frame], container="matroska", codec="ffv1", pixel_format="yuva444p", prepare=display_p3
    )
    levels = quadrants(decoded.frames(source, [0])[0])[:, 0]
    np.testing.assert_allclose(levels, (0, 0, 255, 255), atol=2)


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + zlib.crc32(name + content).to_bytes(4)


def test_exif_after_a_pngs_pixels_is_applied():
    plain = encoded(quartered(), "PNG")
    shown = quartered().transpose(Image.Transpose.ROTATE_270)
    source = plain[:-12] + chunk(b"eXIf", exif_with(6)[6:]) + plain[-12:]
    assert_shows(source, quadrants(shown), shown.size)


@pytest.mark.parametrize("profile", [None, profile_with(P3_PRIMARIES)], ids=["alone", "profile"])
def test_an_hdr_screenshot_is_tone_mapped(profile):
    grey_card, paper = (97,) * 3, (148,) * 3  # in PQ, 26 and 203 nits
    plain = encoded(quartered(colours=[grey_card, paper] * 2), "PNG", icc_profile=profile)
    source = plain[:33] + chunk(b"cICP", bytes([9, 16, 0, 1])) + plain[33:]
    assert_shows(source, [(100, 100, 100), (231, 231, 231)] * 2)


def still(codec, layout, frame=None):
    frame = frame or av.VideoFrame.from_image(quartered())
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, layout
    encoder.time_base, encoder.thread_count = Fraction(1), 1
    (packet,) = encoder.encode(frame) + encoder.encode(None)
    return bytes(packet)


@pytest.mark.parametrize(("codec", "layout"), [("dpx", "gbrp10le"), ("dpx", "rgba")])
def test_a_still_that_only_ffmpeg_reads_is_an_image(codec, layout):
    source = still(codec, layout)
    assert reading.kind_of(source) == "image"
    assert_shows(source)
    tiles = decoded.whole(source, ImageTarget(48, 32, grids=((2, 2), (1, 1))))
    np.testing.assert_allclose(tiles[:4].mean(axis=(1, 2)), QUADRANT_COLOURS, atol=5)


def test_a_tiff_in_a_layout_that_pillow_lacks_is_read():
    assert_shows(still("tiff", "ya16le"), quadrants(quartered().convert("L").convert("RGB")))


def test_linear_light_is_taken_to_srgb():
    light = ((np.asarray(quartered(), np.float32) / 255 + 0.055) / 1.055) ** 2.4
    assert_shows(still("exr", "gbrpf32le", av.VideoFrame.from_ndarray(light, "gbrpf32le")))


@pytest.mark.parametrize(("codec", "layout"), [("exr", "gbrpf32le"), ("dpx", "rgb24")])
@pytest.mark.parametrize("most", [96 * 64 - 1, 1])
def test_such_a_still_is_held_to_the_pixel_limit(codec, layout, most):
    assert decoded.probe(still(codec, layout), "image", MediaLimits(max_source_pixels=96 * 64))
    frame = av.VideoFrame.from_image(quartered(400, 300) if most == 1 else quartered())
    with pytest.raises(RequestError, match="pixels") as refusal:
        decoded.probe(still(codec, layout, frame), "image", MediaLimits(max_source_pixels=most))
    assert refusal.value.code == "limit_exceeded"


def test_such_a_still_is_not_probed_until_its_memory_is_granted():
    source = still("dpx", "rgb24")
    needed = reading.probe_within(32 * 2**20, source, "image", decoded.LIMITS)
    assert isinstance(needed, int)
    assert reading.probe_within(needed, source, "image", decoded.LIMITS).width == 96


@pytest.mark.parametrize("kind", ["image", "video", "audio"])
def test_a_long_file_that_is_read_whole_is_not_opened_until_its_memory_is_granted(
    kind, monkeypatch
):
    source = still("dpx", "rgb24") + bytes(8 * 2**20)
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("the file was opened"))
    assert reading.probe_within(32 * 2**20, source, kind, decoded.LIMITS) > 32 * 2**20


@pytest.mark.parametrize("share", [0.02, 0.5, 0.99])
@pytest.mark.parametrize(
    ("codec", "layout"),
    [("exr", "gbrpf32le"), ("dpx", "rgb24"), ("tiff", "ya16le")],
)
def test_part_of_such_a_still_is_refused(codec, layout, share):
    source = still(codec, layout)
    with pytest.raises(RequestError, match="cut short"):
        decoded.image(source[: int(share * len(source))])


@pytest.mark.parametrize("container", ["mp3", "flac", "adts"])
def test_large_cover_art_does_not_hide_the_format(container):
    art = b"\0image/jpeg\0\3\0" + np.random.default_rng(0).bytes(1_200_000)
    frame = b"APIC" + struct.pack(">IH", len(art), 0) + art
    length = bytes(len(frame) >> shift & 0x7F for shift in (21, 14, 7, 0))
    tone = samples.tone(2, rate=48000, container=container)
    assert_is_the_tone(b"ID3\3\0\0" + length + frame + tone, 2, 0.05)
