"""One subject beside its oracle. Each plan and each of the oracle's answers is made once."""

from functools import cache, cached_property

import numpy as np

from omnipipe.models.registry import planner_for
from testbed import tiny
from testbed.planning import at
from testbed.references.chats import TOLERANCE

TOKENS = 6


class Examination:
    def __init__(self, subject):
        self._subject = subject
        self._folder = tiny.checkpoint(subject.checkpoint)
        self.planner = planner_for(at(self._folder))
        self.case = cache(self._case)

    @cached_property
    def oracle(self):
        return self._subject.oracle(self._folder)

    def agreed(self, stage, make_chat):
        """The answer over HTTP, which must be the oracle's greedy one."""
        chat, _, reading, logprobs = self.case(make_chat)
        answer = chat.ask(stage, TOKENS)
        assert answer.prompt_ids == reading.ids
        assert len(answer.token_ids) == TOKENS
        expected = logprobs(tuple(answer.token_ids))
        np.testing.assert_allclose(answer.logprobs, expected, atol=TOLERANCE, rtol=0)
        np.testing.assert_allclose(expected[:, 0], expected[:, 1], atol=TOLERANCE, rtol=0)
        return answer

    def close(self):
        if "oracle" in vars(self):
            self.oracle.close()

    def _case(self, make_chat):
        chat = make_chat()
        plan = chat.plan(self.planner)
        reading = self.oracle.read(chat, plan)
        return chat, plan, reading, cache(lambda ids: reading.logprobs(list(ids)))
