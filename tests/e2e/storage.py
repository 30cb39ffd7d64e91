"""Claims with checkpoints in them, on a cluster that may have no StorageClass and no route out.

Each claim is a folder of one node, which a pod with root fills and cleans. That pod also sees the
node's processes, since a container's first process cannot be stopped or killed from inside.
"""

import subprocess

from testbed import needs
from tests.e2e.waiting import eventually

_FOLDER = "/var/tmp/omnipipe-e2e"
_POD = "storage"
_HOSTNAME = "kubernetes.io/hostname"


class Storage:
    def __init__(self, kube, image):
        self._kube = kube
        container = {
            "name": _POD,
            "image": image,
            "command": ["sleep", "infinity"],
            "workingDir": _FOLDER,
            "securityContext": {"runAsUser": 0},
            "volumeMounts": [{"name": "node", "mountPath": _FOLDER}],
        }
        folder = {"name": "node", "hostPath": {"path": _FOLDER, "type": "DirectoryOrCreate"}}
        spec = {"containers": [container], "volumes": [folder], "terminationGracePeriodSeconds": 0}
        spec["hostPID"] = True
        kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": _POD}, "spec": spec})
        eventually(lambda: kube.get("Pod", _POD)["status"]["phase"] == "Running")
        self.node = kube.get("Pod", _POD)["spec"]["nodeName"]

    def run(self, script, stdin=subprocess.DEVNULL):
        """Runs a shell script in the folder that holds the claims' folders."""
        return self._kube.kubectl("exec", "-i", _POD, "--", "sh", "-ec", script, stdin=stdin)

    def put(self, folder, name):
        """Copies a checkpoint into the claim `models`, and returns its source."""
        there = f"models/{name}"
        with subprocess.Popen(["tar", "-chC", folder, "."], stdout=subprocess.PIPE) as archive:
            script = f"mkdir -p {there}; tar -xC {there}; chmod -R a+rX models"
            self.run(script, stdin=archive.stdout)
        assert archive.returncode == 0
        return f"pvc://{there}"

    def empty_claim(self, space, name):
        folder = f"{space.namespace}-{name}"
        self.run(f"install -d -m 777 {folder}")
        self.claim(space, name, folder)
        return folder

    def claim(self, space, name, folder=None, **source):
        """Binds a new claim to one of the folders, or else to the volume `source`."""
        volume = f"{space.namespace}-{name}"
        terms = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        host = self._kube.get("Node", self.node)["metadata"]["labels"][_HOSTNAME]
        on_node = {"matchExpressions": [{"key": _HOSTNAME, "operator": "In", "values": [host]}]}
        size = {"storage": "4Gi"}
        if folder:
            source = {"hostPath": {"path": f"{_FOLDER}/{folder}", "type": "Directory"}}
        namespace = space.get("Namespace", space.namespace)
        owner = {key: namespace["metadata"][key] for key in ("name", "uid")}
        owner |= {"apiVersion": "v1", "kind": "Namespace"}
        space.apply(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": volume, "ownerReferences": [owner]},
                "spec": {
                    "capacity": size,
                    "claimRef": {"namespace": space.namespace, "name": name},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
                    **terms,
                    **source,
                },
            },
            {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": name},
                "spec": {"volumeName": volume, "resources": {"requests": size}, **terms},
            },
        )
        eventually(lambda: space.get("PersistentVolumeClaim", name)["status"]["phase"] == "Bound")

    def signal(self, pod, name, title=""):
        """Sends a signal to each process of the pod's container whose command line has `title`."""
        if pod["spec"]["nodeName"] != self.node:
            needs.missing("sending signals needs a cluster of one node")
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        listed = f"$(grep -ls {container} /proc/[0-9]*/cgroup | cut -d/ -f3)"
        # A process may end between the listing and its signal.
        send = f"if grep -qs '{title}' /proc/$pid/cmdline && kill -{name} $pid; then echo $pid; fi"
        signalled = self.run(f"for pid in {listed}; do {send}; done")
        assert signalled.split(), f"{pod['metadata']['name']} has no process"

    def clear(self):
        self.run("rm -rf ./*")
