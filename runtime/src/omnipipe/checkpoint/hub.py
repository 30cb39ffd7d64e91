"""Checkpoints on Hugging Face, or on the mirror that HF_ENDPOINT names."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors
from huggingface_hub.utils.tqdm import tqdm

from omnipipe import __version__
from omnipipe.checkpoint import causes, files
from omnipipe.checkpoint.cache import Listing, cached_model
from omnipipe.checkpoint.source import COMMIT, HubSource
from omnipipe.protocol.errors import StartError, StartFailure, bad_settings

LOOK_UP_SECONDS = 15


class Hub:
    def __init__(self, source: HubSource, cache: Path) -> None:
        self.title = str(source)
        self.cached = cached_model(cache, source)
        self.ref = source.revision
        self._name = source.name
        self._api = HfApi(library_name="omnipipe", library_version=__version__)
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it warns with signed URLs

    def look_up(self) -> Listing:
        if COMMIT.fullmatch(self.ref) and (known := self.cached.listing(self.ref)):
            return known
        with causes.plain_errors(self._explain):
            info = self._api.model_info(
                self._name, revision=self.ref, files_metadata=True, timeout=LOOK_UP_SECONDS
            )
        if not (info.sha and COMMIT.fullmatch(info.sha)):
            raise self._unreachable("its answer names no commit")
        read = {
            file.rfilename: file for file in info.siblings or () if files.is_read(file.rfilename)
        }
        hashes = {name: file.lfs.sha256 for name, file in read.items() if file.lfs}
        return Listing(info.sha, {name: file.size for name, file in read.items()}, hashes)

    def fetch(self, listing: Listing, name: str, advance: Callable[[int], None]) -> None:
        present = (self.cached.folder(listing) / name).exists()
        with causes.plain_errors(self._explain):
            self._api.hf_hub_download(
                self._name,
                name,
                revision=listing.snapshot,
                cache_dir=self.cached.root.parent,
                force_download=present and not self.cached.holds(listing, name),
                tqdm_class=silent_bar(advance),
            )

    def _explain(self, error: Exception) -> StartError:
        for cause in causes.chain(error):
            match cause:
                case errors.HfHubHTTPError():
                    return self._refusal(cause)
                case errors.OfflineModeIsEnabled():
                    return self._unreachable("HF_HUB_OFFLINE is set")
                case errors.HFValidationError():
                    return bad_settings(f"{self._name} is not a valid Hugging Face name")
        return self._unreachable(causes.network_reason(error))

    def _refusal(self, error: errors.HfHubHTTPError) -> StartError:
        status = error.response.status_code
        failure = StartFailure.MODEL_NOT_FOUND
        if isinstance(error, errors.GatedRepoError):
            failure = StartFailure.MODEL_ACCESS_DENIED
            problem = "is gated; accept its terms on Hugging Face and set HF_TOKEN to your token"
        elif isinstance(error, errors.RevisionNotFoundError):
            problem = f"was not found: {self._name} has no revision {self.ref}"
        elif isinstance(error, errors.RemoteEntryNotFoundError):
            failure, problem = StartFailure.MODEL_BROKEN, "lists a file that the hub does not have"
        elif isinstance(error, errors.RepositoryNotFoundError) or status == 404:
            problem = "was not found; check the name, and set HF_TOKEN if the model is private"
        elif status in (401, 403):
            failure = StartFailure.MODEL_ACCESS_DENIED
            problem = f"was refused with HTTP {status}; set HF_TOKEN to a token that may read it"
        else:
            return self._unreachable(f"it answered HTTP {status}")
        return StartError(failure, f"the model {self.title} {problem}")

    def _unreachable(self, reason: str) -> StartError:
        message = f"cannot get {self.title} from {causes.host(constants.ENDPOINT)}: {reason}"
        return StartError(StartFailure.MODEL_UNREACHABLE, message)


def silent_bar(advance: Callable[[int], None]) -> type[tqdm]:
    """The hub's client reports progress only to a progress bar."""

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(disable=True)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            advance(int(n or 0))

        def update_transfer(self, n: float | None = 1) -> None:
            """Xet reports bytes here as they arrive, and to `update` once they are written."""
            if n:
                advance(0)

        def set_transfer_postfix_str(self, postfix: str, refresh: bool = False) -> None:
            """Xet downloads call it on any bar that has `update_transfer`."""

    return Bar
