import asyncio
import time

import pytest

from omnipipe_operator.children import names
from omnipipe_operator.cluster import watches
from omnipipe_operator.cluster.lease import LeaderLease, LeaseLostError
from omnipipe_operator.cluster.queue import WorkQueue
from omnipipe_operator.cluster.readings import parse
from omnipipe_operator.cluster.store import ObjectStore, PipelineKey
from omnipipe_operator.cluster.summaries import child, mount_failure
from omnipipe_operator.decisions.observed import Reading

KEY = PipelineKey("ns", "omni")


def service(version, name="omni", port=1):
    meta = {"name": name, "namespace": "ns", "uid": "u", "creationTimestamp": ""}
    meta |= {"resourceVersion": str(version), "labels": names.labels("omni")}
    return {"metadata": meta, "spec": {"port": port}}


def test_the_store_tells_of_real_changes_only_and_never_goes_back():
    changes = []
    store = ObjectStore(changes.append)
    store.record("Service", service(9))
    first = store.of(KEY)
    store.record("Service", service(10))
    store.record("Service", service(8, port=2))
    assert (changes, store.of(KEY)) == ([KEY], first)

    store.record("Service", service(12), deleted=True)
    store.record("Service", service(11))
    assert (changes, store.of(KEY)) == ([KEY, KEY], [])


def test_a_list_removes_what_the_watch_missed_but_not_what_is_newer():
    store = ObjectStore(lambda _: None)
    for version, name in [(1, "kept"), (2, "missed"), (30, "newer")]:
        store.record("Service", service(version, name))
    store.prune("Service", "", 20, {("ns", "kept")})
    store.record("Service", service(3, "missed"))
    assert [child.name for child in store.of(KEY)] == ["kept", "newer"]
    store.prune("Service", "", 40, set())
    assert list(store) == []


class Restored:
    """An API server whose etcd has gone back to version 5."""

    async def pages(self, kind, namespace, **_):
        yield {
            "metadata": {"resourceVersion": "5"},
            "items": [service(4, "kept")] * (kind == "Service"),
        }

    async def get(self, *_):
        return {"metadata": {"resourceVersion": "5"}, "spec": {}}

    async def replace(self, lease):
        return {"metadata": {"resourceVersion": "90"}}


async def test_after_a_restore_of_etcd_a_list_is_believed_and_the_leader_starts_afresh():
    store = ObjectStore(lambda _: None)
    store.record("Service", service(80, "kept", port=2))
    store.record("Service", service(81, "never made"))
    await watches.relist(Restored(), store, [])
    store.record("Service", service(6, "made since"))
    assert store.of(KEY) == [child("Service", service(0, name)) for name in ("kept", "made since")]

    lease = LeaderLease(Restored(), "ns", "lease", "me")
    await lease.acquire()
    with pytest.raises(LeaseLostError, match="restore of etcd"):
        await lease.acquire()


async def test_requests_during_a_pass_merge_into_one_more_and_keys_do_not_wait_for_each_other():
    queue, passes, go_on, done = WorkQueue(), [], asyncio.Event(), asyncio.Event()

    async def work(key):
        passes.append(key)
        if passes == ["slow"]:
            for each in ("slow", "slow", "other"):
                queue.add(each)
            await go_on.wait()
        else:
            (go_on if key == "other" else done).set()

    queue.add("slow")
    running = asyncio.create_task(queue.run(work))
    await done.wait()
    running.cancel()
    assert (passes, len(queue)) == (["slow", "other", "slow"], 0)


async def test_a_failing_pass_backs_off_even_if_it_asks_for_itself():
    queue, times, done = WorkQueue(), [], asyncio.Event()

    async def work(key):
        times.append(time.monotonic())
        if len(times) < 3:
            queue.add(key)
            raise TimeoutError
        done.set()

    queue.add("key")
    running = asyncio.create_task(queue.run(work))
    await done.wait()
    running.cancel()
    assert times[1] - times[0] > 0.24
    assert times[2] - times[1] > 0.49


def test_a_metrics_page_gives_load_requests_and_the_model():
    page = f"""\
# TYPE omnipipe_load gauge
omnipipe_load{{tier="preprocessor"}} 0.25
omnipipe_load{{tier="thinker"}} 2.0
omnipipe_load_other 9
sglang:whatever{{ 1
omnipipe_model_info{{commit="{"a" * 40}",fingerprint="f1",model="a \\"b\\""}} 1.0
omnipipe_requests_received_total 7.0"""
    load = {"preprocessor": 0.25, "thinker": 2.0}
    assert parse(page.encode()) == Reading("f1", "a" * 40, load, 7)


def test_a_metrics_page_gives_outcomes_keys_and_a_downloads_progress():
    page = b"""\
omnipipe_load{tier="thinker"} 0
omnipipe_requests_total{outcome="ok"} 8
omnipipe_requests_total{outcome="client_error"} 5
omnipipe_requests_total{outcome="server_error"} 2
omnipipe_api_keys 0"""
    assert parse(page) == Reading(load={"thinker": 0}, answered=8, failed=2, api_keys=0)
    page = b'omnipipe_download_bytes{state="done"} 1\nomnipipe_download_bytes{state="total"} 4'
    assert parse(page).downloaded == (1, 4)


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1", "much", None])
def test_a_load_that_is_no_load_is_unknown_rather_than_idle(value):
    with pytest.raises(ValueError, match=r"omnipipe_load|much"):
        parse(f'omnipipe_load{{tier="thinker"}} {value}\n'.encode() if value else b"<html>")


@pytest.mark.parametrize(
    ("counts", "told"),
    [
        ({"FailedMount": 2, "FailedScheduling": 9}, ""),
        ({"FailedMount": 3}, "FailedMount"),
        ({"FailedMount": 3, "FailedAttachVolume": 1}, "FailedAttachVolume"),
    ],
)
def test_a_mount_that_fails_in_passing_is_no_failure(counts, told):
    events = [{"reason": reason, "message": reason, "count": n} for reason, n in counts.items()]
    assert mount_failure(events) == told
