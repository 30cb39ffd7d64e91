"""The soak runs outside CI, so its judgement is tested here."""

import pytest

from tests.e2e.soak.prompts import SoakPrompt
from tests.e2e.soak.replies import SoakReply, fault
from tests.e2e.soak.vitals import Vitals

CAT, DOG, NOISE = SoakPrompt("cat"), SoakPrompt("dog"), SoakPrompt("noise", is_bad=True)
MEOW, WOOF = [([1], -0.5, 1)], [([1], -0.6, 1)]
ANSWERS = {CAT: SoakReply(CAT, tokens=MEOW), DOG: SoakReply(DOG, tokens=WOOF)}
NO_FAILOVER = "a request with no token yet did not move to another thinker"


@pytest.mark.parametrize(
    ("prompt", "outcome", "tokens", "kill", "found"),
    [
        (CAT, "done", MEOW, None, None),
        (CAT, "done", WOOF, None, "cat got the answer to dog"),
        (CAT, "hung_up", WOOF, None, "cat got the answer to dog"),
        (CAT, "done", [], None, "cat got a wrong answer"),
        (CAT, "ended_silently", MEOW, (101, "preprocessor"), "cat gave ended_silently"),
        (CAT, "hung", [], (101, "thinker"), "cat gave hung"),
        (CAT, "thinker_failed", MEOW, (101, "thinker"), None),
        (CAT, "thinker_failed", [], (101, "thinker"), NO_FAILOVER),
        (CAT, "thinker_failed", MEOW, (50, "thinker"), "thinker_failed with no thinker killed"),
        (CAT, "connection_lost", [], (101, "preprocessor"), None),
        (CAT, "connection_lost", [], None, "connection_lost with no preprocessor killed"),
        (NOISE, "invalid_media", [], None, None),
        (NOISE, "internal_error", [], None, "noise gave internal_error"),
    ],
)
def test_only_right_answers_and_explained_errors_pass(prompt, outcome, tokens, kill, found):
    reply = SoakReply(prompt, 100, 102, outcome, tokens, was_streaming=bool(tokens))
    assert fault(reply, ANSWERS, [kill] if kill else []) == found


def test_what_fills_early_is_level_and_a_leak_is_not():
    filling, leaking = [min(100 + 10 * n, 200) for n in range(30)], list(range(100, 160, 2))
    assert Vitals(None, "", filling, filling).is_level
    a_worker_was_restarting = [66] * 15 + [55] + [66] * 14
    assert Vitals(None, "", filling, a_worker_was_restarting).is_level
    assert not Vitals(None, "", leaking, filling).is_level
    assert not Vitals(None, "", filling, leaking).is_level
