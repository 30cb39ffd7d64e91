"""Several utterances in one pass of the talker: their KV, a CUDA graph, and their choices."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache

TOP_K = 50


class Together:
    """Caches of any lengths as one, for a step of one token each. Each stays its owner's."""

    def __init__(self, caches: Sequence[Cache]) -> None:
        self._caches = caches

    def mask(self, like: Tensor) -> Tensor:
        lengths = torch.tensor([cache.get_seq_length() + 1 for cache in self._caches])
        padding = torch.arange(int(lengths.max())) >= lengths[:, None]
        return torch.where(padding, -torch.inf, 0)[:, None, None].to(like)

    def update(self, keys: Tensor, values: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        all_keys, all_values = zip(
            *(
                cache.update(key, value, layer)
                for cache, key, value in zip(
                    self._caches, keys.split(1), values.split(1), strict=True
                )
            ),
            strict=True,
        )
        return _padded(all_keys), _padded(all_values)


def _padded(states: Sequence[Tensor]) -> Tensor:
    if len(states) == 1:
        return states[0]
    by_token = [each[0].transpose(0, 1) for each in states]
    return pad_sequence(by_token, batch_first=True).transpose(1, 2)


def gumbel(codebooks: int, generator: torch.Generator) -> Tensor:
    """One frame's noise. It is the utterance's own, so a seed holds in any batch."""
    return -torch.empty(codebooks, TOP_K).exponential_(generator=generator).log()


def choose(logits: Tensor, noise: Tensor, top_p: float | None = None) -> Tensor:
    """A sample from each embedding's likeliest codes, with no wait for the device.

    Noise scaled by T samples at the temperature T, so none is greedy.
    """
    scores, codes = logits.float().topk(TOP_K)
    if top_p is not None:
        shares = scores.softmax(-1)
        scores = scores.masked_fill(shares.cumsum(-1) - shares >= top_p, -torch.inf)
    return codes.gather(1, (scores + noise).argmax(-1, keepdim=True))[:, 0]


class Replayed:
    """A function of batches as one CUDA graph, for any batch up to the size of the examples.

    The examples become its inputs' memory.
    """

    @torch.inference_mode()
    def __init__(self, function: Callable[..., Sequence[Tensor]], *examples: Tensor) -> None:
        self._inputs = examples
        self._graph = torch.cuda.CUDAGraph()
        function(*examples)  # libraries set themselves up in ways that cannot be recorded
        with torch.cuda.graph(self._graph):
            self._outputs = function(*examples)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        size = len(inputs[0])
        for place, given in zip(self._inputs, inputs, strict=True):
            place[:size] = given
        self._graph.replay()
        return [output[:size].clone() for output in self._outputs]
