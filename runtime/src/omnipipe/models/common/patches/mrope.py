"""Three-axis positions (time, height, width) for the embeddings of pictures and of sound."""

import numpy as np
from numpy.typing import NDArray

from omnipipe.models.common.patches.grid import Grid
from omnipipe.prompt.replacement import EmbeddingRun, Positions

_PICTURES, _SOUND = 0, 1


def of_pictures(times: NDArray[np.float64], grid: Grid) -> Positions:
    """One picture at each of `times`, read line by line."""
    offsets = np.empty((3, len(times), grid.down, grid.across))
    offsets[0] = times[:, None, None]
    offsets[1] = np.arange(grid.down)[:, None]
    offsets[2] = np.arange(grid.across)
    return Positions(offsets.reshape(3, -1), max(float(times[-1]) + 1, *grid))


def interleaved(
    times: NDArray[np.float64], grid: Grid, sound: int
) -> tuple[tuple[EmbeddingRun, ...], Positions]:
    """Pictures (input 0) and `sound` embeddings (input 1, at times 0, 1, 2, …), merged by time.

    A picture goes before sound of the same moment.
    """
    heard = np.minimum(np.ceil(times), sound).astype(np.int64)
    # Pictures with no sound between them make one run.
    befores, counts = np.unique(heard, return_counts=True)
    gaps = np.diff(befores, append=sound)
    runs = tuple(
        run
        for count, gap in zip(counts.tolist(), gaps.tolist(), strict=True)
        for run in (EmbeddingRun(_PICTURES, count * grid.area), EmbeddingRun(_SOUND, gap))
        if run.length
    )

    pictures = of_pictures(times, grid)
    seen = np.repeat([run.input == _PICTURES for run in runs], [run.length for run in runs])
    offsets = np.empty((3, len(seen)))
    offsets[:, seen] = pictures.offsets
    offsets[:, ~seen] = np.arange(sound)
    # As in transformers, text goes on from whichever ends the replacement, not from the greater.
    return runs, Positions(offsets, pictures.after if seen[-1] else sound)
