"""Both tiers' images in one pod: an unknown user, read-only roots, and no network but loopback.

Few test clusters enforce a NetworkPolicy, so an init container takes the pod's own links down. That
needs a namespace at the `privileged` level.
"""

import base64

from omnipipe.protocol import ports
from tests.e2e.waiting import eventually

POD = "sealed"
UNKNOWN_USER = 1000680000
LOCKED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
}
_WRITABLE = {"home": "/home/omnipipe", "tmp": "/tmp", "shm": "/dev/shm"}
_UNPLUG = """
import fcntl, socket, struct
SIOCSIFFLAGS = 0x8914
for _, name in socket.if_nameindex():
    if name != "lo":
        fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", name.encode(), 0))
"""


def start(space, preprocessor, thinker, model, *thinker_flags):
    """`model` is a folder of the claim `models`. Returns once both tiers are ready."""
    folder = f"/models/{model}"
    tiers = [
        _tier(
            "preprocessor", preprocessor, ports.API, folder, f"--thinkers=127.0.0.1:{ports.WORK}"
        ),
        _tier("thinker", thinker, ports.WORK, folder, "--gpus=0", *thinker_flags),
    ]
    unplug = {
        "name": "unplug",
        "image": preprocessor,
        "command": ["python3", "-c", _UNPLUG],
        "securityContext": {"runAsUser": 0, "capabilities": {"add": ["NET_ADMIN"]}},
    }
    volumes = [{"name": f"{t['name']}-{name}", "emptyDir": {}} for t in tiers for name in _WRITABLE]
    volumes += [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}]
    run(space, POD, initContainers=[unplug], containers=tiers, volumes=volumes)

    def ready():
        status = space.get("Pod", POD)["status"]
        states = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        for state in states:
            if state["state"].get("terminated", {}).get("exitCode"):
                raise RuntimeError(space.kubectl("logs", POD, "-c", state["name"]))
        return states and all(state["ready"] for state in states)

    eventually(ready, 900)
    for tier in tiers:
        assert (
            shell(space, tier["name"], "id -u; tail -n +2 /proc/net/route") == f"{UNKNOWN_USER}\n"
        )


def run(space, name, **spec):
    spec |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    spec |= {"automountServiceAccountToken": False}
    space.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


def shell(space, tier, script, stdin=""):
    return space.kubectl("exec", "-i", POD, "-c", tier, "--", "sh", "-ec", script, input=stdin)


def ask(space, medium):
    script = "base64 -d >/tmp/medium; omnipipe ask 'What is this?' /tmp/medium --max-tokens=8"
    return shell(space, "preprocessor", script, base64.b64encode(medium).decode()).strip()


def _tier(name, image, port, *arguments):
    mounts = [{"name": f"{name}-{one}", "mountPath": path} for one, path in _WRITABLE.items()]
    probe = f"from urllib.request import urlopen; urlopen('http://127.0.0.1:{port}/readyz')"
    return {
        "name": name,
        "image": image,
        "args": [*arguments, f"--port={port}"],
        "env": [{"name": "OMP_NUM_THREADS", "value": "1"}],
        "securityContext": LOCKED | {"runAsUser": UNKNOWN_USER, "runAsGroup": UNKNOWN_USER},
        "volumeMounts": [*mounts, {"name": "models", "mountPath": "/models", "readOnly": True}],
        "startupProbe": {
            "exec": {"command": ["python3", "-S", "-c", probe]},
            "periodSeconds": 3,
            "timeoutSeconds": 30,
            "failureThreshold": 300,
        },
    }
