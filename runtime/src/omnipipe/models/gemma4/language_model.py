"""Gemma 4's decoder, for the `transformers` engine; and the tensors that SGLang must find."""

import torch
from torch import Tensor
from transformers import Cache, PreTrainedConfig
from transformers.models.gemma4.modeling_gemma4 import create_masks_for_vision_model

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.language_model import BidirectionalDecoder, TextLanguageModel
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.common.weights.stored import StoredWeights
from omnipipe.models.gemma4 import config
from omnipipe.models.gemma4.encoders import whole_config


class Gemma4LanguageModel(TextLanguageModel):
    names = config.NAMES
    configure = staticmethod(whole_config)

    def __init__(self, loader: ModuleLoader) -> None:
        super().__init__(loader)
        model = config.model(loader.checkpoint)
        placeholders = [model.image_token_id, model.video_token_id, model.audio_token_id]
        self._placeholders = torch.tensor(placeholders, device=loader.device)

    @staticmethod
    def spare_modules(text: PreTrainedConfig, /) -> tuple[str, ...]:
        """The last layers read the keys and values of earlier ones, but are published whole."""
        shared = range(text.num_hidden_layers - text.num_kv_shared_layers, text.num_hidden_layers)
        parts = ("k_proj", "v_proj", "k_norm")
        return tuple(f"layers.{index}.self_attn.{part}" for index in shared for part in parts)

    @torch.inference_mode()
    def embed_per_layer(self, token_ids: Tensor) -> Tensor | None:
        """To the layers' own embeddings, media are padding."""
        text = self.model.config
        if not getattr(text, "hidden_size_per_layer_input", 0):
            return None
        ids = token_ids.masked_fill(torch.isin(token_ids, self._placeholders), text.pad_token_id)
        embeddings: Tensor = self.model.get_per_layer_inputs(ids, None)
        return embeddings

    def _hidden(
        self, embeddings: Tensor, positions: Tensor, deepstack: Tensor | None, cache: Cache
    ) -> Tensor:
        given = {} if deepstack is None else {"per_layer_inputs": deepstack[None]}
        return self._run(embeddings, positions[:1].long(), cache, **given)

    def _logits(self, hidden: Tensor) -> Tensor:
        logits, cap = super()._logits(hidden), self.model.config.final_logit_softcapping
        return torch.tanh(logits / cap) * cap if cap else logits


class BidirectionalLanguageModel(BidirectionalDecoder, Gemma4LanguageModel):
    """The larger sizes. In their sliding layers, an image's tokens attend to all of that image."""

    create_masks = staticmethod(create_masks_for_vision_model)


def language_model(loader: ModuleLoader) -> Gemma4LanguageModel:
    bidirectional = config.dimensions(loader.checkpoint).bidirectional
    kind = BidirectionalLanguageModel if bidirectional else Gemma4LanguageModel
    return kind(loader)


def shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """Experts are published stacked, and quantised apart. Spare tensors count if they are there."""
    needed, stored = Gemma4LanguageModel.needed(checkpoint), StoredWeights(checkpoint).weights
    (prefix,) = config.NAMES.text
    empty = Gemma4LanguageModel(ModuleLoader(checkpoint)).model
    stacks = {n: tuple(p.shape) for n, p in empty.named_parameters(prefix) if ".experts." in n}
    if not stacks.keys().isdisjoint(stored):
        needed = {n: shape for n, shape in needed.items() if ".experts." not in n} | stacks
    for module in Gemma4LanguageModel.spare_modules(empty.config):
        if (name := f"{prefix}.{module}.weight") in stored:
            layer = empty.config.per_layer_config[int(module.split(".")[1])]
            keys = (layer.num_key_value_heads * layer.head_dim, layer.hidden_size)
            needed[name] = (layer.head_dim,) if module.endswith("norm") else keys
    return needed
