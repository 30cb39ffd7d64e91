"""The routes that need no thinker."""

import pytest

from omnipipe import __version__
from testbed import samples, tiny
from testbed.stack import Tier, free_port
from tests.preprocessor.asking import answered, body, part, post, refused

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def alone():
    """Gemma's tokenizer adds BOS. Nothing listens where its thinker would."""
    flags = (f"--thinkers=127.0.0.1:{free_port()}", "--context-length=1024", "--workers=1")
    with Tier("preprocessor", tiny.checkpoint("gemma3"), "--served-name=omni", *flags) as front:
        yield front


def tokenize(front, **fields):
    return answered(front.http.post("/tokenize", json=fields))


def detokenize(front, tokens, **fields):
    return answered(front.http.post("/detokenize", json={"tokens": tokens} | fields))["prompt"]


def test_a_chat_has_the_tokens_that_its_answer_would_be_given(front):
    parts = part("image", samples.photo()), part("video", samples.clock_video(1, sound=True))
    reply = answered(post(front, *parts, return_token_ids=True))
    found = tokenize(front, **body(*parts))
    assert found["tokens"] == reply["prompt_token_ids"]
    assert found["count"] == reply["usage"]["prompt_tokens"]


def test_tokenizing_decodes_nothing_and_wakes_no_thinker(alone):
    assert tokenize(alone, **body(part("image", samples.photo())))["count"] > 4
    metrics = alone.metrics()
    assert metrics("omnipipe_requests_received_total") == metrics("omnipipe_wire_bytes_total") == 0


@pytest.mark.parametrize("text", ["", "Héllo, 猫!", " two  words", "far too long " * 500])
def test_text_comes_back_with_or_without_special_tokens(alone, text):
    bos = alone.http.get("/tokenizer_info").json()["bos_token"]
    bare, full = (tokenize(alone, prompt=text, add_special_tokens=add) for add in (False, True))
    assert full["tokens"][1:] == bare["tokens"]
    assert (bare["count"], bare["max_model_len"]) == (len(bare["tokens"]), 1024)
    assert detokenize(alone, bare["tokens"]) == text
    assert detokenize(alone, full["tokens"]) == bos + text
    assert detokenize(alone, full["tokens"], skip_special_tokens=True) == text
    assert tokenize(alone, prompt=bos + text, add_special_tokens=False) == full


@pytest.mark.parametrize(
    ("route", "fields", "code"),
    [
        ("/tokenize", {}, "invalid_value"),
        ("/tokenize", body(prompt="a"), "invalid_value"),
        ("/tokenize", {"prompt": "a", "images": "AAAA"}, "unsupported_parameter"),
        ("/detokenize", {"tokens": [10**6]}, "invalid_value"),
    ],
)
def test_a_bad_request_is_refused(alone, route, fields, code):
    assert refused(alone.http.post(route, json=fields), 400, code)


def test_health_and_version_are_where_vllm_has_them(alone):
    assert alone.http.get("/health").status_code == 200
    assert alone.http.get("/version").json() == {"version": __version__}
