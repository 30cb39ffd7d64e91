"""Our constraints as SGLang's grammars. It makes none itself, since it is given no tokenizer."""

from pathlib import Path
from typing import Any

import msgspec
import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarBackend, BaseGrammarObject
from sglang.srt.constrained.grammar_manager import GrammarManager
from torch import Tensor

from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig
from omnipipe.thinker.grammar.constraint import Compiler, Constraint, ConstraintSpec, forbidden

_CACHE_BYTES = 256 * 1024**2
_LEAST_BYTES = 1024**2
_BYTES_A_CHARACTER = 150
"""A schema of 3,000 properties, 86 KB, holds 11 MiB once compiled."""


class GrammarObject(BaseGrammarObject):  # type: ignore[misc]
    """Only `accept_token` may raise: that fails one request. Any other error is fatal."""

    def __init__(self, constraint: Constraint, size: int) -> None:
        super().__init__()
        self._constraint = constraint
        self._size = size

    def memory_size_bytes(self) -> int:
        return self._size

    def copy(self) -> "GrammarObject":
        return GrammarObject(self._constraint.copy(), self._size)

    def accept_token(self, token: int) -> None:
        if not self._constraint.ended:
            self._constraint.accept(token)

    def is_terminated(self) -> bool:
        return self._constraint.ended

    def allocate_vocab_mask(self, vocab_size: int, batch_size: int, device: Any) -> Tensor:
        pinned = torch.device(device).type == "cuda"
        shape = (batch_size, -(-vocab_size // 8))
        return torch.full(shape, 0xFF, dtype=torch.uint8, pin_memory=pinned)

    def fill_vocab_mask(self, vocab_mask: Tensor, idx: int) -> None:
        vocab_mask[idx] = torch.from_numpy(self._constraint.allowed())

    @staticmethod
    def move_vocab_mask(vocab_mask: Tensor, device: Any) -> Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: Tensor, vocab_mask: Tensor) -> None:
        logits.masked_fill_(forbidden(vocab_mask, logits.shape[-1]), -torch.inf)


class GrammarBackend(BaseGrammarBackend):  # type: ignore[misc]
    """SGLang calls it on a pool of threads, and caches what it returns."""

    def __init__(self, compiler: Compiler) -> None:
        super().__init__(_CACHE_BYTES)
        self._compiler = compiler

    def dispatch_json(self, key_string: str) -> GrammarObject:
        """`key_string` is a path from `ConstraintFiles`."""
        content = Path(key_string).read_bytes()
        constraint = self._compiler.compile(msgspec.json.decode(content, type=ConstraintSpec))
        return GrammarObject(constraint, _LEAST_BYTES + _BYTES_A_CHARACTER * len(content))


class ConstraintManager(GrammarManager):  # type: ignore[misc]
    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        tokenizer = SchedulerConfig.received().tokenizer.read_text(encoding="utf-8")
        self.grammar_backend = GrammarBackend(
            Compiler(tokenizer, scheduler.model_config.vocab_size)
        )
