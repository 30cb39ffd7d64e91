import pytest

from omnipipe.preprocessor.api.http.cors import with_cors
from tests.preprocessor.asking import ROUTE, body

ALLOWED = "Access-Control-Allow-Origin"


def preflight(tier, origin):
    asked = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization, content-type, x-stainless-os",
    }
    return tier.http.options(ROUTE, headers={"Origin": origin} | asked)


@pytest.mark.slow
def test_only_listed_origins_may_read_answers_and_errors(start, front, tmp_path):
    assert ALLOWED not in preflight(front, "https://app.example").headers
    (keys := tmp_path / "keys").write_text("sesame")
    origins = "--allowed-origins=HTTPS://App.example:443/,http://localhost:5173"
    with start(origins, f"--api-keys={keys}") as tier:
        for origin in ("https://app.example", "http://localhost:5173"):
            assert preflight(tier, origin).raise_for_status().headers[ALLOWED] == origin
        assert ALLOWED not in preflight(tier, "https://other.example").headers
        for key, status in (("sesame", 200), ("wrong", 401)):
            headers = {"Origin": "https://app.example", "Authorization": f"Bearer {key}"}
            response = tier.http.post(ROUTE, json=body(stream=True), headers=headers)
            assert response.status_code == status
            assert response.headers[ALLOWED] == "https://app.example"
            assert "X-Request-Id" in response.headers["Access-Control-Expose-Headers"]


@pytest.mark.parametrize("entry", ["app.example", "https://app.example/chat", "https://*.example"])
def test_what_no_browser_would_send_as_its_origin_is_refused(entry):
    with pytest.raises(ValueError, match="is not an origin"):
        with_cors(None, [entry])
