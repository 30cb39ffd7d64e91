"""The Jobs on the cache claim, on a virtual clock."""

from dataclasses import replace

import pytest

from omnipipe_operator.cluster import summaries
from tests.operator.process import COMMIT
from tests.operator.simulation import Cluster, Simulation
from tests.operator.test_rollouts import MISSING, TWO, keep_promises

CACHED = {"cacheClaim": "cache"}


def kept(world):
    """By the latest clean-up."""
    containers = [job["spec"]["template"]["spec"]["containers"][0] for job in world.of_kind("Job")]
    latest = [each for each in containers if each["command"] == ["omnipipe", "prune"]][-1]
    return [each.removeprefix("--keep=") for each in latest["args"] if each.startswith("--keep=")]


def test_no_gpu_is_held_until_a_job_has_the_weights_and_the_status_shows_how_far_it_is():
    world = Simulation(model=CACHED, thinker={"speech": True}).run(34)
    assert (world.reason(), world.pods("thinker")) == ("Downloading", [])
    assert world.status.revisions[0].weights == "53% of 1 GiB"
    (job,) = world.of_kind("Job")
    assert "nvidia" not in str(job["spec"]["template"]["spec"]["containers"])
    assert "thinker-token" not in str(job)

    assert (world.run(80).reason(), world.status.commit) == ("Serving", COMMIT)
    assert world.status.cold_start.weights_job == 60
    world.objects = {key: m for key, m in world.objects.items() if key[0] != "Job"}
    assert (world.run(20).of_kind("Job"), world.reason()) == ([], "Serving")


@pytest.mark.parametrize("surge", [0, 1])
def test_a_rollout_gives_up_no_thinker_before_the_weights_and_cleans_up_after_it(surge):
    world = Simulation(model=CACHED, rollout={"maxSurge": surge}).run(120)
    thinkers = world.pods("thinker")
    keep_promises(world, surge)
    world.change(model=TWO)
    assert (world.run(56).reason(), world.capacity()) == ("Downloading", 1)
    assert world.pods("thinker") == thinkers
    assert world.run(100).reason() == "Serving"
    assert kept(world) == [f"hf://acme/two@{COMMIT}"]


def test_a_clean_up_spares_what_other_pipelines_use_in_the_claim():
    cluster = Cluster()
    Simulation(cluster=cluster, name="elsewhere", model={"source": "hf://a/b", "cacheClaim": "c"})
    world = Simulation(cluster=cluster, model=CACHED).run(60)
    Simulation(cluster=cluster, name="later", model=CACHED | {"source": "hf://acme/two@dev"})
    assert kept(world.run(40)) == [f"hf://acme/one@{COMMIT}", "hf://acme/two"]


def test_a_download_that_fails_is_reported_and_the_old_revision_serves():
    world = Simulation(model=CACHED, rollout={"maxSurge": 0}).run(120)
    keep_promises(world, 1)
    world.change(model=MISSING)
    assert world.run(100).reason() == "ModelNotFound"


def test_a_claim_that_is_added_is_filled_before_any_thinker_is_replaced():
    world = Simulation(rollout={"maxSurge": 0}).run(40)
    thinkers = world.pods("thinker")
    world.change(model=CACHED)
    assert world.run(56).pods("thinker") == thinkers
    assert world.run(60).reason() == "Serving"
    assert not set(world.pods("thinker")) & set(thinkers)


def test_a_wake_during_the_first_download_takes_no_gpu():
    world = Simulation(model=CACHED, thinker={"replicas": 0}).run(20)
    world.change(thinker={"replicas": 1})
    assert world.run(20).pods("thinker") == []
    assert world.run(80).capacity() == 1


def job_pod(**spec):
    (job,) = Simulation(model=CACHED, **spec).run(2).of_kind("Job")
    return job["spec"]["template"]["spec"]


def test_a_job_fits_any_limit_range_whose_maximum_allows_the_preprocessors():
    small = {"limits": {"cpu": 2, "memory": "512Mi"}, "requests": {"cpu": 1}}
    (container,) = job_pod(preprocessor={"resources": small})["containers"]
    assert container["resources"] == {
        "requests": {"cpu": "250m", "memory": "512Mi"},
        "limits": {"cpu": 2, "memory": "512Mi"},
    }


def test_a_job_prefers_gpu_nodes_and_keeps_the_thinkers_own_preferences():
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    own = {"weight": 50, "preference": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}
    thinker = {"gpus": 1, "pod": {"affinity": {"nodeAffinity": {preferred: [own]}}}}
    first, second, _ = job_pod(thinker=thinker)["affinity"]["nodeAffinity"][preferred]
    assert first == own
    assert second["preference"]["matchExpressions"][0]["key"] == "nvidia.com/gpu.present"


def test_a_job_with_no_pod_is_named_in_the_status():
    world = Simulation(model=CACHED).run(2)
    assert "kubectl describe job omni-weights-" in world.status.condition("Ready").message
    assert "kubectl" not in world.run(2).status.condition("Ready").message


def test_a_finished_jobs_result_is_its_own_and_not_a_sidecars():
    def ended(name, code):
        return {"name": name, "ready": False, "state": {"terminated": {"exitCode": code}}}

    labels = {"omnipipe.dev/tier": "weights"}
    meta = {"name": "job", "creationTimestamp": "2026-01-01T00:00:00Z", "labels": labels}
    status = {
        "phase": "Succeeded",
        "initContainerStatuses": [ended("sidecar", 143)],
        "containerStatuses": [ended("weights", 0)],
    }
    pod = summaries.pod({"metadata": meta, "status": status})
    assert (pod.exit.code, pod.outlived) == (0, False)

    injected = {"name": "agent", "state": {"running": {"startedAt": meta["creationTimestamp"]}}}
    status = {"phase": "Running", "containerStatuses": [injected, ended("weights", 0)]}
    assert summaries.pod({"metadata": meta, "status": status}).outlived


def test_a_claim_that_only_one_pod_may_use_does_not_hold_up_a_rollout():
    world = Simulation(model=CACHED, rollout={"maxSurge": 0}).run(120)
    taken = "PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"

    def refuse_jobs(world):
        for each in world.processes:
            if each.pod.tier in ("weights", "prune"):
                each.pod = replace(each.pod, unschedulable=taken, ended=False, exit=None)

    world.watchers.append(refuse_jobs)
    world.change(model=TWO)
    assert world.run(200).reason() == "Serving"
    assert [each.source for each in world.status.revisions] == [TWO["source"]]
    assert world.of_kind("Job") == []


def test_a_sidecar_that_never_ends_does_not_hold_up_the_thinkers():
    world = Simulation(model=CACHED)

    def inject(world):
        for each in world.processes:
            if each.pod.ended:
                each.pod = replace(each.pod, ended=False, outlived=True)

    world.watchers.append(inject)
    assert (world.run(120).reason(), world.status.commit) == ("Serving", COMMIT)
    assert (world.of_kind("Job"), bool(world.status.pruned)) == ([], True)
