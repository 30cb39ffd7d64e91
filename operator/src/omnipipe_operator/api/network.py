"""The fields that say how a pipeline is reached."""

from typing import Annotated, Literal

from pydantic import Field

from omnipipe.protocol.settings import Settings
from omnipipe_operator.api.rules import DNS_NAME, ObjectName, matches

Hostname = Annotated[
    str,
    Field(max_length=253),
    matches(rf"(?:\*\.)?{DNS_NAME}", "must be a host name, with no scheme or port"),
]
PathPrefix = Annotated[
    str, Field(max_length=256), matches(r"/|(?:/[A-Za-z0-9_.~-]+)+/?", "must be a path like /omni")
]


class ServiceSpec(Settings):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] | None = None
    """The Service's type. Default: ClusterIP."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """The Service's annotations, such as a cloud's load balancer settings."""


class GatewayRef(Settings):
    name: ObjectName
    """The Gateway's name."""
    namespace: ObjectName | None = None
    """The Gateway's namespace. Default: the pipeline's."""
    section_name: ObjectName | None = None
    """The one listener to attach to. Default: all that allow it."""


class Expose(Settings):
    gateway: GatewayRef
    """The Gateway that the HTTPRoute attaches to."""
    hostnames: Annotated[tuple[Hostname, ...], Field(max_length=16)] = ()
    """The host names to answer for. Default: the listener's."""
    path_prefix: PathPrefix | None = None
    """A path before /v1, such as /omni, which tells pipelines on one host name apart."""
    model_header: bool | None = None
    """Take only requests whose X-Gateway-Model-Name header names the model or an adapter."""
