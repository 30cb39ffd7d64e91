"""A real control plane with no node, on loopback, and the operator as a process beside it."""

import json
import os
import secrets
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from testbed import needs
from testbed.cluster.kube import Kube
from testbed.stack import eventually, free_port

RELEASE = "omnipipe-system"


@contextmanager
def control_plane(folder, controllers=()):
    """Yields an administrator's Kube. `controllers` are kube-controller-manager's."""
    etcd, peer, port = (free_port() for _ in range(3))
    key, token, certificate = folder / "key", secrets.token_hex(), folder / "apiserver.crt"
    generate = [needs.program("openssl"), "ecparam", "-name", "prime256v1", "-genkey", "-noout"]
    subprocess.run([*generate, "-out", key], check=True)
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    kubeconfig = _kubeconfig(folder / "admin", f"https://127.0.0.1:{port}", certificate, token)
    with ExitStack() as stack:

        def start(program, *flags):
            stack.enter_context(
                _process([needs.program(program), *flags], folder / f"{program}.log")
            )

        start(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls=http://127.0.0.1:{etcd}",
            f"--advertise-client-urls=http://127.0.0.1:{etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
            "--unsafe-no-fsync",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-cluster-ip-range=192.168.0.0/16",
            "--service-account-issuer=https://omnipipe.test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )
        eventually(lambda: certificate.exists() and _listens(port))
        kube = Kube(kubeconfig)
        stack.callback(kube.http.close)
        eventually(lambda: kube.http.get("/readyz").is_success, 180)
        if controllers:
            start(
                "kube-controller-manager",
                f"--kubeconfig={kubeconfig}",
                f"--controllers={','.join(controllers)}",
                f"--flex-volume-plugin-dir={folder}/plugins",
                *("--leader-elect=false", "--secure-port=0", "--kube-api-qps=500"),
            )
        yield kube


def install(kube, folder, *values):
    """Installs the packaged chart. Returns a kubeconfig with just the operator's rights."""
    needs.program("helm")
    subprocess.run([needs.ROOT / "scripts/package-chart", folder], check=True)
    (chart,) = folder.glob("omnipipe-*.tgz")
    release = kube.within(RELEASE)
    release.helm("install", "omnipipe", chart, "--create-namespace", "--set=replicas=0", *values)
    return kubeconfig_of(release, folder, "omnipipe-operator")


def kubeconfig_of(kube, folder, account):
    """With the rights of a ServiceAccount. `folder` is the control plane's."""
    token = kube.kubectl("create", "token", account).strip()
    return _kubeconfig(folder / account, kube.server, folder / "apiserver.crt", token)


class Operator:
    def __init__(self, kubeconfig, *flags):
        self.port = free_port()
        self.log = kubeconfig.with_name(f"operator-{self.port}.log")
        lease = f"--lease-namespace={RELEASE}"
        command = [sys.executable, "-m", "omnipipe_operator", "run", lease, *flags]
        # With these set, the client would prefer the pod that the tests themselves run in.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES_")}
        environment["KUBECONFIG"] = str(kubeconfig)
        self._running = _process([*command, f"--metrics-port={self.port}"], self.log, environment)

    def __enter__(self):
        self.process = self._running.__enter__()
        eventually(lambda: self.process.poll() is not None or _listens(self.port))
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *error):
        self._running.__exit__(*error)

    def page(self):
        return httpx.get(f"http://127.0.0.1:{self.port}/metrics", trust_env=False, timeout=60).text

    def metric(self, name, **labels):
        return total(self.page(), name, **labels)


def total(page, name, **labels):
    page = "".join(line for line in page.splitlines(keepends=True) if line.startswith(name))
    samples = (s for family in text_string_to_metric_families(page) for s in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def _process(command, log, environment=None):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _kubeconfig(path, server, certificate, token):
    cluster = {"server": server, "certificate-authority": str(certificate)}
    content = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    path.touch(0o600)
    path.write_text(json.dumps(content))
    return path
