"""The arrays that `return_outputs` asks for, as they stand in a reply."""

from typing import Annotated, TypedDict, cast

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from omnipipe.preprocessor.api.http.connection import Blob
from omnipipe.preprocessor.output.delta import Delta


class PackedArray(TypedDict):
    dtype: Annotated[str, Meta(description="NumPy's name for it.")]
    shape: list[int]
    data: Blob


class OutputArrays(TypedDict, total=False):
    """What `return_outputs` asked for. Each event of a stream holds the next rows."""

    hidden_states: PackedArray
    codec_frames: PackedArray


def arrays_of(delta: Delta) -> OutputArrays:
    """All outputs but the sound, including any that a family adds."""
    others = {k: v for k, v in delta.outputs.items() if k not in ("audio", "sample_rate")}
    return cast(OutputArrays, {k: _packed(v) if np.ndim(v) else v for k, v in others.items()})


def _packed(array: NDArray[np.generic]) -> PackedArray:
    content = Blob(array.reshape(-1).view(np.uint8).data)
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": content}
