"""From an adapter's source to its files on this machine."""

import re
from dataclasses import dataclass
from pathlib import Path

from omnipipe.checkpoint import files
from omnipipe.checkpoint.download import Wanted
from omnipipe.checkpoint.obtaining import downloaded
from omnipipe.checkpoint.source import HubSource, parse
from omnipipe.protocol.adapters import AdapterEntry
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.settings import ModelSettings


@dataclass(frozen=True)
class AdapterFiles:
    config: Path
    weights: Path
    commit: str = ""


def obtain_adapter(entry: AdapterEntry, cache: str | None) -> AdapterFiles:
    """Blocks while it downloads. Raises StartError, as for a model that cannot be had."""
    settings = ModelSettings(
        source=entry.source,
        model_version=entry.version,
        model_commit=entry.commit,
        model_cache=cache,
    )
    try:
        if isinstance(source := parse(settings), Path):
            folder = source
            files.require_adapter({path.name for path in folder.iterdir()}, str(folder))
        else:
            folder = downloaded(source, settings, Wanted(weights=False, adapter=True))
    except StartError as error:
        message = re.sub("^the model", "the adapter", error.message)
        message = message.replace(f" {files.CONFIG}", f" {files.ADAPTER_CONFIG}")
        raise StartError(error.failure, message) from None
    except OSError as error:
        message = f"cannot read {error.filename}: {error.strerror}"
        raise StartError(StartFailure.MODEL_ACCESS_DENIED, message) from None
    commit = folder.name if isinstance(source, HubSource) else ""
    return AdapterFiles(folder / files.ADAPTER_CONFIG, folder / files.ADAPTER_WEIGHTS, commit)
