"""Each tier follows its own load. The cluster has no Prometheus."""

from contextlib import contextmanager

import pytest

from testbed import needs, samples
from tests.e2e.adapter import external_metrics
from tests.e2e.pipelines import TIERS, tiny, variables
from tests.e2e.traffic import Traffic, ask, part, text
from tests.e2e.waiting import eventually

POLICY = {"minReplicas": 1, "maxReplicas": 2, "scaleDownDelay": "5s"}
SLOTS = 4


@pytest.fixture(scope="module")
def _omni(module_space):
    thinker = {"autoscaling": POLICY, "pod": variables(OMNIPIPE_MAX_REQUESTS=SLOTS)}
    return tiny(module_space, thinker=thinker, preprocessor={"autoscaling": POLICY})


@pytest.fixture
def omni(_omni):
    return _omni.settled()


def ready(omni, tier):
    return omni.status[tier]["readyReplicas"]


def scalings(omni, tier):
    return [message for message in omni.events("Scaled") if tier in message]


def long_texts(omni):
    return Traffic(omni, lambda number: f"Story {number}", clients=8, tokens=300, pause=0)


@contextmanager
def video_backlog(omni):
    """Ten times more videos wait than the thinker has slots, and its load stays under 0.7."""
    video = samples.footage(seconds=4, fps=30, size=(1280, 720))
    loads = []

    def content(number):  # A padding box at the end makes each a new file.
        return [part("video", video + b"\0\0\0\x10free" + number.to_bytes(8)), text("And this?")]

    def measured():
        if omni.total("preprocessor", "omnipipe_requests_in_flight") >= 11 * SLOTS:
            loads.append(sum(omni.total(tier, "omnipipe_load", tier="thinker") for tier in TIERS))
        return len(loads) >= 30  # longer than the 10 s over which load is averaged

    with Traffic(omni, content, clients=12 * SLOTS, tokens=1, pause=0) as traffic:
        traffic.goes_on()
        eventually(measured, period=0.5)
        yield
    print(f"thinker load was at most {max(loads):.2f}")
    assert max(loads) < 0.7


@pytest.mark.parametrize(
    ("burst", "busy", "idle"),
    [(video_backlog, "preprocessor", "thinker"), (long_texts, "thinker", "preprocessor")],
)
def test_a_burst_scales_its_own_tier_up_and_back_down(omni, release, burst, busy, idle):
    processes, decisions = omni.processes(idle), scalings(omni, idle)
    with Traffic(omni, clients=1, pause=0.5):
        with burst(omni):
            eventually(lambda: ready(omni, busy) == 2)
            labels = {"namespace": omni.space.namespace, "tier": busy}
            assert release.metric("omnipipe_desired_replicas", **labels) == 2
        eventually(lambda: len(omni.pods(busy)) == 1)
    assert {f"Scaled {busy}s from 1 to 2.", f"Scaled {busy}s from 2 to 1."} == {
        *scalings(omni, busy)
    }
    assert (omni.processes(idle), scalings(omni, idle)) == (processes, decisions)


def test_an_idle_pipeline_goes_to_zero_and_a_request_wakes_it(omni):
    omni.change(thinker={"autoscaling": {"minReplicas": 0}}).reported("ScaledToZero")
    eventually(lambda: not omni.pods("thinker"))
    assert omni.space.kubectl("get", "omnipipeline", "--no-headers").split()[1] == "True"
    assert ask(omni.client()).text
    assert "Scaled thinkers from 0 to 1." in scalings(omni, "thinker")


@pytest.mark.thorough
def test_the_example_hpa_scales_thinkers_by_their_load(space, host, tmp_path):
    omni = tiny(space).settled()
    with external_metrics(space, host, tmp_path), Traffic(omni, clients=1, pause=0.5):
        space.kubectl("apply", "-f", needs.ROOT / "examples/hpa.yaml")
        at_once = {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}
        space.patch("HorizontalPodAutoscaler", "omni", {"spec": at_once})
        with long_texts(omni):
            eventually(lambda: ready(omni, "thinker") == 2, 300)
            assert omni.manifest["spec"]["thinker"]["replicas"] == 2
        eventually(lambda: len(omni.pods("thinker")) == 1)
    assert omni.status["thinker"]["scaledBy"] == "replicas"
