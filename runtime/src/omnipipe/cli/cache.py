"""`omnipipe download` and `omnipipe prune`, which fill and empty a model cache with no GPU."""

import json
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from omnipipe.cli.options import settings_from, with_flags
from omnipipe.cli.terminal import tell_kubernetes
from omnipipe.pod import logs
from omnipipe.protocol import metrics
from omnipipe.protocol.errors import bad_settings
from omnipipe.protocol.extras import needing
from omnipipe.protocol.settings import DownloadSettings

_MOST_NAMES = 15
"""Kubernetes cuts a termination message off at 4,096 bytes."""


@with_flags(DownloadSettings)
def download(**values: object) -> None:
    """Download a model's weights into the cache and check them. Prints JSON."""
    settings, began = settings_from(DownloadSettings, values), time.monotonic()
    _set_up_process("download")
    with needing("preprocessor"):
        from prometheus_client import start_http_server

        from omnipipe.checkpoint import files, obtain, with_weights
        from omnipipe.models.common.weights.quantisation import quantisation_of
        from omnipipe.models.registry import family_of
        from omnipipe.protocol.instruments import Instruments

    instruments = Instruments()
    gauge = instruments.gauge(metrics.DOWNLOAD_BYTES)
    if settings.metrics_port is not None:
        try:
            start_http_server(settings.metrics_port, settings.host, instruments.registry)
        except OSError as error:
            message = f"cannot listen on --metrics-port {settings.metrics_port}: {error.strerror}"
            raise bad_settings(message) from None

    def observe(done: int, total: int) -> None:
        gauge.labels("total").set(total)
        gauge.labels("done").set(done)

    configs = obtain(settings.model, weights=False)
    # What a thinker would refuse is not worth downloading.
    family_of(configs).dimensions(configs).context(settings.model.context_length)
    quantisation_of(configs)
    checkpoint = with_weights(settings.model, configs, observe, verify=True)
    result = {
        "commit": checkpoint.commit,
        "digest": checkpoint.digest,
        "bytes": sum(
            (checkpoint.folder / n).stat().st_size for n in files.shards(checkpoint.folder)
        ),
        "seconds": round(time.monotonic() - began, 1),
    }
    print(json.dumps(result | {"folder": str(checkpoint.folder)}))
    tell_kubernetes(json.dumps(result))


def prune(
    model_cache: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The cache to clean.")
    ],
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE",
            help="hf://org/name@COMMIT or s3://bucket/prefix@DIGEST. "
            "Without the commit or digest, every snapshot of the model is kept.",
        ),
    ] = None,
    owner: Annotated[
        str,
        typer.Option(help="Whose list --keep is. The last list of every other owner holds too."),
    ] = "default",
) -> None:
    """Remove the snapshots that omnipipe has used, and that are neither kept nor in use."""
    _set_up_process("prune")
    with needing("preprocessor"):
        from omnipipe.checkpoint import pruning

    try:
        pruned = pruning.prune(model_cache.resolve(), owner, keep or ())
    except OSError as error:
        message = f"cannot clean {error.filename or model_cache}: {error.strerror}"
        raise bad_settings(message) from None
    print(json.dumps(asdict(pruned)))
    names = {"removed": pruned.removed[:_MOST_NAMES], "in_use": pruned.in_use[:_MOST_NAMES]}
    tell_kubernetes(json.dumps(asdict(pruned) | names))


def _set_up_process(name: str) -> None:
    logs.configure(name, "info")
    # As PID 1 it would ignore SIGTERM, and a Job that is stopped must not count as finished.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
