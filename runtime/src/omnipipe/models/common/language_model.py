"""One of transformers' decoders and its head, as the `transformers` engine's language model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ClassVar

import torch
from torch import Tensor, nn
from transformers import AutoModel, Cache, DynamicCache, PreTrainedConfig, PreTrainedModel

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.weights.loading import ModuleLoader, places, prefix_in
from omnipipe.models.common.weights.naming import STACKS, Names


class TransformersDecoder:
    """For models with one-axis positions and no deepstack. Others override `_hidden`."""

    def __init__(self, model: PreTrainedModel, head: Tensor) -> None:
        self.model = model
        self.head = head
        self.vocab_size = len(head)

    def shapes(self, prefix: str, head: str | None) -> dict[str, tuple[int, ...]]:
        """Each tensor's shape, by its name in a published checkpoint."""
        shapes = {name: tuple(target.shape) for name, target in places(self.model, prefix)}
        return shapes | ({f"{head}.weight": tuple(self.head.shape)} if head else {})

    @torch.inference_mode()
    def embed(self, token_ids: Tensor) -> Tensor:
        embeddings: Tensor = self.model.embed_tokens(token_ids.to(self.head.device))
        return embeddings

    def module(self, name: str) -> nn.Module:
        layer: nn.Module = self.model.get_submodule(name)
        return layer

    def new_cache(self) -> Cache:
        return DynamicCache(config=self.model.config)

    def tapped(self, layers: int, tap: Callable[[Tensor], None]) -> AbstractContextManager[object]:
        layer: nn.Module = self.model.layers[layers - 1]
        return layer.register_forward_hook(lambda _, inputs, output: tap(output[0]))

    def scoring(self, tap: Callable[[Tensor], None]) -> AbstractContextManager[object]:
        norm: nn.Module = self.model.norm
        return norm.register_forward_hook(lambda _, inputs, output: tap(self._logits(output[0])))

    @torch.inference_mode()
    def forward(
        self, embeddings: Tensor, positions: Tensor, deepstack: Tensor | None, cache: Cache
    ) -> Tensor:
        hidden = self._hidden(embeddings, positions.to(embeddings.device), deepstack, cache)
        return self._logits(hidden[0, -1])

    def _logits(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, self.head)

    def _hidden(
        self, embeddings: Tensor, positions: Tensor, deepstack: Tensor | None, cache: Cache
    ) -> Tensor:
        return self._run(embeddings, positions[:1].long(), cache)

    def _run(
        self, embeddings: Tensor, position_ids: Tensor, cache: Cache, **more: object
    ) -> Tensor:
        hidden: Tensor = self.model(
            inputs_embeds=embeddings[None],
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
            **more,
        ).last_hidden_state
        return hidden


class BidirectionalDecoder(TransformersDecoder):
    """For models in which an image's tokens attend to all of that image."""

    create_masks: ClassVar[Callable[..., object]]
    """The model's `create_masks_for_vision_model` in transformers."""

    @torch.inference_mode()
    def forward_span(self, embeddings: Tensor, positions: Tensor, cache: Cache) -> Tensor:
        past, position_ids = cache.get_seq_length(), positions[:1].long()
        # transformers numbers the images, and gives -1 to every token outside one.
        images = nn.functional.pad(torch.zeros_like(position_ids), (past, 0), value=-1)
        masks = self.create_masks(
            self.model.config, embeddings[None], None, cache, position_ids, images
        )
        return self._logits(self._run(embeddings, position_ids, cache, attention_mask=masks)[0, -1])


class TextLanguageModel(TransformersDecoder, ABC):
    """Whichever decoder `text_config` names. A family's subclass gives `names` and `configure`."""

    names: ClassVar[Names]

    @staticmethod
    @abstractmethod
    def configure(checkpoint: Checkpoint, /) -> PreTrainedConfig:
        """The checkpoint's whole config."""

    @staticmethod
    def spare_modules(text: PreTrainedConfig, /) -> tuple[str, ...]:
        """Parts of the decoder, by name, that a checkpoint may have although nothing runs them."""
        return ()

    def __init__(self, loader: ModuleLoader) -> None:
        whole = self.configure(loader.checkpoint)
        self._text = prefix_in(loader.checkpoint, self.names.text)
        self._head = prefix_in(loader.checkpoint, self.names.head)
        self._tied: bool = whole.tie_word_embeddings
        model = loader.load(
            lambda: AutoModel.from_config(whole.text_config, trust_remote_code=False),
            self._text,
            whole=True,
            spare=self.spare_modules(whole.text_config),
        )
        super().__init__(model, load_head(model, loader, self._head, self._tied))

    @classmethod
    def needed(cls, checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
        """The tensors that SGLang must find."""
        empty = cls(ModuleLoader(checkpoint))
        return empty.shapes(empty._text, None if empty._tied else empty._head)

    @classmethod
    def needed_with_stacks(cls, checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
        """The same with each layer's experts stacked, as transformers holds them."""
        held = cls(ModuleLoader(checkpoint)).model.named_parameters(cls.names.text[0])
        others = {n: shape for n, shape in cls.needed(checkpoint).items() if ".experts." not in n}
        return others | {name: tuple(each.shape) for name, each in held if name.endswith(STACKS)}


def load_head(model: PreTrainedModel, loader: ModuleLoader, prefix: str, tied: bool) -> Tensor:
    """The output projection of a loaded decoder: its own, or the embeddings if they are tied."""
    embeddings: Tensor = model.embed_tokens.weight
    if tied:
        return embeddings
    vocab_size, hidden = embeddings.shape
    return loader.load(lambda: nn.Linear(hidden, vocab_size, bias=False), prefix, whole=True).weight
