"""Builds images and gets them to where the cluster's nodes find them."""

import os
import subprocess
import time

from testbed import needs

ROLES = ("operator", "preprocessor", "thinker-cpu")
REUSE = bool(os.environ.get("E2E_REUSE"))
_LOCAL_CLUSTER = needs.ROOT.parent / "shared/cluster/cluster"


class ImageBuilder:
    def __init__(self, kube):
        self.registry = os.environ.get("REGISTRY", "localhost")
        self._pushed = "REGISTRY" in os.environ
        # Nodes would not pull a tag again that they already have.
        self.tag = os.environ.get("TAG", f"e2e-{time.time():.0f}" if self._pushed else "e2e")
        self._context = kube.kubectl("config", "current-context").strip()

    def name(self, role, tag=None):
        return f"{self.registry}/omnipipe-{role}:{tag or self.tag}"

    def provide(self, roles, tag=None):
        if not REUSE:
            for role in roles:
                self.build(role, "images/Dockerfile", f"--target={role}", tag=tag)

    def build(self, role, dockerfile, *arguments, tag=None, context=needs.ROOT):
        """Returns the image's name. `arguments` go to the builder."""
        name, dockerfile = self.name(role, tag), context / dockerfile
        if not self._pushed and self._context == "local" and _LOCAL_CLUSTER.exists():
            _run(_LOCAL_CLUSTER, "build", name, dockerfile, context, *arguments)
            return name
        builder, kind = os.environ.get("BUILDER", "docker"), self._context.removeprefix("kind-")
        if not self._pushed and kind == self._context:
            needs.missing("set REGISTRY to a registry that the cluster pulls from, or use kind")
        _run(builder, "build", f"--file={dockerfile}", f"--tag={name}", *arguments, context)
        if self._pushed:
            _run(builder, "push", name)
        else:
            _run(needs.program("kind"), "load", "docker-image", f"--name={kind}", name)
        return name


def _run(*command):
    done = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
