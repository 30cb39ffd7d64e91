"""Sources by URL and path. Every address here is a loopback server that the test started."""

import contextlib
import gzip
import os
import ssl
import subprocess

import pytest

from testbed import needs, samples
from tests.checkpoint.s3 import s3_server
from tests.preprocessor.asking import answered, first_logprob, new_picture, part, post, refused
from tests.preprocessor.fetch.test_ranges import clip, film
from tests.preprocessor.origin import Origin

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("allowed")


@pytest.fixture(scope="module")
def trusting(start, folder):
    flags = ["--allowed-hosts=127.0.0.1", f"--allowed-folders={folder}", "--max-media-bytes=4Mi"]
    with start(*flags) as preprocessor:
        yield preprocessor


def test_a_url_gives_the_same_answer_as_its_bytes(trusting, origin):
    picture = new_picture()
    url = origin.serve(
        "/named.mp3", lambda page: page.reply(200, picture, Content_Type="text/html")
    )
    assert first_logprob(trusting, part("image", url)) == first_logprob(
        trusting, part("image", picture)
    )


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "127.1", "0x7f.0.0.1"]
)
def test_loopback_is_not_called_by_any_spelling(front, origin, host):
    origin.serve("/", new_picture())
    response = post(front, part("image", f"http://{host}:{origin.port}/"))
    assert response.status_code == 400
    assert origin.requests == []


@pytest.mark.parametrize("name", ["Content_Security_Policy", "Set_Cookie"])
def test_a_header_of_64_kib_is_read_and_a_longer_one_is_named(trusting, origin, name):
    def behind(length):
        picture = new_picture()
        url = origin.serve(
            "/", lambda page: page.reply(200, picture, **{name: "a=" + "b" * length})
        )
        return post(trusting, part("image", url))

    answered(behind(2**16 - 2))
    assert "over the limit of 64 KiB" in refused(behind(66_000), 400, "fetch_failed")


def test_too_many_headers_are_named(trusting, origin):
    def behind(count):
        picture, headers = new_picture(), {f"X_{n}": "1" for n in range(count)}
        url = origin.serve("/", lambda page: page.reply(200, picture, **headers))
        return post(trusting, part("image", url))

    answered(behind(250))
    assert "more headers than the limit of 256" in refused(behind(300), 400, "fetch_failed")


def test_a_refusal_names_the_setting(front, origin):
    for host in ("127.0.0.1", "localhost"):
        response = post(front, part("image", f"http://{host}:{origin.port}/"))
        assert "--allowed-hosts" in refused(response, 400, "source_forbidden")


def test_a_name_is_admitted_when_its_address_is(trusting, origin):
    origin.serve("/", new_picture())
    answered(post(trusting, part("image", f"http://localhost:{origin.port}/")))


def test_redirects_are_followed_and_each_is_checked(trusting, origin):
    def to(location):
        return lambda page: page.reply(302, Location=location)

    origin.serve("/picture", new_picture())
    answered(post(trusting, part("image", origin.serve("/moved", to("picture")))))
    with contextlib.closing(Origin("127.0.0.2")) as inner:
        away = origin.serve("/away", to(inner.serve("/secret", new_picture())))
        refused(post(trusting, part("image", away)), 400, "source_forbidden")
        assert inner.requests == []
    local = origin.serve("/local", to("file:///etc/hostname"))
    refused(post(trusting, part("image", local)), 400, "invalid_source")
    loop = origin.serve("/loop", to("/loop"))
    assert "redirects more than" in refused(
        post(trusting, part("image", loop)), 400, "fetch_failed"
    )


def test_path_and_query_go_out_byte_for_byte(trusting, origin):
    target = "/a%2fb/../%7Ec//d+e,f?sig=a%2Bb%3d&x=%7e+y&empty=&bare"
    answered(post(trusting, part("image", origin.serve(target, new_picture()))))
    origin.serve("/caf%C3%A9%20cat", new_picture())
    answered(post(trusting, part("image", f"{origin.url}/café cat")))


def test_an_error_gives_the_origins_status_and_no_credentials(trusting, origin):
    origin.serve("/x?sig=hush", lambda page: page.reply(403))
    url = f"http://user:hush@127.0.0.1:{origin.port}/x?sig=hush"
    message = refused(post(trusting, "Look", part("image", url)), 400, "fetch_failed")
    assert message == "messages[0].content[1]: 127.0.0.1 answered with HTTP status 403"
    assert origin.requests[0][1]["Authorization"].startswith("Basic ")
    assert "hush" not in trusting.log()


def test_a_download_that_breaks_off_is_not_decoded(trusting, origin):
    url = origin.serve("/", lambda page: page.reply(200, new_picture(), Content_Length=10**6))
    assert "broke off" in refused(post(trusting, part("image", url)), 400, "fetch_failed")


def test_a_compressed_download_counts_at_its_full_size(trusting, origin):
    packed = gzip.compress(bytes(50_000_000))
    url = origin.serve("/", lambda page: page.reply(200, packed, Content_Encoding="gzip"))
    assert "--max-media-bytes" in refused(post(trusting, part("image", url)), 413, "limit_exceeded")


