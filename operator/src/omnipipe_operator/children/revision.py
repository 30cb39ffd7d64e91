"""A revision: the preprocessors and thinkers that agree on one model and one runtime."""

import re
from dataclasses import dataclass

from omnipipe import __version__
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import Identity, OmniPipeline
from omnipipe_operator.api.spec import Spec
from omnipipe_operator.children import names


@dataclass(frozen=True)
class Images:
    """Where the tiers' images come from, unless a resource says otherwise."""

    registry: str = "localhost"
    version: str = __version__


@dataclass(frozen=True)
class Revision:
    """The one that a spec describes."""

    owner: Identity
    spec: Spec
    images: Images
    token_generation: int

    @classmethod
    def of(cls, pipeline: OmniPipeline, images: Images) -> "Revision":
        return cls(pipeline.id, pipeline.spec, images, pipeline.status.token_generation)

    @property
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
