"""The soak runs outside CI, so its judgement is tested here."""

import pytest

from tests.e2e.soak.callers import CallResponse, call_faults
from tests.e2e.soak.prompts import SoakPrompt
from tests.e2e.soak.replies import SoakReply, fault
from tests.e2e.soak.vitals import Sample, is_level

CAT, DOG, NOISE = SoakPrompt("cat"), SoakPrompt("dog"), SoakPrompt("noise", is_bad=True)
MEOW, WOOF = [([1], -0.5, 1)], [([1], -0.6, 1)]
ANSWERS = {CAT: SoakReply(CAT, tokens=MEOW), DOG: SoakReply(DOG, tokens=WOOF)}
NO_FAILOVER = "a request with no token yet did not move to another thinker"


@pytest.mark.parametrize(
    ("prompt", "outcome", "tokens", "kill", "found"),
    [
        (CAT, "done", MEOW, None, None),
        (CAT, "done", WOOF, None, "cat (tiny) got the answer to dog (tiny)"),
        (CAT, "hung_up", WOOF, None, "cat (tiny) got the answer to dog (tiny)"),
        (CAT, "done", [], None, "cat (tiny) got a wrong answer"),
        (CAT, "ended_silently", MEOW, (101, "preprocessor"), "cat (tiny) gave ended_silently"),
        (CAT, "hung", [], (101, "thinker"), "cat (tiny) gave hung"),
        (CAT, "thinker_failed", MEOW, (101, "thinker"), None),
        (CAT, "thinker_failed", [], (101, "thinker"), NO_FAILOVER),
        (CAT, "thinker_failed", MEOW, (50, "thinker"), "thinker_failed with no thinker killed"),
        (CAT, "connection_lost", [], (101, "preprocessor"), None),
        (CAT, "connection_lost", [], None, "connection_lost with no preprocessor killed"),
        (NOISE, "invalid_media", [], None, None),
        (NOISE, "internal_error", [], None, "noise (tiny) gave internal_error"),
    ],
)
def test_only_right_answers_and_explained_errors_pass(prompt, outcome, tokens, kill, found):
    reply = SoakReply(prompt, 100, 102, outcome, tokens, was_streaming=bool(tokens))
    assert fault(reply, ANSWERS, [kill] if kill else []) == found


@pytest.mark.parametrize(
    ("outcomes", "kill", "found"),
    [
        (["done", "overloaded"], None, []),
        (["thinker_failed", "done"], "thinker", []),
        (["connection_lost"], "preprocessor", []),
        (["thinker_failed"] * 2, "thinker", ["voice: one kill failed 2 responses"]),
        (["thinker_failed"], "operator", ["voice: thinker_failed with no thinker killed"]),
        (["connection_lost"], "thinker", ["voice: connection_lost with no preprocessor killed"]),
        (["closed with 1011"], "thinker", ["voice: closed with 1011"]),
    ],
)
def test_a_killed_thinker_may_cost_a_call_one_response_and_no_more(outcomes, kill, found):
    responses = [CallResponse("voice", 1, 0.5, 100, outcome, 102) for outcome in outcomes]
    assert list(call_faults(responses, [(101, kill)] if kill else [])) == found


def thirds(private, shared, descriptors):
    samples = list(map(Sample, private, shared, descriptors))
    return samples[:10], samples[10:20], samples[20:]


def test_what_fills_early_is_level_and_a_leak_is_not():
    filling, leaking = [min(100 + 10 * n, 200) for n in range(30)], list(range(100, 160, 2))
    assert is_level(thirds(filling, filling, filling))
    a_worker_was_restarting = [66] * 15 + [55] + [66] * 14
    assert is_level(thirds(filling, filling, a_worker_was_restarting))
    assert not is_level(thirds(leaking, filling, filling))
    assert not is_level(thirds(filling, leaking, filling))
    assert not is_level(thirds(filling, filling, leaking))


def test_a_pod_that_was_not_watched_to_the_end_is_not_level():
    assert not is_level(thirds([100] * 20, [0] * 20, [10] * 20))
