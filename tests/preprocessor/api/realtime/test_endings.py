"""Calls that the server ends. These wait for its timers, so `make conformance` runs them."""

import signal
import threading
import time

import pytest
from websockets.exceptions import ConnectionClosed

from testbed import samples, tiny
from testbed.caller import Caller
from testbed.samples.speech import spoken
from testbed.stack import Tier, eventually
from tests.preprocessor.api.realtime.scripts import WEATHER, ended

pytestmark = pytest.mark.slow


def test_a_model_that_neither_hears_nor_speaks_says_so_and_calls_end_on_time(scripted, script):
    flags = [f"--thinkers={scripted.address}", "--workers=1", "--served-name=eyes"]
    flags += ["--call-idle-timeout=2", "--max-call-duration=4"]
    script.says("")
    with Tier("preprocessor", tiny.checkpoint("smolvlm"), *flags) as tier:
        with Caller(tier.url) as caller, Caller(tier.url) as idle:
            assert caller.session["audio"]["input"]["turn_detection"] is None
            caller.update(output_modalities=["audio"], instructions="Look.")
            assert caller.session["output_modalities"] == ["text"]
            assert "eyes does not speak, so it answers in text" in caller.error()["message"]
            caller.stream(spoken("hello"))
            assert (
                "does not take audio; in a call it takes text and image"
                in caller.error()["message"]
            )
            caller.send("session.update", session={"tools": [WEATHER]})
            assert "has no tool calls" in caller.error()["message"]
            with pytest.raises(ConnectionClosed):
                while True:
                    caller.send("input_audio_buffer.clear")
                    caller.until("input_audio_buffer.cleared", "error")
                    time.sleep(0.05)
            assert caller.closed().code == 1000
            assert caller.events[-1]["error"]["code"] == "session_expired"
            assert "--call-idle-timeout" in idle.error()["message"]
        assert ended(tier, "idle") == ended(tier, "too_long") == 1


def test_calls_go_on_while_a_pod_drains_and_are_then_closed_between_responses(
    tiny_omni, scripted, script
):
    flags = [f"--thinkers={scripted.address}", "--workers=1", "--drain-timeout=6"]
    with Tier("preprocessor", tiny_omni, *flags) as tier:
        with Caller(tier.url) as between, Caller(tier.url) as busy, Caller(tier.url) as stuck:
            between.show(samples.photo("cat", (64, 64)))
            tier.process.send_signal(signal.SIGTERM)
            eventually(lambda: "draining" in tier.log())
            assert between.respond().status == "completed"
            script.says("Well", seconds=0.1, hangs=True)
            busy.send("response.create")
            busy.until("response.output_audio.delta")
            stuck.send("response.create")
            assert between.closed().code == 1012
            script.says("Never", seconds=0.1, hangs=True, ends=False)
            release, script.go_on = script.go_on, threading.Event()
            release.set()
            assert busy.answer().status == "completed"
            assert stuck.answer().response["status_details"]["error"]["code"] == "shutting_down"
            assert busy.closed().code == stuck.closed().code == 1012
            assert "error" not in {e["type"] for c in (between, busy, stuck) for e in c.events}
        assert tier.process.wait(30) == 0
