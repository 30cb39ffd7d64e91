"""What the parts of one call share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from omnipipe.preprocessor.api.http.lifecycle import Lifecycle
from omnipipe.preprocessor.api.realtime import server_events as events
from omnipipe.preprocessor.api.realtime.history.conversation import Conversation
from omnipipe.preprocessor.api.realtime.history.intake import Intake
from omnipipe.preprocessor.api.realtime.history.items import Item
from omnipipe.preprocessor.api.realtime.history.window import Size, to_drop
from omnipipe.preprocessor.api.realtime.outbox import Outbox
from omnipipe.preprocessor.api.realtime.setup import Setup


@dataclass(eq=False)
class CallState:
    id: str
    traceparent: str
    lifecycle: Lifecycle
    outbox: Outbox
    intake: Intake
    setup: Setup
    history_bytes: Callable[[], int]
    """This call's share of the scratch space, which shrinks as more calls open."""
    conversation: Conversation = field(default_factory=Conversation)
    tasks: asyncio.TaskGroup = field(default_factory=asyncio.TaskGroup)

    def make_room(self, setup: Setup, coming: Item | None = None) -> None:
        self.conversation.make_room(self._room(setup), setup.retained, coming)

    def fitting(self, setup: Setup) -> list[Item]:
        """The items that `make_room` would keep. The conversation stays as it is."""
        items, retained = self.conversation.items, setup.retained
        left_out = () if retained is None else to_drop(items, self._room(setup), retained)
        return [item for item in items if item not in left_out]

    def add(self, item: Item, after: str | None = None) -> str | None:
        """Puts a caller's item into the conversation, and returns the id of the one before it."""
        self.make_room(self.setup, item)
        self.conversation.insert(item, after)
        return self.conversation.id_before(item)

    def announce(self, item: Item, previous_id: str | None) -> None:
        self.outbox.send(events.ItemAdded(item.shown(), previous_id))
        self.outbox.send(events.ItemDone(item.shown(), previous_id))

    def _room(self, setup: Setup) -> Size:
        return Size(setup.history_tokens, setup.served.media.limits.max_media, self.history_bytes())
