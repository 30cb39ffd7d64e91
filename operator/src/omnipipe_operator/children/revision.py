"""A revision: the preprocessors and thinkers that agree on one model and one runtime."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from omnipipe import __version__
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import TIERS, Identity, OmniPipeline
from omnipipe_operator.api.spec import Spec
from omnipipe_operator.api.status import RevisionRecord
from omnipipe_operator.children import names, releases

_OF_PREPROCESSORS = ("media", "calls", "auth", "allowed_origins", "playground")


@dataclass(frozen=True)
class Images:
    """Where the tiers' images come from, unless a resource says otherwise."""

    registry: str = "localhost"
    version: str = __version__
    own_tag: str = __version__
    """The tag of the operator's image. Images of that tag are of the operator's release."""


@dataclass(frozen=True)
class Revision:
    """All that a revision's children are made from."""

    owner: Identity
    spec: Spec
    images: Images
    token_generation: int
    known_releases: Mapping[str, str] = field(default_factory=dict)
    """By image, for the images that the pipeline already runs."""
    limited: bool = False
    """Whether the namespace refuses thinkers that have no limits."""
    kept_claims: frozenset[str] | None = None
    """What `adapter_claims` gave for the pods that run, which they keep so as not to restart."""
    unusable_claims: frozenset[str] = frozenset()

    @classmethod
    def of(cls, pipeline: OmniPipeline, images: Images) -> "Revision":
        return cls(pipeline.id, pipeline.spec, images, pipeline.status.token_generation)

    @cached_property
    def name(self) -> str:
        """Changes with whatever the two tiers must agree on. All else changes in place."""
        model = self.spec.model
        checkpoint = (model.source, model.version or "", model.context_length)
        own_images = self.spec.thinker.image and self.spec.preprocessor.image
        runtime = ("" if own_images else self._version, self.image("thinker"))
        return names.digest((checkpoint, runtime, self.token_generation))

    @property
    def token_secret(self) -> str:
        return self.token_secrets[-1]

    @property
    def token_secrets(self) -> list[str]:
        """Every name that the token has had."""
        generations = range(self.token_generation + 1)
        return [names.child(self.owner.name, "thinker-token", str(n or "")) for n in generations]

    @property
    def unpinned(self) -> bool:
        """Whether the source may mean another commit tomorrow."""
        source = self.spec.model.source
        return source.startswith("hf://") and not re.search(r"@[0-9a-f]{40}$", source)

    @property
    def lone_preprocessor(self) -> bool:
        tier = self.spec.preprocessor
        return (tier.autoscaling.min_replicas if tier.autoscaling else tier.replicas) == 1

    @property
    def has_jobs(self) -> bool:
        """Whether Jobs download its weights and clean its cache."""
        return bool(self.spec.model.cache_claim) and all(map(self.since_second, TIERS))

    def release(self, tier: Tier) -> releases.Release:
        # A tier's own image may be numbered in any way, so only runtimeVersion can vouch for it.
        stated = self.spec.runtime_version or "" if self.spec.tier(tier).image else self._version
        return releases.of_image(self.image(tier), stated, self.images.own_tag, self.known_releases)

    def since_second(self, tier: Tier) -> bool:
        return self.release(tier) >= releases.SECOND

    def adapter_claims(self, tier: Tier) -> frozenset[str] | None:
        """The claims that the tier mounts for adapters. None if it is not set up for adapters."""
        model = self.spec.model
        if (model.adapters is None and self.kept_claims is None) or not self.since_second(tier):
            return None
        wanted = model.adapter_claims if tier == "thinker" else frozenset()
        return wanted.union(self.kept_claims or ()) - self.unusable_claims

    def inputs(self, tier: Tier) -> str:
        """Changes with what a user chose of the tier's pods, and never with the operator's code."""
        spec, front = self.spec, tier == "preprocessor"
        chosen = spec.model_dump(
            mode="json",
            exclude_defaults=True,
            include={"model", tier, *(_OF_PREPROCESSORS if front else ())},
            exclude={
                tier: {"replicas", "autoscaling"},
                "model": {"adapters"} if front else {"adapters", "served_name"},
            },
        )
        timeouts = (float(spec.rollout.drain_timeout), spec.thinker.stall_timeout)
        setting = self.lone_preprocessor if front else self.limited
        given = {group: fields for group, fields in chosen.items() if fields}
        if (claims := self.adapter_claims(tier)) is not None:
            given["adapters"] = sorted(claims)
        return names.digest((given, timeouts, setting, self.image(tier), self.release(tier)))

    def record(self) -> RevisionRecord:
        return RevisionRecord(
            spec=self.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True),
            registry=self.images.registry,
            runtime_version=self.images.version,
            token_generation=self.token_generation,
            releases={self.image(tier): releases.label(self.release(tier)) for tier in TIERS},
        )

    def child(self, word: str) -> str:
        return names.child(self.owner.name, word, self.name)

    def image(self, tier: Tier) -> str:
        thinker = self.spec.thinker
        on_cpu = tier == "thinker" and not thinker.gpus and thinker.engine != "sglang"
        default = f"{self.images.registry}/omnipipe-{tier}{'-cpu' * on_cpu}:{self._version}"
        return self.spec.tier(tier).image or default

    @property
    def _version(self) -> str:
        return self.spec.runtime_version or self.images.version
