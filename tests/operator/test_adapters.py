"""A pipeline's adapters: on a virtual clock, and against a real API server."""

import pytest

from omnipipe.protocol import adapters
from omnipipe_operator.children import names
from omnipipe_operator.cluster import readings
from omnipipe_operator.decisions.observed import AdapterReport
from testbed.cluster.control_plane import Operator
from testbed.cluster.resources import resource
from testbed.stack import eventually
from tests.operator.process import COMMIT
from tests.operator.simulation import Cluster, Simulation
from tests.operator.test_rollouts import IDLE, MISSING, keep_promises
from tests.operator.test_weights import CACHED, kept

LEGAL = {"name": "legal", "source": "hf://acme/legal"}
MEDICAL = {"name": "medical", "source": "s3://tuned/medical"}
IN_CLAIM = {"name": "claimed", "source": "pvc://tuned.example/a/b"}
FOREIGN = {"name": "odd", "source": "pvc://tuned.example/foreign"}


def serving(*listed, model=None, **spec):
    world = Simulation(model={"adapters": list(listed), **(model or {})}, **spec).run(120)
    keep_promises(world, world.capacity())
    return world


def change(world, *listed, seconds=60):
    world.change(model={"adapters": list(listed)})
    return world.run(seconds)


def states(world):
    return {each.name: each.reason or each.state for each in world.status.adapters}


def claims(deployment):
    volumes = deployment["spec"]["template"]["spec"]["volumes"]
    return [
        v["persistentVolumeClaim"]["claimName"] for v in volumes if "persistentVolumeClaim" in v
    ]


def test_adding_changing_and_removing_adapters_restarts_nothing():
    world = serving(model={"source": "pvc://models/base"}, thinker={"replicas": 2})
    pods, beside = world.pods(), {"name": "beside", "source": "pvc://models/tuned"}
    assert change(world, LEGAL, MEDICAL, beside, seconds=2).reason() == "LoadingAdapters"
    assert world.run(20).reason() == "Serving"
    assert [(a.state, a.ready_thinkers) for a in world.status.adapters] == [("Ready", 2)] * 3
    assert states(change(world, LEGAL | {"version": "2"}, seconds=2)) == {"legal": "Loading"}
    assert states(world.run(20)) == {"legal": "Ready"}
    world.change(model={"adapters": None})
    assert (world.run(60).status.adapters, world.adapter_list(world.status.revision)) == ((), ())
    assert states(change(world, MEDICAL)) == {"medical": "Ready"}
    assert (world.pods(), world.reason()) == (pods, "Serving")
    writes = world.writes
    assert world.run(40).writes == writes


def test_the_first_list_replaces_pods_within_the_revision_and_refuses_nothing_meanwhile():
    world = Simulation().run(40)
    revision, pods = world.status.revision, world.pods()
    keep_promises(world, 1)
    assert states(change(world, LEGAL)) == {"legal": "Ready"}
    assert (world.status.revision, set(world.pods()) & set(pods)) == (revision, set())
    assert not any(event.warning for event in world.events)


def test_a_new_claim_replaces_only_thinkers_and_stays_until_they_are_replaced_anyway():
    world = serving(LEGAL)
    preprocessors = world.pods("preprocessor")
    assert states(change(world, LEGAL, IN_CLAIM)) == {"legal": "Ready", "claimed": "Ready"}
    assert not any(event.warning for event in world.events)
    thinkers = world.pods("thinker")
    change(world, LEGAL).restart_operator()
    assert world.run(20).pods("thinker") == thinkers
    assert sorted(map(claims, world.of_kind("Deployment"))) == [[], ["tuned.example"]]
    world.change(thinker={"maxAdapterRank": 128})
    assert list(map(claims, world.run(60).of_kind("Deployment"))) == [[], []]
    assert "--max-adapter-rank=128" in str(world.of_kind("Deployment"))
    assert world.pods("preprocessor") == preprocessors


def test_a_claim_that_is_deleted_is_let_go():
    world = change(serving(IN_CLAIM), LEGAL)
    world.unusable_claims = {"tuned.example": "is being deleted"}
    assert list(map(claims, world.run(60).of_kind("Deployment"))) == [[], []]
    assert states(world) == {"legal": "Ready"}


def test_refused_adapters_are_named_once_each_and_the_rest_serve():
    world = serving(IN_CLAIM, rollout={"maxSurge": 0})
    pods, world.unusable_claims = world.pods(), {"absent": "does not exist"}
    lost, twin = {"name": "lost", "source": "pvc://absent"}, LEGAL | {"name": "acme/one"}
    assert states(change(world, IN_CLAIM, FOREIGN, lost, twin)) == {
        "claimed": "Ready",
        "odd": "WrongBase",
        "lost": "ClaimNotUsable",
        "acme/one": "NameTaken",
    }
    assert [e.name for e in world.adapter_list(world.status.revision)] == ["claimed", "odd"]
    assert world.status.condition("Stalled").message == (
        "The adapter odd is refused: pvc://tuned.example/foreign is for another model. "
        "Also refused: lost, acme/one; see status.adapters. The rest go on serving."
    )
    assert world.status.condition("Available").status == "True"
    assert [event.reason for event in world.events if event.warning] == ["AdapterRefused"] * 3
    assert change(world, IN_CLAIM, FOREIGN | {"source": "hf://acme/mended"}).reason() == "Serving"
    assert world.pods() == pods


