"""The talker's step as one CUDA graph, over KV that stays in place: a lane for each utterance."""

import weakref
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from omnipipe.models.interfaces import MAX_UTTERANCES
from omnipipe.models.qwen3_omni.talker.batching import Replayed

LANE_TOKENS = 8192


class Lane:
    """Taken for as long as its utterance keeps this."""

    def __init__(self, index: int, tokens: int) -> None:
        self.index = index
        self.tokens = tokens


class Lanes:
    """Every step runs all lanes. An idle one writes where its next real step will write again."""

    @torch.inference_mode()
    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._like = like = model.norm.weight
        heads, size = model.config.num_key_value_heads, model.layers[0].self_attn.head_dim
        self._kv = like.new_zeros(len(model.layers), 2, MAX_UTTERANCES, heads, LANE_TOKENS, size)
        self._all = torch.arange(MAX_UTTERANCES, device=like.device)
        self._ends = torch.zeros_like(self._all)
        self._taken: weakref.WeakValueDictionary[int, Lane] = weakref.WeakValueDictionary()
        # The usual kernel for experts can wait for the device, which a graph cannot.
        usual = model.config._experts_implementation
        model.config._experts_implementation = "batched_mm"
        self._step = Replayed(self._forward, *self._blank_inputs(), self._ends)
        model.config._experts_implementation = usual

    def take(self, cache: DynamicCache, steps: int) -> Lane | None:
        """A lane with a copy of `cache`, if one is free and has room for that many more tokens."""
        free = set(range(MAX_UTTERANCES)) - set(self._taken)
        if not free or cache.get_seq_length() + steps >= LANE_TOKENS:
            return None
        lane = self._taken[min(free)] = Lane(min(free), cache.get_seq_length())
        self._kv[:, :, lane.index] = 0
        for kv, layer in zip(self._kv, cache.layers, strict=True):
            kv[:, lane.index, :, : lane.tokens] = torch.cat([layer.keys, layer.values])
        return lane

    def advance(self, lanes: Sequence[Lane], embeddings: Tensor, positions: Tensor) -> Tensor:
        at = torch.tensor([lane.index for lane in lanes], device=self._like.device)
        all_embeddings, all_positions = self._blank_inputs()
        all_embeddings[at], all_positions[at] = embeddings, positions
        ends = [lane.tokens if (lane := self._taken.get(i)) else 0 for i in range(MAX_UTTERANCES)]
        (hidden,) = self._step(all_embeddings, all_positions, torch.tensor(ends))
        for lane in lanes:
            lane.tokens += 1
        return hidden[at]

    def update(self, keys: Tensor, values: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        """As a cache, for the model."""
        all_keys, all_values = self._kv[layer]
        all_keys[self._all, :, self._ends] = keys[:, :, 0]
        all_values[self._all, :, self._ends] = values[:, :, 0]
        return all_keys, all_values

    def _forward(self, embeddings: Tensor, positions: Tensor, ends: Tensor) -> list[Tensor]:
        beyond = torch.arange(LANE_TOKENS, device=ends.device) > ends[:, None]
        mask = embeddings.new_zeros(beyond.shape).masked_fill(beyond, -torch.inf)
        hidden = self._model(
            inputs_embeds=embeddings[:, None],
            position_ids=positions.expand(3, -1, -1),
            attention_mask=mask[:, None, None],
            past_key_values=self,
            use_cache=True,
        ).last_hidden_state
        return [hidden[:, 0]]

    def _blank_inputs(self) -> tuple[Tensor, Tensor]:
        like = self._like
        return like.new_zeros(MAX_UTTERANCES, len(like)), like.new_zeros(MAX_UTTERANCES, 1).float()
