"""How a thinker turns a request down or fails it. Each becomes one message of the exchange."""

from omnipipe.protocol.adapters import RefusalReason


class BusyError(Exception):
    """There is no room now; there may be later, or on another thinker."""


class NoRoomError(BusyError):
    """There is a slot, but not the memory that this request needs. A smaller one may fit."""


class PromptError(Exception):
    """The offer or its data is wrong, or could never be served here."""


class AdapterError(Exception):
    """An adapter is refused whole. The message says why, and calls the adapter "it"."""

    def __init__(self, reason: RefusalReason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


class EngineError(Exception):
    """The encoders or the engine failed a request that was valid."""


class OverloadError(EngineError):
    """The engine shed a request that it had taken, which says nothing of its health."""
