import openai
import pytest

from omnipipe.preprocessor.api.http import keys
from omnipipe.preprocessor.stats import Stats
from omnipipe.protocol.errors import RequestError
from testbed import samples
from testbed.stack import eventually
from tests.preprocessor.asking import body, part, refused


@pytest.mark.slow
def test_keys_guard_the_api_and_rotate_without_a_restart(start, tmp_path):
    def status(key):
        return tier.http.get("/v1/models", headers={"Authorization": f"Bearer {key}"}).status_code

    (tmp_path / "team").write_bytes(b"\xef\xbb\xbfsesame-1\r\n\r\nsesame-2\r\n")
    (tmp_path / "robot").write_text("sesame-3")
    (tmp_path / ".hidden").write_text("sesame-4")
    with start(f"--api-keys={tmp_path}") as tier:
        assert [status(f"sesame-{n}") for n in (1, 2, 3, 4, "")] == [200, 200, 200, 401, 401]
        assert (
            tier.client.with_options(api_key="sesame-2").chat.completions.create(**body()).choices
        )
        with pytest.raises(openai.AuthenticationError, match="not valid"):
            tier.client.chat.completions.create(**body())
        assert "no API key" in refused(tier.http.get("/v1/models"), 401, "invalid_api_key")
        assert all(tier.http.get(path).is_success for path in ("/healthz", "/readyz", "/metrics"))

        (tmp_path / "team").write_text("sesame-5\n")
        eventually(lambda: [status(f"sesame-{n}") for n in (1, 3, 5)] == [401, 200, 200])

        for file in ("team", "robot"):
            (tmp_path / file).unlink()
        eventually(lambda: status("sesame-5") == 401)
        assert tier.http.get("/v1/models", headers={"Authorization": "Bearer"}).status_code == 401
        assert tier.metrics()("omnipipe_api_keys") == 0
        assert "has no API key now" in tier.log()
        assert "sesame" not in tier.log()


@pytest.mark.slow
def test_usage_is_counted_by_the_name_of_the_key(start, tmp_path):
    for name in ("app", "batch"):
        (tmp_path / name).write_text(f"sesame-{name}")
    with start(f"--api-keys={tmp_path}") as tier:
        ask = tier.client.with_options(api_key="sesame-app").chat.completions.create
        media = part("video", samples.clock_video(2)), part("audio", samples.tone(1.5))
        usage = ask(**body(*media, n=3)).usage
        with pytest.raises(openai.NotFoundError):
            ask(**body(model="another"))
        eventually(lambda: tier.metrics()("omnipipe_key_requests_total", key="app") == 2)
        metrics = tier.metrics()
    assert metrics("omnipipe_key_tokens_total", key="app", kind="input") == usage.prompt_tokens
    assert metrics("omnipipe_key_tokens_total", key="app", kind="output") == 6
    for kind, seconds in (("video", 2), ("audio", 1.5)):
        counted = metrics("omnipipe_key_media_seconds_total", key="app", kind=kind)
        assert counted == pytest.approx(seconds, abs=0.01)
    assert metrics("omnipipe_key_tokens_total", key="batch") == 0
    assert metrics("omnipipe_requests_received_total") == 1, "an unknown model would wake a GPU"


def test_a_comment_is_no_key_and_a_deleted_file_admits_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "_REREAD_SECONDS", 0)
    file = tmp_path / "keys"
    file.write_text("# team a\nsesame\n")
    known = keys.Keys(str(file), Stats())
    known.check("Bearer sesame")
    with pytest.raises(RequestError, match="not valid"):
        known.check("Bearer # team a")
    file.unlink()
    with pytest.raises(RequestError, match="not valid"):
        known.check("Bearer sesame")
