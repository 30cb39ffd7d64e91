"""API keys and limits, on a pipeline whose rollout is stuck."""

import openai
import pytest

from omnipipe_operator.children import names
from testbed import samples
from tests.e2e.pipelines import tiny, variables
from tests.e2e.traffic import Traffic, ask, hello, part, text
from tests.e2e.waiting import eventually

KEYS = {"search": "key-of-search", "batch": "key-of-batch"}
QUEUE = 8
GUARDED = {
    "auth": {"apiKeySecretRef": {"name": "keys"}},
    "media": {"limits": {"maxMedia": 1, "maxQueueRequests": QUEUE}},
}


@pytest.fixture(scope="module")
def _omni(module_space):
    module_space.secret("keys", KEYS)
    return tiny(module_space, thinker={"pod": variables(OMNIPIPE_MAX_REQUESTS=2)}).settled()


@pytest.fixture
def omni(_omni):
    return _omni.change(model={"source": "pvc://models/one"}, **GUARDED).settled()


def refusal(client, content="Hello"):
    """The status with which the request is refused, if it is."""
    try:
        ask(client, content, tokens=1)
    except openai.APIStatusError as error:
        return error.status_code


def test_the_revision_that_serves_is_managed_while_a_rollout_is_stuck(_omni):
    omni, serving = _omni, _omni.status["revision"]
    (thinker,) = omni.processes("thinker").items()
    client, stranger = omni.client(KEYS["search"]), omni.client("no-key")
    preprocessor = f"omni-preprocessor-{serving}"
    two_photos = [part("image", samples.photo(size=(64, 64)), detail="low")] * 2

    def only_new_preprocessor(earlier):
        selector = f"{names.TIER}=preprocessor,{names.REVISION}={serving}"
        now = {pod["metadata"]["name"] for pod in omni.space.list("Pod", selector)}
        return now and now.isdisjoint(earlier)

    with Traffic(client) as traffic:
        omni.change(model={"source": "pvc://models/absent"}).reported("ModelNotFound")
        assert refusal(stranger) is refusal(client, two_photos) is None

        earlier = omni.pod_names()
        omni.change(**GUARDED)
        eventually(lambda: only_new_preprocessor(earlier), 300)
        assert refusal(stranger) == 401
        with pytest.raises(openai.APIStatusError, match="over the limit of 1"):
            ask(client, two_photos)

        earlier = omni.pod_names()
        omni.space.delete("Deployment", preprocessor)
        eventually(lambda: only_new_preprocessor(earlier), 300)
        traffic.goes_on()
        assert refusal(stranger) == 401
        omni.reported("ModelNotFound")
    assert thinker in omni.processes("thinker").items()


def test_tokens_and_media_seconds_are_counted_by_the_name_of_the_key(omni):
    def counts(key):
        return [
            omni.total("preprocessor", f"omnipipe_key_{unit}_total", key=key, kind=kind)
            for unit, kind in (
                ("tokens", "input"),
                ("tokens", "output"),
                ("media_seconds", "video"),
            )
        ]

    before, others = counts("batch"), counts("search")
    client = omni.client(KEYS["batch"])
    messages = [{"role": "user", "content": [part("video", samples.clock_video(3)), text("What?")]}]
    usage = client.chat.completions.create(model="tiny", messages=messages, max_tokens=5).usage
    used = zip(before, (usage.prompt_tokens, usage.completion_tokens, 3), strict=True)
    expected = pytest.approx([earlier + more for earlier, more in used], abs=0.2)
    eventually(lambda: counts("batch") == expected, 10)
    assert counts("search") == others


def test_a_key_that_floods_the_queue_is_refused_and_another_key_is_not(omni):
    def is_overload(error):
        return isinstance(error, openai.RateLimitError)

    batch = omni.client(KEYS["batch"])
    with Traffic(
        batch, hello, clients=3 * QUEUE, tokens=64, pause=0.5, excuse=is_overload
    ) as flood:
        eventually(lambda: flood.errors)
        with Traffic(omni.client(KEYS["search"]), hello) as steady:
            refused = len(flood.errors)
            steady.goes_on(20)
            assert len(flood.errors) > refused


def test_deleting_the_secret_revokes_its_keys_and_is_reported(omni):
    client, processes = omni.client(KEYS["search"]), omni.processes()
    omni.space.delete("Secret", "keys")
    assert "keys" in omni.reported("SecretNotFound")
    assert refusal(client) == 401
    omni.space.secret("keys", KEYS)
    eventually(lambda: refusal(client) is None, 300, period=2)
    assert omni.settled().processes() == processes


def test_the_operator_may_read_no_secret(space, release):
    operator = f"--as=system:serviceaccount:{release.kube.namespace}:omnipipe-operator"

    def may(verb):
        return space.attempt("kubectl", "auth", "can-i", verb, "secrets", operator).stdout.strip()

    assert [may(verb) for verb in ("create", "get", "list", "watch")] == ["yes", "no", "no", "no"]
