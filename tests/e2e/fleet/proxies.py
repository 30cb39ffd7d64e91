"""Real Traefik and LiteLLM. They run on this machine, in front of pipelines in the cluster."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from testbed import needs
from testbed.stack import free_port
from tests.e2e.pipelines import connects
from tests.e2e.waiting import eventually

GATEWAY = "public"
LITELLM_LOCK = Path(__file__).with_name("litellm.txt")
_GATEWAY_API = "gateway.networking.k8s.io/v1"


@contextmanager
def traefik(space, folder):
    """Installs the Gateway API and a Gateway in `space`. Yields its port on loopback."""
    definitions = needs.shared("third-party-crds/gateway-api")
    port = free_port()
    listener = {"name": "web", "protocol": "HTTP", "port": port}
    command = [
        needs.program("traefik"),
        f"--entrypoints.web.address=127.0.0.1:{port}",
        "--providers.kubernetesgateway.statusaddress.ip=127.0.0.1",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
    ]
    space.kubectl("apply", "--server-side", "--filename", definitions)
    try:
        space.kubectl("wait", "--for=condition=Established", "--filename", definitions)
        space.apply(
            _manifest("GatewayClass", "traefik", controllerName="traefik.io/gateway-controller"),
            _manifest("Gateway", GATEWAY, gatewayClassName="traefik", listeners=[listener]),
        )
        with _server(command, port, folder, KUBECONFIG=space.kubeconfig):
            yield port
    finally:
        space.kubectl("delete", "--filename", definitions)


@contextmanager
def litellm(config, **variables):
    """Installs the proxy into an environment of its own, and yields its port on loopback."""
    environment = needs.ROOT / ".cache/litellm"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, environment], check=True)
    subprocess.run([*uv, "pip", "sync", "-p", environment, LITELLM_LOCK], check=True)
    port = free_port()
    command = [environment / "bin/litellm", f"--config={config}", "--host=127.0.0.1"]
    # Or it would download its table of prices.
    variables["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    with _server([*command, f"--port={port}"], port, config.parent, **variables):
        yield port


def _manifest(kind, name, **spec):
    return {"apiVersion": _GATEWAY_API, "kind": kind, "metadata": {"name": name}, "spec": spec}


@contextmanager
def _server(command, port, folder, **variables):
    log = folder / "server.log"
    variables["PATH"] = os.environ["PATH"]
    with log.open("w") as output:
        server = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
    try:
        eventually(lambda: server.poll() is not None or connects("127.0.0.1", port), 600)
        assert server.poll() is None
        yield
    finally:
        server.kill()
        server.wait()
        print(log.read_text()[-3000:])