def test_a_url_is_revalidated_and_downloaded_only_when_its_bytes_are_needed(trusting, origin):
    versions, sent = [samples.photo("cat", (160, 96))], []

    def page(handler):
        etag = f'"{len(versions)}"'
        sent.append(304 if handler.headers["If-None-Match"] == etag else 200)
        handler.reply(sent[-1], versions[-1] if sent[-1] == 200 else b"", ETag=etag)

    image = part("image", origin.serve("/", page))
    first = first_logprob(trusting, image)
    assert (first_logprob(trusting, image), sent) == (first, [200, 304])
    answered(post(trusting, image, image_max_pixels=4096))  # another plan needs the bytes again
    assert sent[2:] == [304, 200]
    versions.append(samples.photo("rocket", (160, 96)))
    assert first_logprob(trusting, image) == first_logprob(trusting, part("image", versions[1]))
    assert first_logprob(trusting, image) != first


@pytest.mark.parametrize("names_its_tag", [True, False])
def test_a_url_whose_tag_turns_weak_is_seen_as_new_or_refused_once(trusting, origin, names_its_tag):
    versions = [('"1"', new_picture())]

    def page(handler):
        etag, content = versions[-1]
        same = handler.headers["If-None-Match"] == etag.removeprefix("W/")  # as HTTP compares
        etag = etag if names_its_tag or not same else None
        handler.reply(304 if same else 200, b"" if same else content, ETag=etag)

    image = part("image", origin.serve("/", page))
    answered(post(trusting, image))
    versions.append(('W/"1"', samples.photo("rocket", (160, 96))))
    if not names_its_tag:  # so the change shows only when the bytes are needed
        resized = post(trusting, image, image_max_pixels=16384, image_min_pixels=16384)
        refused(resized, 409, "source_changed")
    assert first_logprob(trusting, image) == first_logprob(trusting, part("image", versions[1][1]))


def test_presigned_urls_of_a_real_store_work_until_they_are_altered(trusting):
    with s3_server() as s3:
        url = s3.presign("odd name/a+b=c&d é.png", new_picture())
        assert first_logprob(trusting, part("image", url)) == first_logprob(
            trusting, part("image", url)
        )
        video = s3.presign("long.mp4", film())  # over this server's limit, unless read by ranges
        answered(post(trusting, clip(video)))
        altered = post(trusting, part("image", url.replace(".png", ".jpg")))
        assert "HTTP status 403" in refused(altered, 400, "fetch_failed")


def test_a_proxy_carries_listed_hosts_only_and_never_the_tiers_traffic(start, origin):
    with contextlib.closing(Origin()) as proxy:
        env = {"http_proxy": proxy.url, "no_proxy": "localhost, 127.0.0.8/30"}
        with start("--allowed-hosts=*.corp.invalid,localhost", env=env) as behind:
            proxy.pages["http://media.corp.invalid/a%2fb?c"] = new_picture()
            answered(post(behind, part("image", "http://media.corp.invalid/a%2fb?c")))
            unlisted = post(behind, part("image", "http://other.invalid/a"))
            assert "behind a proxy" in refused(unlisted, 400, "source_forbidden")
            origin.serve("/", new_picture())
            answered(post(behind, part("image", f"http://localhost:{origin.port}/")))
        assert [target for target, _ in proxy.requests] == ["http://media.corp.invalid/a%2fb?c"]


def test_https_is_verified_against_the_ca_bundle(start, trusting, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [needs.program("openssl"), *make.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with contextlib.closing(Origin(tls=tls)) as secure:
        image = part("image", secure.serve("/", new_picture()))
        assert "not trusted" in refused(post(trusting, image), 400, "fetch_failed")
        with start("--allowed-hosts=127.0.0.1", env={"SSL_CERT_FILE": str(certificate)}) as knowing:
            answered(post(knowing, image))


def test_local_files_are_read_from_allowed_folders_only(front, trusting, folder, tmp_path):
    inside, outside = folder / "a b.png", tmp_path / "outside.png"
    sibling = folder.with_name(folder.name + "-not") / "c.png"
    sibling.parent.mkdir()
    for file in (inside, outside, sibling):
        file.write_bytes(new_picture())
    (folder / "in").symlink_to(inside)
    (folder / "out").symlink_to(outside)
    (folder / "outdir").symlink_to(tmp_path)

    for source in (inside, inside.as_uri(), folder / "in"):
        answered(post(trusting, part("image", str(source))))
    climbing = f"{folder}/{os.path.relpath(outside, folder)}"
    escapes = (outside, sibling, climbing, folder / "out", folder / "outdir/outside.png", "/absent")
    for source in escapes:
        refused(post(trusting, part("image", str(source))), 400, "source_forbidden")
    off = post(front, part("image", str(inside)))
    assert "--allowed-folders" in refused(off, 400, "source_forbidden")


def test_what_is_not_a_readable_file_is_refused_without_hanging(trusting, folder):
    os.mkfifo(folder / "pipe")
    for name, cause in [("pipe", "regular"), ("", "regular"), ("gone", "No such"), ("\0", "valid")]:
        response = post(trusting, part("image", f"{folder}/{name}"))
        assert cause in refused(response, 400, "fetch_failed")
