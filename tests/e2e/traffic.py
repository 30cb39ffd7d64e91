"""Streamed requests: single ones, and steady traffic."""

import base64
import threading
import time
from dataclasses import dataclass, field

from testbed import samples
from tests.e2e.pipelines import ApiClient
from tests.e2e.waiting import eventually


def part(kind, content, **options):
    """`kind` is image or video."""
    url = f"data:{kind}/*;base64,{base64.b64encode(content).decode()}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url, **options}}


def text(words):
    return {"type": "text", "text": words}


@dataclass
class StreamedAnswer:
    began: float = field(default_factory=time.monotonic)
    first_token: float | None = None
    ended: float | None = None
    text: str = ""
    tokens: int = 0
    error: Exception | None = None

    def receive(self, client, content, tokens):
        """A tiny model runs to the maximum, so an answer with fewer tokens was cut short."""
        try:
            with client.chat.completions.create(
                model=client.model,
                messages=[{"role": "user", "content": content}],
                max_tokens=tokens,
                temperature=0,
                stream=True,
                stream_options={"include_usage": True},
            ) as stream:
                for chunk in stream:
                    self.first_token = self.first_token or time.monotonic()
                    self.text += "".join(each.delta.content or "" for each in chunk.choices)
                    self.tokens = chunk.usage.completion_tokens if chunk.usage else 0
            assert self.tokens == tokens, f"it ended silently, with {self.tokens} tokens counted"
        except Exception as error:
            self.error = error
        finally:
            self.ended = time.monotonic()
        return self


def ask(client, content="Hello", tokens=16):
    answer = StreamedAnswer().receive(client, content, tokens)
    if answer.error:
        raise answer.error
    return answer


def begin(client, content, tokens):
    """An answer that fills in the background."""
    answer = StreamedAnswer()
    threading.Thread(target=answer.receive, args=(client, content, tokens), daemon=True).start()
    return answer


def mixed(number):
    """Every prompt is new, so that they spread over thinkers. One in four has a picture."""
    prompt = text(f"{number}: what do you see?")
    if number % 4:
        return [prompt]
    picture = samples.encoded(samples.quartered(32 + number % 200, 32))
    return [part("image", picture, detail="low"), prompt]


def hello(_):
    """Always the same prompt, so that an answer's text tells which weights gave it."""
    return "Hello"


class Traffic:
    """Clients that ask again and again. Leaving the block asserts that no request failed.

    `target` is a pipeline, or a client. An error for which `excuse` is true is no failure.
    """

    def __init__(self, target, content=mixed, clients=2, tokens=24, pause=0.25, excuse=None):
        self._client = target if isinstance(target, ApiClient) else target.client()
        self._excuse = excuse or (lambda _: False)
        self.answers = []
        self._content, self._tokens, self._pause = content, tokens, pause
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=(n, clients), daemon=True)
            for n in range(clients)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error, *_):
        if error:
            self._stop.set()
            return
        self.goes_on()
        self._stop.set()
        for thread in self._threads:
            thread.join()
        failures = [(e, e.__cause__) for e in self.errors if not self._excuse(e)]
        print(f"{len(self.answers)} requests; the longest took {self.longest:.1f} s")
        assert not failures, f"{len(failures)} of {len(self.answers)} failed: {failures[:5]}"

    @property
    def errors(self):
        return [answer.error for answer in self.answers if answer.error]

    @property
    def longest(self):
        return max(answer.ended - answer.began for answer in self.answers)

    def goes_on(self, answers=1):
        """Waits for that many more answers."""
        count = len(self.answers) + answers
        eventually(lambda: len(self.answers) >= count, 600, period=0.05)

    def _run(self, number, step):
        while not self._stop.is_set():
            content = self._content(number)
            self.answers.append(StreamedAnswer().receive(self._client, content, self._tokens))
            number += step
            self._stop.wait(self._pause)
