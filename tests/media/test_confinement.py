"""A decoder reads the bytes that it is given, and nothing that they point to."""

import socket

import pytest
from PIL import EpsImagePlugin

from omnipipe.media import reading
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import KINDS
from testbed import decoded, samples

PLAYLISTS = {
    "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    "list.ffconcat": "ffconcat version 1.0\nfile '{}'\n",
    "list.mpd": (
        '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period>'
        '<AdaptationSet mimeType="video/mp4"><Representation id="1"><BaseURL>{}</BaseURL>'
        "</Representation></AdaptationSet></Period></MPD>"
    ),
}


def assert_refused_as_any_kind(source):
    attempts = [lambda kind=kind: decoded.probe(source, kind) for kind in KINDS]
    for attempt in [*attempts, lambda: reading.kind_of(source)]:
        with pytest.raises(RequestError, match="known format"):
            attempt()


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_does_not_open_the_file_beside_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clip.ts").write_bytes(samples.clock_video(1, sound=True, container="mpegts"))
    (playlist := tmp_path / name).write_text(PLAYLISTS[name].format("clip.ts"))
    assert_refused_as_any_kind(playlist)
    assert_refused_as_any_kind(playlist.read_bytes())


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_does_not_reach_a_server(name):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/clip.ts"
        assert_refused_as_any_kind(PLAYLISTS[name].format(url).encode())
        with pytest.raises(BlockingIOError):
            server.accept()


def test_postscript_is_never_run(monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("Ghostscript ran"))
    assert_refused_as_any_kind(samples.encoded(samples.quartered(), "EPS"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_refusal_does_not_show_where_the_file_is_kept(kind, tmp_path):
    (path := tmp_path / "spooled").write_bytes(samples.clock_video(1)[:600])
    with pytest.raises(RequestError) as refusal:
        decoded.probe(path, kind)
    assert "spooled" not in str(refusal.value)
