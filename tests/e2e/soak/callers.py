"""The soak's live calls, and whether what befell them is acceptable.

- A response that the full queue refuses fails, and the caller asks for it again.
- A killed thinker may fail one response of a call, if it had begun. The caller asks again.
- A killed preprocessor may cut its calls off, with no close frame. The caller dials again.
- Anything else is a fault: an `error`, a close, another failure, or a wrong answer.
"""

import random
import socket
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from websockets.exceptions import ConnectionClosed, InvalidMessage

from tests.e2e.soak.replies import OF_A_KILL, kill_behind
from tests.e2e.soak.scripts import Gist, Line

_HANGING_UP = 0.08
"""The share of turns in which the caller vanishes."""
_RETRY_SECONDS = 1


@dataclass
class CallResponse:
    """A response, or the step of a call at which it broke."""

    line: Line
    call: int
    load: object
    began: float
    outcome: str
    """`done`, `overloaded`, `thinker_failed`, `connection_lost`, or what was wrong."""
    ended: float = field(default_factory=time.monotonic)


class Callers:
    """Keeps a call going on each line, in a thread of its own, until the block ends."""

    def __init__(self, address, scripts):
        self.load = "saturated"
        """The load of the moment, under which responses are counted."""
        self.stopping = threading.Event()
        self._phones = [_Phone(self, address, line, some) for line, some in scripts.items()]

    def __enter__(self):
        for phone in self._phones:
            phone.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for phone in self._phones:
            phone.join()

    @property
    def responses(self):
        return [each for phone in self._phones for each in phone.responses]

    @property
    def count(self):
        return sum(phone.calls for phone in self._phones)

    @property
    def hang_ups(self):
        return sum(phone.hang_ups for phone in self._phones)


def call_faults(responses, kills):
    losses = Counter()
    for each in responses:
        if each.outcome in ("done", "overloaded"):
            continue
        if each.outcome not in OF_A_KILL:
            yield f"{each.line}: {each.outcome}"
        elif kill := kill_behind(each, kills):
            losses[each.line, each.call, kill] += 1
        else:
            yield f"{each.line}: {each.outcome} with no {OF_A_KILL[each.outcome]} killed"
    for (line, *_), count in losses.items():
        if count > 1:
            yield f"{line}: one kill failed {count} responses"


class _Phone(threading.Thread):
    def __init__(self, callers, address, line, scripts):
        super().__init__(daemon=True)
        self._callers, self._address, self._line, self._scripts = callers, address, line, scripts
        self._stopping = callers.stopping
        self._random = random.Random(line.name)
        self._began = 0.0
        self.responses, self.calls, self.hang_ups = [], 0, 0

    def run(self):
        while not self._stopping.is_set():
            self.calls += 1
            self._began = time.monotonic()
            try:
                with self._line.dial(self._address) as caller:
                    while self._play(caller) and self._line.stays:
                        _delete_history(caller)
            except Exception as error:
                self._record(_outcome_of(error))
                self._stopping.wait(_RETRY_SECONDS)

    def _play(self, caller):
        """Whether the call got to the end of a script."""
        draw = self._random
        for turn in draw.choice(self._scripts):
            self._began, mark = time.monotonic(), draw.randbytes(8)
            if not self._line.stays and draw.random() < _HANGING_UP:
                turn.begin(caller, mark, share=draw.choice((0.5, 1)))
                time.sleep(10 ** draw.uniform(-3, -0.5))
                caller.socket.socket.shutdown(socket.SHUT_RDWR)
                self.hang_ups += 1
                return False
            turn.begin(caller, mark)
            if not self._is_answered(caller, turn):
                return False
        return True

    def _is_answered(self, caller, turn):
        while True:
            answer = caller.answer()
            self._record(outcome := _judged(answer, turn.due))
            if self._stopping.is_set() or outcome not in ("overloaded", "thinker_failed"):
                return outcome == "done" and not self._stopping.is_set()
            self._began = time.monotonic()
            for item in answer.response["output"]:  # half an answer would change the next
                _delete(caller, item["id"])
            time.sleep(_RETRY_SECONDS)
            caller.send("response.create")

    def _record(self, outcome):
        load = self._callers.load
        self.responses.append(CallResponse(self._line, self.calls, load, self._began, outcome))


def _judged(answer, due):
    if answer.status != "failed":
        is_right = answer.status != "cancelled" and Gist.of(answer) == due
        return "done" if is_right else f"{answer.status} with {Gist.of(answer)}, not {due}"
    error = answer.response["status_details"]["error"]
    if error["code"] == "limit_exceeded" and "--max-queue-requests" in error["message"]:
        return f"refused after it had begun: {error}" if answer.response["output"] else "overloaded"
    if error["code"] != "thinker_failed" or "mid-answer" not in error["message"]:
        return f"failed with {error}"
    # A character that is cut in two is shown as U+FFFD.
    is_right = due.text.startswith(answer.text.rstrip("\ufffd"))
    return "thinker_failed" if is_right else f"began {answer.text!r}, not {due.text!r}"


def _outcome_of(error):
    if isinstance(error, ConnectionClosed):
        return f"closed with {error.rcvd}" if error.rcvd else "connection_lost"
    # A handshake that is cut off is an invalid message. A wait that runs out has no errno.
    is_lost = isinstance(error, InvalidMessage) or (isinstance(error, OSError) and error.errno)
    return "connection_lost" if is_lost else repr(error)


def _delete_history(caller):
    added = (e["item"]["id"] for e in caller.events if e["type"] == "conversation.item.added")
    deleted = {e["item_id"] for e in caller.events if e["type"] == "conversation.item.deleted"}
    for item in set(added) - deleted:
        _delete(caller, item)
    caller.events.clear()


def _delete(caller, item):
    caller.send("conversation.item.delete", item_id=item)
    caller.until("conversation.item.deleted")
