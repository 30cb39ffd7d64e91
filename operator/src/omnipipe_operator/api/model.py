"""The fields that say what is served: a checkpoint, and its adapters."""

from typing import Annotated

from pydantic import AfterValidator, Field

from omnipipe.protocol import adapters
from omnipipe.protocol.settings import Count, Settings
from omnipipe_operator.api.rules import DNS_NAME, CelRule, ObjectName, SecretRef, Text, matches

_HF = r"hf://[A-Za-z0-9_.-]+/[A-Za-z0-9_.-]+(?:@[A-Za-z0-9_./+-]+)?"
_PVC = rf"pvc://{DNS_NAME}(?:/[^\x00-\x1f]*)?"
_S3 = r"s3://[A-Za-z0-9_.-]+(?:/[^\x00-\x1f]*)?"

Source = Annotated[
    str,
    Field(max_length=1024),
    matches(
        f"{_HF}|{_PVC}|{_S3}",
        "must be hf://org/name[@revision], pvc://claim/path or s3://bucket/prefix",
    ),
    CelRule(
        "must not have .. in its path",
        "!(self + '/').contains('/../')",
        lambda source: "/../" not in source + "/",
    ),
]
Version = Annotated[str, Field(max_length=1024)]


def claim_and_path(source: str) -> tuple[str, str]:
    """Both are empty unless the source is in a claim."""
    if not source.startswith("pvc://"):
        return "", ""
    claim, _, path = source.removeprefix("pvc://").partition("/")
    return claim, path.strip("/")


class Adapter(Settings):
    name: Annotated[
        str,
        Field(max_length=128),
        matches(
            adapters.NAME.strip("^$"),
            "must begin with a letter or a digit, and have only those and ._:/-",
        ),
    ]
    """Its model name in the API."""
    source: Source
    """Where the PEFT adapter is. It is fetched with model.secretRef, into model.cacheClaim."""
    version: Version | None = None
    """Any text. Change it to load files that changed in place, or a branch that has moved."""

    @property
    def claim(self) -> str:
        return claim_and_path(self.source)[0]


def _named_once(listed: tuple[Adapter, ...]) -> tuple[Adapter, ...]:
    adapters.check([adapters.AdapterEntry(each.name, each.source) for each in listed])
    return listed


# As a map by name, the API server refuses a duplicate, and several owners can each apply their own.
_BY_NAME = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
Adapters = Annotated[
    tuple[Adapter, ...],
    Field(max_length=256, json_schema_extra=lambda schema: schema.update(_BY_NAME)),
    AfterValidator(_named_once),
]


class ModelSpec(Settings):
    source: Source
    """Where the checkpoint is: hf://org/name[@revision], pvc://claim/path or s3://bucket/prefix."""
    secret_ref: SecretRef | None = None
    """The source's credentials, as variables: HF_TOKEN, HF_ENDPOINT, AWS_ACCESS_KEY_ID and such."""
    cache_claim: ObjectName | None = None
    """A PersistentVolumeClaim for weights and compiled kernels. A Job with no GPU fills it."""
    version: Version | None = None
    """Any text. Change it to roll out files that changed in place, or a branch that has moved."""
    served_name: Text | None = None
    """The model's name in the API. Default: its source, less the scheme and revision."""
    context_length: Count | None = None
    """The most tokens in a prompt and its answer. Default: the model's own."""
    adapters: Adapters | None = None
    """LoRA adapters. With this list, even an empty one, pods take changes to it as they run."""

    @property
    def claim(self) -> str:
        return claim_and_path(self.source)[0]

    @property
    def adapter_claims(self) -> frozenset[str]:
        """The claims that hold adapters, less those that thinkers mount for the model."""
        claims = frozenset(each.claim for each in self.adapters or ())
        return claims - {"", self.claim, self.cache_claim}
