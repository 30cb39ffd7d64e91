"""Pipelines as the operator of release 0.1.0 left them, made by that release's own code."""

import json
import os
import subprocess
import sys
import tempfile

import yaml

from omnipipe_operator.api.status import PipelineStatus
from omnipipe_operator.children import names
from omnipipe_operator.decisions.observed import Pod
from testbed import last_release
from tests.operator.simulation import Process, Simulation

_PROGRAM = """
import dataclasses, json, sys
import omnipipe
from omnipipe.protocol import flags, settings
from tests.operator.simulation import Simulation

assert omnipipe.__version__ == "0.1.0"
stored = {}
for name, (first, *changes) in json.load(sys.stdin).items():
    world = Simulation(**first).run(60)
    for change in changes:
        world.change(**change)
        world.run(60)
    stored[name] = {
        "manifest": world.manifest,
        "status": world.status.model_dump(mode="json", by_alias=True),
        "objects": list(world.objects.values()),
        "pods": [(dataclasses.asdict(p.pod), p.container) for p in world.processes],
    }
tiers = {"thinker": settings.ThinkerSettings, "preprocessor": settings.PreprocessorSettings}
known = {tier: [flags.flag(name) for name, _ in flags.fields(s)] for tier, s in tiers.items()}
json.dump({"stored": stored, "flags": known}, sys.stdout)
"""


def examples():
    """The specs of the pipelines in its `examples/`, by file."""
    return {
        path: document["spec"]
        for path in last_release.files("examples")
        for document in yaml.safe_load_all(last_release.text(path))
        if document.get("kind") == "OmniPipeline"
    }


def run(histories):
    """`histories` are by name: a spec, and then changes to it."""
    with tempfile.TemporaryDirectory() as folder:
        last_release.unpack(folder)
        paths = os.pathsep.join(f"{folder}/{part}" for part in ("operator/src", "runtime/src", ""))
        output = subprocess.check_output(
            [sys.executable, "-c", _PROGRAM],
            input=json.dumps(histories).encode(),
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths},
        )
    return json.loads(output)


def taken_over(stored):
    """A simulation in which the present operator finds what the first one stored."""
    world = Simulation()
    world.cluster.now = 1000
    world.manifest = json.loads(json.dumps(stored["manifest"]))
    world.status = PipelineStatus.model_validate(stored["status"])
    world.objects = {(m["kind"], m["metadata"]["name"]): m for m in stored["objects"]}
    world.secrets = {names.child("omni", "thinker-token"): -1}
    for fields, container in stored["pods"]:
        pod = Pod(**fields | {"name": f"old-{fields['name']}", "exit": None})
        world.processes.append(Process(pod, container, started=0))
    return world
