import subprocess
import sys
import time

import pytest
import torch

from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.instruments import Instruments
from omnipipe.thinker import start_phases
from omnipipe.thinker.start_phases import StartPhases
from testbed.stack import eventually


def test_running_out_of_memory_is_a_start_error_and_no_other_error_is():
    phases = StartPhases()
    with (
        pytest.raises(StartError, match="while loading") as raised,
        phases.step("engine", "loading"),
    ):
        torch.empty(2**60, dtype=torch.uint8)
    assert raised.value.failure == StartFailure.OUT_OF_MEMORY
    with pytest.raises(RuntimeError), phases.step("engine", "loading"):
        torch.empty(-1)


def test_a_long_step_shows_that_it_is_alive(monkeypatch, caplog):
    monkeypatch.setattr(start_phases, "_PROGRESS_SECONDS", 0.01)
    with caplog.at_level("INFO"), StartPhases().step("engine", "loading"):
        eventually(lambda: "still loading" in caplog.text)


def test_the_metric_adds_up_each_phase_and_takes_in_later_ones():
    phases, instruments = StartPhases(), Instruments()
    phases.publish(instruments)
    for _ in range(2):
        with phases.timed("warm_up"):
            time.sleep(0.02)

    def seconds(phase):
        return instruments.registry.get_sample_value(
            "omnipipe_start_phase_seconds", {"phase": phase}
        )

    assert seconds("warm_up") >= 0.04
    assert seconds("imports") > seconds("talker") == 0


@pytest.mark.slow
def test_a_phase_that_hangs_ends_the_process_and_one_that_finished_does_not():
    script = """
import time
from omnipipe.thinker import start_phases
start_phases.DEADLINE_SECONDS = 1
phases = start_phases.StartPhases()
with phases.timed("download"):
    pass
time.sleep(1.2)
print("alive", flush=True)
def hold_the_gil():
    sum(range(10**13))
with phases.timed("engine"):
    hold_the_gil()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "alive\n")
    assert "hold_the_gil" in done.stderr
