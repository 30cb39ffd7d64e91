"""One pass of the encoders, from data on the host to embeddings on the host."""

from collections.abc import Sequence

import torch
from torch import Tensor

from omnipipe.models.interfaces import Arrangement, Encoders, arranged
from omnipipe.protocol.prompt import Kind
from omnipipe.thinker.errors import PromptError


def run_pass(
    encoders: Encoders, kind: Kind, data: Sequence[Tensor], arrangements: Sequence[Arrangement] = ()
) -> Sequence[Tensor]:
    """Each segment's embeddings. They leave the device in one copy, after one wait for it."""
    if not all(segment.isfinite().all() for segment in data if segment.is_floating_point()):
        raise PromptError(f"the {kind} data has values that are not finite")
    with encoders.stream.use():
        encoded = zip(encoders.encode(kind, data), arrangements or [()] * len(data), strict=True)
        parts = [arranged(encoders, kind, part, arrangement) for part, arrangement in encoded]
        joined = torch.cat(parts)
        embeddings, total = encoders.stream.download(joined, joined.sum(dtype=torch.float32))
    # One NaN would reach the engine's sampler, which fails the whole batch or worse.
    if not total.isfinite():
        raise FloatingPointError("it gave embeddings that are not finite; try a wider --dtype")
    return list(embeddings.split([len(part) for part in parts]))
