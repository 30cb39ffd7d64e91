import os

import pytest

from omnipipe.pod import quota

CORES = len(os.sched_getaffinity(0))


def cgroup(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, CORES),
        ({"cpu.max": "max 100000\n"}, CORES),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "999900000 100000\n"}, CORES),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, CORES),
    ],
)
def test_cpus_follow_the_cgroup(tmp_path, files, cpus):
    assert quota.cpus(cgroup(tmp_path, files)) == cpus


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_memory_follows_the_cgroup_up_to_what_the_host_has(tmp_path, file):
    host = quota.memory(tmp_path)
    assert quota.memory(cgroup(tmp_path, {file: "1048576\n"})) == 2**20
    assert quota.memory(cgroup(tmp_path, {file: str(2**63)})) == host
