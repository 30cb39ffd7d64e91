"""Live calls that go on, turn after turn, while something is done to their pipeline."""

import threading
from contextlib import ExitStack, contextmanager

from omnipipe.protocol import ports
from testbed.caller import MANUAL, Caller
from testbed.samples.speech import spoken
from tests.e2e.waiting import eventually

WRITTEN = {"max_output_tokens": 8}
SPOKEN = WRITTEN | {"output_modalities": ["audio"], "audio": MANUAL | {"output": {"max_frames": 2}}}
DETECTED = SPOKEN | {"audio": {"output": SPOKEN["audio"]["output"]}}
"""A spoken call whose turns the server finds."""
_SECOND = 2 * 24_000
"""In bytes of PCM16."""


def dial(omni, **session):
    """A call through the pipeline's Service, whose caller commits its own turns."""
    return dial_at(omni.address(), **session)


def dial_at(address, **session):
    url = f"http://{address}:{ports.API}"
    return Caller(url, timeout=400, **{"audio": MANUAL, "output_modalities": ["text"]} | session)


class Conversation:
    """Says one second of speech in each turn, so a prompt's audio tokens count its turns."""

    def __init__(self, caller, number):
        self.caller, self._number = caller, number
        self.answers = []
        self.error = None

    @property
    def failures(self):
        return sum(answer.status == "failed" for answer in self.answers)

    def turn(self):
        speech = spoken("hello")[:_SECOND].ljust(_SECOND, b"\0")
        # A few samples differ, so that no thinker has this turn in its cache.
        mark = f"{self._number:04}{len(self.answers):04}".encode()
        self.caller.stream(mark + speech[len(mark) :], chunk_bytes=_SECOND)
        self.caller.send("input_audio_buffer.commit")
        self.answers.append(self.caller.respond())

    def run(self, stop, pause):
        try:
            while not stop.is_set():
                self.turn()
                stop.wait(pause)
        except Exception as error:  # a closed socket, or an `error` event
            self.error = error

    def assert_whole_history(self):
        prompts = {
            turn: answer.usage["input_token_details"]
            for turn, answer in enumerate(self.answers, 1)
            if answer.status != "failed"
        }
        (each_turn,) = {prompt["audio_tokens"] / turn for turn, prompt in prompts.items()}
        assert each_turn > 0
        texts = [prompt["text_tokens"] for prompt in prompts.values()]
        assert texts == sorted(set(texts))


class Calls:
    def __init__(self, conversations):
        self.conversations = conversations

    def go_on(self):
        """Waits until every call has begun another turn, and has had its answer."""
        wanted = [len(each.answers) + 2 for each in self.conversations]

        def answered():
            calls = zip(self.conversations, wanted, strict=True)
            return all(each.error or len(each.answers) >= count for each, count in calls)

        eventually(answered, 600)
        assert [each.error for each in self.conversations if each.error] == []

    @contextmanager
    def losing_at_most(self, responses, what):
        """For each call."""
        before = [each.failures for each in self.conversations]
        yield
        self.go_on()
        lost = [each.failures - n for each, n in zip(self.conversations, before, strict=True)]
        answers = sum(len(each.answers) for each in self.conversations)
        print(f"{what}: {sum(lost)} responses failed in {len(lost)} calls; {answers} turns so far")
        assert max(lost) <= responses
        for each in self.conversations:
            assert each.answers[-1].status != "failed"
            each.assert_whole_history()


@contextmanager
def calls_in_progress(omni, sessions, pause):
    stop = threading.Event()
    with ExitStack() as stack:
        callers = [stack.enter_context(dial(omni, **session)) for session in sessions]
        conversations = [Conversation(caller, number) for number, caller in enumerate(callers)]
        stack.callback(stop.set)
        for each in conversations:
            threading.Thread(target=each.run, args=(stop, pause), daemon=True).start()
        calls = Calls(conversations)
        calls.go_on()
        yield calls
