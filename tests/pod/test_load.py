import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnipipe.pod.load import WINDOW_SECONDS, LoadMeter


def average_after(stretches):
    now = 0.0
    meter = LoadMeter(lambda: now)
    for level, seconds in stretches:
        meter.set(level)
        now += seconds
    return meter.average()


@pytest.mark.parametrize(
    ("stretches", "average"),
    [
        ([], 0),
        ([(2, 3600)], 2),
        ([(1, 5)], 0.5),
        ([(0, 100), (1, 0.01), (0, 5)], 0.001),
        ([(5, 100), (0, WINDOW_SECONDS)], 0),
        ([(1, 0.01), (0, 3600)], 0),
    ],
)
def test_load_is_the_average_over_the_window(stretches, average):
    assert average_after(stretches) == pytest.approx(average, abs=1e-9)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 0.2) | st.floats(0, 20))))
def test_any_history_gives_the_exact_integral_within_two_percent_of_a_replica(stretches):
    area, left = 0.0, WINDOW_SECONDS
    for level, seconds in reversed(stretches):
        area += level * min(seconds, left)
        left -= min(seconds, left)
    assert average_after(stretches) == pytest.approx(area / WINDOW_SECONDS, abs=0.02)
