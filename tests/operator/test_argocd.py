"""The health check in examples/, run by real Lua on statuses that the operator decided."""

import yaml
from lupa.lua51 import LuaRuntime

from testbed import needs
from tests.operator.simulation import Simulation


def health(cluster):
    patch = yaml.safe_load((needs.ROOT / "examples/argocd-health.yaml").read_text())
    (script,) = patch["data"].values()
    status = cluster.status.model_dump(mode="json", by_alias=True, exclude_none=True)
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(cluster.manifest | {"status": status}, recursive=True)
    return dict(lua.execute(script))


def test_health_follows_a_pipeline_from_its_start_to_a_bad_change():
    cluster = Simulation().run(2)
    assert health(cluster)["status"] == "Progressing"
    assert health(cluster.run(60)) == {"status": "Healthy", "message": "Serving hf://acme/one."}
    cluster.change(model={"source": "hf://acme/missing"})
    assert health(cluster) == {"status": "Progressing", "message": "Waiting for the operator"}
    stuck = health(cluster.run(60))
    assert stuck["status"] == "Degraded"
    assert "still serves hf://acme/one" in stuck["message"]
