"""Models that read media by cross-attention (MOSS-VL): their settings, prompts and states.

Their text has one placeholder for each frame, and no embeddings. A token attends to the frames
whose placeholders are at or before it.
"""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from omnipipe.protocol.errors import bad_settings
from omnipipe.protocol.prompt import Prompt
from omnipipe.thinker.engines import injection
from omnipipe.thinker.engines.arguments import EngineArgumentParser
from omnipipe.thinker.errors import PromptError
from omnipipe.thinker.hardware import Hardware

_MAX_MASK_BYTES = 2**31 - 1
"""The mask has a byte for each pair of a token and an embedding, and is made in one step."""
_BACKEND = "flashinfer"
ARGUMENTS = (f"--attention-backend={_BACKEND}", "--page-size=1")


def check(name: str, hardware: Hardware, engine_args: tuple[str, ...]) -> None:
    """Refuses what would give wrong answers or kill the scheduler. Needs no weights."""
    parser = EngineArgumentParser("sglang")
    parser.add_argument("--attention-backend", default=_BACKEND if hardware.gpus else None)
    parser.add_argument("--prefill-attention-backend", default=_BACKEND)
    parser.add_argument("--page-size", type=int, default=1)
    given, _ = parser.parse_known_args(engine_args)
    needs = (
        f"{name} needs SGLang's {_BACKEND} attention back end, since the others would let text see "
        "the pictures that come after it"
    )
    if given.attention_backend is None:
        raise bad_settings(f"{needs}. That runs only on a GPU; give the thinker one")
    if {given.attention_backend, given.prefill_attention_backend} != {_BACKEND}:
        raise bad_settings(f"{needs}; leave the back end out of --engine-args")
    if hardware.gpus and hardware.dtype_name == "float32":
        raise bad_settings(f"{needs}. That takes no float32; use --dtype=bfloat16")
    if given.page_size != 1:
        why = f"{name} needs --page-size=1, or a prefix hit could end inside its media"
        raise bad_settings(why)


def validate(prompt: Prompt, *, supported: bool) -> None:
    if prompt.cross_attention_positions is None:
        if supported and prompt.media:
            raise PromptError("this model reads media by cross-attention, not in the text")
        return
    if not supported or not prompt.media:
        raise PromptError("cross-attention positions need media, and a model with cross-attention")
    size, expected = len(prompt.cross_attention_positions), 3 * 4 * prompt.num_embeddings
    if size != expected:
        raise PromptError(f"cross-attention positions have {size} bytes, not {expected}")
    positions, last = positions_of(prompt), injection.positions_of(prompt).max()
    if not ((positions >= 0) & (positions <= last)).all():
        raise PromptError(f"cross-attention positions must lie from 0 to the text's last, {last:g}")
    if len(prompt.token_ids) * prompt.num_embeddings > _MAX_MASK_BYTES:
        raise PromptError(
            f"{len(prompt.token_ids)} tokens of text and {prompt.num_embeddings} of media need a "
            "cross-attention mask of 2 GiB or more; send less text, or lower the media options"
        )


def positions_of(prompt: Prompt) -> NDArray[np.float32]:
    """(3, embeddings)."""
    return np.frombuffer(prompt.cross_attention_positions or b"", "<f4").reshape(3, -1).copy()


def gather(placements: Iterable[injection.Placement], device: torch.device) -> torch.Tensor:
    """One prompt's embeddings, in prompt order."""
    frames = {
        start: placement.embeddings[first : first + length]
        for placement in placements
        for start, length, first in placement.spans.tolist()
    }
    return torch.cat([injection.to_device(frames[start], device) for start in sorted(frames)])


def visible_frames(placements: Iterable[injection.Placement], tokens: int) -> injection.Indexes:
    """How many frames each of the first `tokens` attends to."""
    starts = np.sort(np.concatenate([placement.spans[:, 0] for placement in placements]))
    return np.searchsorted(starts, np.arange(tokens), side="right")
