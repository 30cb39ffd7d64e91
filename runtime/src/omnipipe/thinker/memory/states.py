"""The pool of linear attention's states, which grows with requests and not with tokens."""

from argparse import Namespace
from dataclasses import dataclass

from omnipipe.models.common.footprint.decoder import StateFootprint

STATES_PER_REQUEST = 5
"""SGLang wants this many for each running request. Those not in use hold cached prefixes."""
_MOST_SHARE = 0.5
"""Of the memory for states and KV together, unless the settings give the number of requests."""


@dataclass(frozen=True)
class StatePool:
    state_bytes: int
    """Of one state, on each GPU."""
    per_request: int
    size: int | None
    """How many states `--max-mamba-cache-size` asks for."""

    @classmethod
    def of(
        cls, state: StateFootprint, given: Namespace, gpus: int, itemsize: int, sglang: bool
    ) -> "StatePool":
        """The transformers engine keeps one state for each request, in float32."""
        halved = sglang and (given.mamba_ssm_dtype or state.recurrent_dtype) != "float32"
        nbytes = state.recurrent_values * (2 if halved else 4) + state.convolution_values * itemsize
        return cls(nbytes // gpus, STATES_PER_REQUEST if sglang else 1, given.max_mamba_cache_size)

    def requests(self, wanted: int, room: int | None) -> int:
        """How many can run at once. `room` is the bytes that the pool shares with the KV cache."""
        if self.size:
            return requests_within(self.size, wanted)
        if room is None:
            return wanted
        return max(min(wanted, int(room * _MOST_SHARE) // self.state_bytes // self.per_request), 1)

    def nbytes(self, requests: int) -> int:
        """One more state pads a batch."""
        return ((self.size or requests * self.per_request) + 1) * self.state_bytes


def requests_within(states: int, wanted: int) -> int:
    return max(min(wanted, states // STATES_PER_REQUEST), 1)
