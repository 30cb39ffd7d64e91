import pytest

from omnipipe.preprocessor.workers.scheduler import Cost, PoolCapacity, load, startable

TWO = PoolCapacity(workers=2, memory=100)


def video(memory=10):
    return Cost(30, memory)


def photo(memory=10):
    return Cost(0.02, memory)


def test_a_brief_job_passes_videos_that_fill_the_workers():
    waiting = [video(), photo(), photo()]
    assert startable(waiting, [video(), video()], TWO) == [waiting[1]]


def test_jobs_start_in_order_while_there_are_processes():
    waiting = [photo() for _ in range(5)]
    assert startable(waiting, [], TWO) == waiting[:3]


def test_running_jobs_never_add_up_to_more_than_the_memory():
    waiting = [video(60), video(41)]
    assert startable(waiting, [], TWO) == waiting[:1]


def test_smaller_jobs_do_not_starve_one_that_waits_for_memory():
    assert startable([video(95), photo()], [photo()], TWO) == []


def test_a_brief_job_passes_one_that_waits_for_a_long_jobs_memory():
    waiting = [video(60), video(5), photo(5)]
    assert startable(waiting, [video(60)], PoolCapacity(4, 100)) == [waiting[2]]


def test_load_weighs_the_backlog_by_its_work():
    busy = [video(), video()]
    assert load([], [], TWO) == 0
    assert load([], busy, TWO) == 1
    assert load([video(), video()], busy, TWO) == 2
    assert load([photo(), photo()], busy, TWO) == pytest.approx(1.01)
