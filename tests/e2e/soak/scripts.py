"""What the soak's callers say and show, and the answers that they must get.

An answer depends on all that came before it, so a right one shows that the history is whole.
"""

import time
from dataclasses import dataclass, replace
from functools import cache

from testbed import samples
from testbed.samples.pictures import PHOTOS
from testbed.samples.speech import SENTENCES, silence, spoken
from tests.e2e.fleet.callers import DETECTED, SPOKEN, WRITTEN, dial_at
from tests.e2e.pipelines import MODEL
from tests.e2e.soak import prompts
from tests.e2e.soak.replies import is_decided

_TURNS = 4
_SCRIPTS = 3
"""For each line."""
_PIECE_SECONDS = 0.2
_PIECE_BYTES = len(silence(_PIECE_SECONDS))


@dataclass(frozen=True)
class Line:
    """One kind of call. The soak keeps one of each open."""

    name: str
    types: bool = False
    """Whether the caller sends text in place of speech."""
    is_spoken: bool = False
    is_detected: bool = False
    has_camera: bool = False
    stays: bool = False
    """It never hangs up. It deletes its history at the end of a script, and begins another."""
    model: str = MODEL

    def dial(self, address):
        session = DETECTED if self.is_detected else SPOKEN if self.is_spoken else WRITTEN
        return dial_at(address, model=self.model, temperature=0, **session)

    def __repr__(self):
        return self.name


LINES = (
    Line("a typed call to an adapter", types=True, has_camera=True, model=prompts.ADAPTERS[0]),
    Line("a voice call", is_spoken=True, is_detected=True),
    Line("a video call to an adapter", is_spoken=True, has_camera=True, model=prompts.ADAPTERS[1]),
    Line("a long call", has_camera=True, stays=True),
)


@dataclass(frozen=True)
class Gist:
    """What must be the same whenever a turn is answered."""

    text: str
    has_sound: bool
    prompt_tokens: int

    @classmethod
    def of(cls, answer):
        return cls(answer.text, bool(answer.audio), answer.usage["input_tokens"])


@dataclass(frozen=True)
class Turn:
    line: Line
    sentence: str
    photo: str
    due: Gist | None = None

    def begin(self, caller, mark=b"", pace=1.0, share=1.0):
        """Sends the turn, or a `share` of its speech, and has it answered if it is whole."""
        if self.line.has_camera:
            caller.show(prompts.marked(_frame(self.photo), mark))
        if self.line.types:
            time.sleep(2 * pace)
            caller.write(SENTENCES[self.sentence])
        else:
            speech = spoken(self.sentence) + silence(0.8 if self.line.is_detected else 0)
            for at in range(0, int(len(speech) * share), _PIECE_BYTES):
                time.sleep(_PIECE_SECONDS * pace)
                caller.stream(speech[at : at + _PIECE_BYTES], chunk_bytes=_PIECE_BYTES)
        if share == 1 and not self.line.is_detected:
            if not self.line.types:
                caller.send("input_audio_buffer.commit")
            caller.send("response.create")

    def as_messages(self, caller, answer):
        """What the caller sent, as a chat completion takes it."""
        parts = [prompts.part("image", _frame(self.photo))] if self.line.has_camera else []
        if self.line.types:
            parts.append({"type": "text", "text": SENTENCES[self.sentence]})
        else:
            (item,) = (e["item_id"] for e in answer.events if e["type"].endswith(".committed"))
            audio = {"data": caller.retrieve(item)["content"][0]["audio"], "format": "pcm16"}
            parts.append({"type": "input_audio", "input_audio": audio})
        return [{"role": "user", "content": [part]} for part in parts]


def learn_scripts(omni):
    """Calls the idle pipeline. Returns each line's scripts, which are lists of turns."""
    scripts = {line: [_learn(omni, line, n) for n in range(_SCRIPTS)] for line in LINES}
    for line, some in scripts.items():
        assert max(map(len, some)) > 1, f"{line} has no history to check"
    texts = [tuple(t.due.text for t in each) for some in scripts.values() for each in some if each]
    assert len(set(texts)) == len(texts), texts
    print(f"\nturns in the calls' scripts: {[[*map(len, some)] for some in scripts.values()]}")
    return {line: [each for each in some if each] for line, some in scripts.items()}


def _learn(omni, line, number):
    """A call has no log-probabilities, so the same chat shows where rounding could change it.

    The script ends before such a turn.
    """
    script, messages, sentences, photos = [], [], list(SENTENCES), list(PHOTOS)
    # The pause in that one would end a turn.
    sentences = [each for each in sentences if each != "stop"]
    with line.dial(omni.address()) as caller, omni.client() as client:
        for at in range(number, number + _TURNS):
            turn = Turn(line, sentences[at % len(sentences)], photos[at % len(photos)])
            turn.begin(caller, pace=0)
            gist = Gist.of(answer := caller.answer())
            assert answer.status != "failed", answer.response
            messages += turn.as_messages(caller, answer)
            reply = client.chat.completions.create(
                model=line.model,
                messages=messages,
                temperature=0,
                max_tokens=WRITTEN["max_output_tokens"],
                logprobs=True,
                top_logprobs=2,
            )
            (choice,) = reply.choices
            tops = (token.top_logprobs for token in choice.logprobs.content)
            if not is_decided(best.logprob - second.logprob for best, second in tops):
                break
            assert gist == Gist(choice.message.content, line.is_spoken, reply.usage.prompt_tokens)
            messages.append({"role": "assistant", "content": gist.text})
            script.append(replace(turn, due=gist))
    return script


@cache
def _frame(photo):
    return samples.photo(photo, (192, 128))
