"""Where the model runs, in what precision, and on which engine."""

import logging
import os
from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch

from omnipipe.models.family import Family
from omnipipe.pod import quota
from omnipipe.protocol.errors import StartError, StartFailure, bad_settings, unsupported_model
from omnipipe.protocol.extras import install_command
from omnipipe.protocol.settings import EngineName, ThinkerSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    gpus: int
    dtype_name: str
    engine: EngineName
    speech_gpus: int = 0

    @property
    def device(self) -> torch.device:
        """The device of the encoders and of the engine's first rank."""
        return torch.device("cuda:0" if self.gpus else "cpu")

    @property
    def talker_device(self) -> torch.device:
        """A GPU of its own comes after the engine's."""
        return torch.device("cuda", self.gpus) if self.speech_gpus else self.device

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype_name)
        return dtype

    def for_checkpoint(self, dtype_name: str) -> "Hardware":
        if self.dtype_name != "auto":
            return self
        if dtype_name == "float32" and self.engine == "sglang":
            dtype_name = "bfloat16"  # its fast attention kernels take only 16 bits
        return replace(self, dtype_name=dtype_name)


def choose(settings: ThinkerSettings, visible_gpus: int) -> Hardware:
    gpus = min(visible_gpus, 1) if settings.gpus is None else settings.gpus
    if settings.speech_gpus and not (settings.speech and settings.gpus != 0):
        message = "--speech-gpus needs --speech, and a GPU for the language model too (--gpus)"
        raise bad_settings(message)
    engine = settings.engine or ("sglang" if gpus else "transformers")
    if gpus > visible_gpus:
        raise StartError(
            StartFailure.NO_GPU,
            f"--gpus is {gpus}, but CUDA sees {visible_gpus}; check the driver, the device plugin "
            "and the runtime class, or run on the CPU with --gpus=0",
        )
    if gpus + settings.speech_gpus > visible_gpus:
        raise StartError(
            StartFailure.NO_GPU,
            f"--gpus={gpus} and --speech-gpus=1 need {gpus + 1} GPUs, but CUDA sees {visible_gpus}",
        )
    if gpus > 1 and engine == "transformers":
        raise bad_settings(
            f"the transformers engine uses one GPU; --gpus={gpus} needs --engine=sglang"
        )
    if engine == "sglang" and not find_spec("sglang"):
        missing = f"SGLang is not installed; run `{install_command('sglang')}`"
        if settings.engine or gpus > 1:
            other = "--gpus=1 --engine=transformers" if gpus > 1 else "--engine=transformers"
            raise bad_settings(f"{missing}, or pass {other}")
        log.warning("%s for speed. Using the transformers engine", missing)
        engine = "transformers"
    dtype_name = "float32" if settings.dtype == "auto" and not gpus else settings.dtype
    return Hardware(gpus, dtype_name, engine, settings.speech_gpus)


def check_engine(hardware: Hardware, family: Family, model: str) -> None:
    if hardware.engine == "transformers" and not family.torch_parts().language_model:
        raise unsupported_model(
            f"transformers does not have the architecture of {model} ({family.name}); run it on "
            "SGLang, with omnipipe[sglang] installed and --engine=sglang (spec.thinker.engine)",
        )


def size_threads() -> None:
    """Give torch one thread for each CPU of the quota. It would count the host's cores."""
    if "OMP_NUM_THREADS" not in os.environ:
        threads = min(quota.cpus(), torch.get_num_threads())
        os.environ["OMP_NUM_THREADS"] = str(threads)  # for an engine's processes
        torch.set_num_threads(threads)


def is_out_of_memory(error: BaseException) -> bool:
    # torch's host allocator raises a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory", "cannot allocate memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        phrase in str(error).lower() for phrase in phrases
    )
