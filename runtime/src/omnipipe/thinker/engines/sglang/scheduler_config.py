"""What the thinker tells SGLang's processes as they start, through their environment."""

import os
from pathlib import Path

import msgspec

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.registry import FAMILIES

_VARIABLE = "SGLANG_OMNIPIPE_CONFIG"


class SchedulerConfig(msgspec.Struct, frozen=True):
    folder: str
    family: str
    architecture: str
    hidden_layer: int
    round_positions: bool
    log_level: str
    arguments: list[str]
    """The `--engine-args` that are for SGLang itself."""
    scratch: str
    serves_adapters: bool = False

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(Path(self.folder), self.folder, fingerprint="")

    @property
    def last_error(self) -> Path:
        """Where a scheduler leaves the reason that it died."""
        return Path(self.scratch, "last-error")

    @property
    def last_prefill(self) -> Path:
        """A scheduler touches this file as each prefill step begins. Most of them give no token."""
        return Path(self.scratch, "last-prefill")

    @property
    def tokenizer(self) -> Path:
        """The tokenizer that grammars are compiled for."""
        return Path(self.scratch, "tokenizer.json")

    def register_config(self) -> None:
        """A family whose config neither transformers nor SGLang can read brings a class for it."""
        if register := FAMILIES[self.family].torch_parts().register_config:
            register()

    def publish(self) -> None:
        os.environ[_VARIABLE] = msgspec.json.encode(self).decode()

    @classmethod
    def received(cls) -> "SchedulerConfig":
        return msgspec.json.decode(os.environ[_VARIABLE], type=cls)