def test_a_commit_and_a_refusal_outlast_the_last_thinker_and_a_new_adapter_wakes_none():
    world = Simulation(model={"adapters": [LEGAL, FOREIGN]}, thinker=IDLE).run(120)
    assert world.pods("thinker") == []
    assert states(world) == {"legal": "Pending", "odd": "WrongBase"}
    assert world.adapter_list(world.status.revision)[0].commit == COMMIT
    assert change(world, LEGAL | {"version": "2"}).reason() == "ScaledToZero"
    assert world.adapter_list(world.status.revision)[0].commit == ""


def test_an_old_revision_keeps_its_own_adapters():
    world = serving(LEGAL)
    old, pods = world.status.revision, world.pods()
    world.change(model=MISSING | {"adapters": [MEDICAL]})
    assert [entry.name for entry in world.run(60).adapter_list(old)] == ["legal"]
    assert world.pods(revision=old) == pods


def test_a_first_release_runtime_gets_no_adapters():
    world = Simulation(runtimeVersion="0.1.0").run(40)
    pods = world.pods()
    assert states(change(world, IN_CLAIM)) == {"claimed": "RuntimeTooOld"}
    assert (world.reason(), world.pods()) == ("RuntimeTooOld", pods)


def test_the_cache_keeps_every_pipelines_adapters_and_loses_one_that_is_removed():
    cluster, model = Cluster(), f"hf://acme/one@{COMMIT}"
    Simulation(cluster=cluster, name="other", model=CACHED | {"adapters": [MEDICAL]})
    world = serving(LEGAL, IN_CLAIM, model=CACHED, cluster=cluster)
    assert kept(world) == [f"hf://acme/legal@{COMMIT}", model, "s3://tuned/medical"]
    assert "tuned.example" not in str(world.of_kind("Job"))
    assert len(kept(change(world, IN_CLAIM, seconds=4))) == 3, "the thinker still has it"
    assert kept(world.run(40)) == [model, "s3://tuned/medical"]


@pytest.mark.parametrize("seconds", [2, 40])
def test_an_adapter_that_came_and_went_is_cleaned_up_after(seconds):
    world = change(serving(model=CACHED), LEGAL, seconds=seconds)
    before = world.of_kind("Job")
    (job,) = (each for each in change(world).of_kind("Job") if each not in before)
    assert job["metadata"]["labels"][names.TIER] == "prune"
    assert kept(world) == [f"hf://acme/one@{COMMIT}"]


def test_a_route_by_header_takes_the_adapters_and_calls_that_name_a_model():
    world = serving(LEGAL, expose={"gateway": {"name": "g"}, "modelHeader": True})
    (route,) = world.of_kind("HTTPRoute")
    taken = {
        (match["path"]["value"], part, condition["value"])
        for rule in route["spec"]["rules"]
        for match in rule["matches"]
        for part in ("headers", "queryParams")
        for condition in match.get(part, ())
    }
    for name in ("acme/one", "legal"):
        assert {("/v1", "headers", name), ("/v1/realtime", "queryParams", name)} <= taken


def test_the_operator_reads_what_pods_say_of_adapters():
    reading = readings.parse(
        b'omnipipe_load{tier="thinker"} 0\n'
        b'omnipipe_adapter_info{adapter="b",commit="",entry="1f",message="No \\"x\\", {y}.",'
        b'reason="Broken",state="refused"} 1\n'
    )
    assert reading.adapters == (AdapterReport("b", "1f", "refused", "Broken", 'No "x", {y}.'),)


@pytest.mark.slow
def test_the_charts_operator_mounts_a_claim_only_once_it_is_bound(space, operator_kubeconfig):
    def refusal():
        (adapter,) = space.get("OmniPipeline", "omni")["status"].get("adapters", [{}])
        return adapter.get("message", "")

    def mounted():
        return claims(*space.list("Deployment", f"{names.TIER}=thinker"))

    terms = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": 1}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": terms}
    with Operator(operator_kubeconfig):
        space.apply(resource(model={"adapters": [IN_CLAIM]}))
        eventually(lambda: refusal() == "Its claim tuned.example does not exist.")
        assert mounted() == []
        space.apply(claim | {"metadata": {"name": "tuned.example"}})
        space.patch("PersistentVolumeClaim", "tuned.example/status", {"status": {"phase": "Bound"}})
        eventually(mounted)
    (listed,) = space.list("ConfigMap", names.PIPELINE)
    (entry,) = adapters.decode(listed["data"]["adapters.json"].encode())
    assert entry.source == "/omnipipe/claims/tuned.example/a/b"
