"""An answer's deltas as a response, whole or streamed."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count

from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice, Shape
from omnipipe.preprocessor.api.http.errors import error_body
from omnipipe.preprocessor.api.responses import shapes
from omnipipe.preprocessor.api.responses.items import OutputItems
from omnipipe.preprocessor.api.responses.parsing import ResponseOptions
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.protocol.errors import RequestError


class ResponseReply(Reply):
    options: ResponseOptions
    # The items keep the log-probabilities for the last events. Recalling them counts their memory.
    recalled = ("scores", "finish_reason")

    async def keep_open(self) -> None:
        self.client.failure_event = self._failure
        await super().keep_open()

    def first_events(self, choice: ReplyChoice) -> Iterator[shapes.Event]:
        response = self._response("in_progress")
        yield shapes.ResponseEvent(type="response.created", response=response)
        yield shapes.ResponseEvent(type="response.in_progress", response=response)

    def events(self, choice: ReplyChoice, delta: Delta) -> Iterator[shapes.Event]:
        return self._items.add(delta, [self.vocabulary.logprob(*score) for score in delta.scores])

    def last_events(self) -> Iterator[shapes.Event]:
        response = self._finished()
        is_whole = response["status"] == "completed"
        yield shapes.ResponseEvent(
            type="response.completed" if is_whole else "response.incomplete", response=response
        )

    def whole(self) -> shapes.Response:
        (choice,) = self.choices
        for _ in self.events(choice, choice.so_far()):
            pass
        return self._finished()

    async def send_event(self, event: Shape) -> None:
        numbered = {**event, "sequence_number": next(self._sequence)}
        await self.client.send_event(numbered, str(event["type"]))

    async def end_stream(self) -> None:
        await self.client.end_events(done=False)

    @cached_property
    def _items(self) -> OutputItems:
        return OutputItems(self.id, self.options.reasoning_as_summary, self.options.text_in_ids)

    @cached_property
    def _sequence(self) -> Iterator[int]:
        return count()

    def _finished(self) -> shapes.Response:
        (choice,), usage = self.choices, self.usage()
        is_cut = choice.so_far().finish_reason == "length"
        response = self._response("incomplete" if is_cut else "completed")
        response["output"] = self._items.done
        response["usage"] = {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {
                "cached_tokens": choice.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": choice.reasoning_tokens},
            "total_tokens": usage["total_tokens"],
        }
        return response

    def _response(self, status: shapes.Status) -> shapes.Response:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.served.name,
            "status": status,
            "error": None,
            "incomplete_details": (
                {"reason": "max_output_tokens"} if status == "incomplete" else None
            ),
            "output": [],
            "usage": None,
            "store": False,
            **self.options.echoed,
        }

    def _failure(self, failure: RequestError) -> tuple[shapes.ErrorEvent, str]:
        error = error_body(failure)["error"]
        event = shapes.ErrorEvent(
            type="error",
            sequence_number=next(self._sequence),
            code=error["code"],
            message=error["message"],
            param=error["param"],
            error=error,
        )
        return event, "error"
