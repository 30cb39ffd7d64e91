"""What a decode may take of a worker's memory, known before it starts."""

from math import prod

from omnipipe.media.probes import FramesProbe, Probe
from omnipipe.media.targets import AudioTarget, FramesTarget, ImageTarget, Target, VideoTarget
from omnipipe.protocol.units import MiB

FIXED = 32 * MiB
"""Codec tables, buffers, and library code that is read in on first use."""
BYTES_PER_SCALED_PIXEL = 40
"""The passes of scaling, the colour conversion and the turning, each with a result of its own."""
BYTES_PER_LISTED_PIXEL = 32
"""A list of frames is probed without its format, so this is the dearest format's figure."""


def peak_memory(probe: Probe, target: Target) -> int:
    """An upper bound in bytes, over an idle worker, if each slice is dropped before the next."""
    if isinstance(probe, FramesProbe):
        decoder = BYTES_PER_LISTED_PIXEL * probe.width * probe.height
    else:
        decoder = probe.decoder_bytes
    return FIXED + decoder + _result_bytes(target)


def _result_bytes(target: Target) -> int:
    match target:
        case ImageTarget():
            return BYTES_PER_SCALED_PIXEL * prod(target.shape[:-1])
        case VideoTarget():
            return BYTES_PER_SCALED_PIXEL * target.width * target.height
        case FramesTarget():
            return _result_bytes(target.frame)
        case AudioTarget():
            # The features are scaled by their loudest bin, so all are held until it is known.
            return 4 * prod(target.shape)
