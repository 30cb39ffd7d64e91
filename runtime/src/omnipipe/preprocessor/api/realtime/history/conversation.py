"""The items of a call, in order."""

from collections.abc import Collection

from omnipipe.preprocessor.api.common.validation import shortened
from omnipipe.preprocessor.api.realtime.history.items import Item
from omnipipe.preprocessor.api.realtime.history.window import Size, to_drop
from omnipipe.preprocessor.api.realtime.server_events import new_id
from omnipipe.protocol.errors import RequestError

ROOT = "root"
"""The `previous_item_id` that puts an item first."""

_REMEMBERED_IDS = 8192


class Conversation:
    def __init__(self) -> None:
        self.id = new_id("conv")
        self.items: list[Item] = []
        self._dropped: dict[str, str] = {}
        """The client is not told of dropped items, and may still name them.

        Each maps to the item that stood before it.
        """

    def find(self, item_id: str) -> Item | None:
        return next((item for item in reversed(self.items) if item.id == item_id), None)

    def was_dropped(self, item_id: str) -> bool:
        return item_id in self._dropped

    def get(self, item_id: str, code: str, param: str = "item_id") -> Item:
        if item := self.find(item_id):
            return item
        why = "was dropped to make room" if self.was_dropped(item_id) else "does not exist"
        raise RequestError(f"the item {shortened(item_id)!r} {why}", code, param=param)

    def id_before(self, item: Item) -> str | None:
        at = self.items.index(item) if item in self.items else 0
        return self.items[at - 1].id if at else None

    def check_place(self, item_id: str | None, after: str | None) -> None:
        if item_id and (item_id == ROOT or self.find(item_id)):
            why = f"an item with the id {shortened(item_id)!r} already exists"
            raise RequestError(why, "item_create_duplicate_item_id", param="item.id")
        if after and after != ROOT and not self.was_dropped(after):
            self.get(after, "previous_item_not_found", "previous_item_id")

    def insert(self, item: Item, after: str | None = None) -> None:
        """It goes last, unless `after` is the root or names an item that is or was here."""
        while after in self._dropped:
            after = self._dropped[after]
        self._dropped.pop(item.id, None)
        before = self.find(after) if after else None
        at = self.items.index(before) + 1 if before else 0 if after == ROOT else len(self.items)
        self.items.insert(at, item)

    def delete(self, item_id: str) -> None:
        if not self.was_dropped(item_id):
            self.items.remove(self.get(item_id, "item_delete_invalid_item_id"))

    def make_room(self, room: Size, retained: float | None, coming: Item | None = None) -> None:
        items = [*self.items, coming] if coming else self.items
        if retained is not None:
            self.drop(to_drop(items, room, retained))
        elif coming and not Size.of(items).fits(room):
            why = "the conversation is full and the session's truncation is disabled; delete items"
            raise RequestError(why, "context_length_exceeded")

    def drop(self, items: Collection[Item]) -> None:
        kept: list[Item] = []
        for item in self.items:
            if item in items:
                self._dropped[item.id] = kept[-1].id if kept else ROOT
            else:
                kept.append(item)
        self.items = kept
        while len(self._dropped) > _REMEMBERED_IDS:
            del self._dropped[next(iter(self._dropped))]
