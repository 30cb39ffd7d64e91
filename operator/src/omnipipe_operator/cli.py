"""The `omnipipe-operator` command."""

import asyncio
import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from omnipipe import __version__
from omnipipe.protocol import ports
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.extras import needing
from omnipipe_operator.api.pipeline import InvalidPipelineError
from omnipipe_operator.children.revision import Images

app = typer.Typer(
    help="Runs OmniPipelines on Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Registry = Annotated[str, typer.Option(help="Where the tiers' images are.")]
RuntimeVersion = Annotated[
    str, typer.Option(help="The tag of the tiers' images, where a resource sets none.")
]


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print it.")] = False) -> None:
    if version:
        typer.echo(f"omnipipe-operator {__version__}")
        raise typer.Exit


@app.command()
def run(
    watch_namespaces: Annotated[
        list[str] | None, typer.Option(help="A namespace to serve; repeat it. Default: all.")
    ] = None,
    registry: Registry = Images.registry,
    runtime_version: RuntimeVersion = Images.version,
    image_tag: Annotated[
        str, typer.Option(help="The tag of this operator's image; tiers of that tag are as new.")
    ] = Images.own_tag,
    concurrent_upgrades: Annotated[
        int, typer.Option(help="Pipelines that an upgrade rolls out at once; 0 holds all.", min=0)
    ] = 3,
    lease_namespace: Annotated[str, typer.Option(help="Where the leader's Lease is.")] = "default",
    lease_name: Annotated[str, typer.Option(help="The Lease's name.")] = "omnipipe-operator",
    host: Annotated[str, typer.Option(help="The address of health and metrics.")] = "127.0.0.1",
    metrics_port: Annotated[
        int, typer.Option(help="Their port.", min=0, max=65535)
    ] = ports.METRICS,
    log_level: Annotated[LogLevel, typer.Option(help="The least that is logged.")] = LogLevel.INFO,
) -> None:
    """Run the operator, with the pod's service account or else the kubeconfig."""
    from kubernetes.aio.config import ConfigException

    from omnipipe_operator.cluster import process
    from omnipipe_operator.cluster.lease import LeaseLostError

    logging.basicConfig(level=log_level.name, format="%(asctime)s %(levelname)s %(message)s")
    if log_level != LogLevel.DEBUG:  # kopf logs every event that it handles
        logging.getLogger("kopf").setLevel(logging.WARNING)
    images = Images(registry.rstrip("/"), runtime_version, image_tag)
    options = process.RunOptions(
        tuple(watch_namespaces or ()),
        images,
        lease_namespace,
        lease_name,
        host,
        metrics_port,
        concurrent_upgrades,
    )
    try:
        asyncio.run(process.run(options))
    except ConfigException:
        _fail("no cluster: set KUBECONFIG, or run in a pod with a service account")
    except (LeaseLostError, OSError) as error:
        _fail(str(error))


@app.command()
def render(
    file: Annotated[Path, typer.Argument(help="YAML or JSON with OmniPipelines; - reads stdin.")],
    registry: Registry = Images.registry,
    runtime_version: RuntimeVersion = Images.version,
) -> None:
    """Print the manifests that the operator would create, with no cluster."""
    from omnipipe_operator import render as rendering

    try:
        content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        text = rendering.render(content, Images(registry.rstrip("/"), runtime_version))
    except OSError as error:
        _fail(f"{file}: {error.strerror}")
    except InvalidPipelineError as error:
        _fail(f"{file}: {error}")
    sys.stdout.buffer.write(text.encode())


def _fail(message: str) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(1)


def main() -> None:
    try:
        with needing("operator"):
            app()
    except StartError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(error.failure)
