"""The manual's kubectl commands work on a running pipeline."""

import pytest

from testbed.stack import free_port
from tests.e2e.pipelines import ApiClient, tiny
from tests.e2e.traffic import ask
from tests.e2e.waiting import eventually
from tests.manual.pages import examples


def commands(verb):
    found = [each.words[1:] for each in examples("sh") if each.words[:2] == ["kubectl", verb]]
    assert found, f"the manual shows no kubectl {verb}"
    return found


@pytest.fixture(scope="module")
def omni(module_space):
    pipeline = tiny(module_space)
    for command in commands("wait"):
        module_space.kubectl(*command, timeout=400)
    return pipeline


def test_a_pipeline_that_was_waited_for_answers_through_a_forwarded_port(omni):
    for *command, remote in commands("port-forward"):
        local = free_port()  # the manual's may be taken
        with omni.space.running("kubectl", *command, f"{local}:{remote}") as forward:
            assert forward.stdout.readline().startswith("Forwarding from")
            assert ask(ApiClient(f"http://127.0.0.1:{local}/v1")).tokens == 16


def test_scaling_asks_for_that_many_thinkers(omni):
    (command,) = commands("scale")
    omni.space.kubectl(*command)
    wanted = int(command[-1].removeprefix("--replicas="))
    eventually(lambda: len(omni.pods("thinker")) == wanted)
