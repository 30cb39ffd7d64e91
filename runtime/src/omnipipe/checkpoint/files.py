"""Which of a checkpoint's files are read. No other is downloaded: no code, pickle or export."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from omnipipe.protocol.errors import StartError, StartFailure, broken_model

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
UNSHARDED = "model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_LARGEST_HEADER = 100_000_000  # the safetensors format's own limit
_CONFIGS_AND_TOKENIZER = (
    CONFIG,
    "*_config.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
)


def configs(names: Iterable[str]) -> list[str]:
    """The configs and the tokenizer among `names`: all that a preprocessor needs."""
    return sorted(
        name
        for name in names
        if _is_plain(name) and any(fnmatchcase(name, kind) for kind in _CONFIGS_AND_TOKENIZER)
    )


def is_read(name: str) -> bool:
    """Whether either tier may need this file."""
    return bool(configs([name])) or name == INDEX or _is_shard(name)


def shards(folder: Path) -> list[str]:
    """The files that hold the weights, as the index in `folder` names them."""
    if not (folder / INDEX).exists():
        return [UNSHARDED]
    weight_map = read_json(folder / INDEX).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise broken_model(f"{folder / INDEX} has no weight_map")
    for name in weight_map.values():
        if not (isinstance(name, str) and _is_shard(name)):
            raise broken_model(
                f"{folder / INDEX} names {name!r}, which is not a safetensors file beside it",
            )
    return sorted(set(weight_map.values()))


def require(needed: Iterable[str], present: Collection[str], where: str) -> None:
    absent = [name for name in needed if name not in present]
    if absent == [UNSHARDED]:
        message = f"{where} has neither {UNSHARDED} nor {INDEX}; only safetensors are loaded"
        raise broken_model(message)
    if absent:
        raise broken_model(f"{where} lacks {absent[0]}, which its {INDEX} names")


def require_adapter(present: Collection[str], where: str) -> None:
    if ADAPTER_CONFIG not in present:
        message = f"{where} holds no PEFT adapter: it has no {ADAPTER_CONFIG}"
        raise StartError(StartFailure.MODEL_NOT_FOUND, message)
    if ADAPTER_WEIGHTS not in present:
        raise broken_model(f"{where} has no {ADAPTER_WEIGHTS}; only safetensors are loaded")


def check(folder: Path, *, weights: bool) -> None:
    """Refuses a folder that is no checkpoint, or only part of one."""
    present = {path.name for path in folder.iterdir() if path.is_file()}
    if CONFIG not in present:
        message = f"the folder {folder} holds no model: it has no {CONFIG}"
        raise StartError(StartFailure.MODEL_NOT_FOUND, message)
    read_json(folder / CONFIG)
    if not weights:
        return
    names = shards(folder)
    require(names, present, str(folder))
    for name in names:
        tensor_ranges(folder / name)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise broken_model(f"the checkpoint in {path.parent} has no {path.name}") from None
    except ValueError as error:
        raise broken_model(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise broken_model(f"{path} is not a JSON object")
    return content


def tensor_ranges(shard: Path) -> list[range]:
    """Where in the file each tensor lies, in order. A StartError if the file is not whole."""
    size = shard.stat().st_size
    with shard.open("rb") as file, suppress(ValueError, LookupError, TypeError):
        header_size = int.from_bytes(file.read(8), "little")
        if header_size <= min(size, _LARGEST_HEADER):
            header, data = json.loads(file.read(header_size)), 8 + header_size
            offsets = sorted(
                header[name]["data_offsets"] for name in header if name != "__metadata__"
            )
            if data + max((end for _, end in offsets), default=0) == size:
                return [range(data + start, data + end) for start, end in offsets]
    raise broken_model(f"{shard} is cut short, damaged or a Git LFS pointer; get it again")


def _is_shard(name: str) -> bool:
    return _is_plain(name) and name.endswith(".safetensors")


def _is_plain(name: str) -> bool:
    return name.isprintable() and "/" not in name and not name.startswith(".")
