"""A rollout that is held at one new thinker."""

import numpy as np
import openai
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from omnipipe_operator.children import names
from testbed import tiny as checkpoints
from testbed.tiny.parts import weights
from tests.e2e.pipelines import tiny
from tests.e2e.traffic import Traffic, ask
from tests.e2e.waiting import eventually

PROMPT = "Hello~"


@pytest.fixture(scope="module")
def _omni(module_space):
    two = {"replicas": 2}
    return tiny(module_space, thinker=two, preprocessor=two, rollout={"canaryReplicas": 1})


@pytest.fixture
def omni(_omni):
    return _omni.settled()


@pytest.fixture
def diverged(storage, tmp_path):
    """A fine-tune that starts well, but whose embedding of "~" is not a number."""
    folder = checkpoints.checkpoint("smolvlm")
    tensors = load_file(folder / "model.safetensors")
    token = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id("~")
    tensors["model.text_model.embed_tokens.weight"][token] = np.nan
    weights.write_file(tmp_path / "model.safetensors", tensors)
    storage.put(folder, "diverged")
    return storage.put(tmp_path, "diverged")


def thinkers(omni):
    return {each["source"]: each.get("readyThinkers", 0) for each in omni.status["revisions"]}


def test_a_canary_with_server_errors_gives_its_traffic_back(omni, diverged):
    def is_server_error(error):
        return isinstance(error, openai.APIError) and error.type == "server_error"

    good = omni.status["revision"]
    with Traffic(omni, lambda _: PROMPT, excuse=is_server_error) as traffic:
        message = omni.change(model={"source": diverged}).reported("RevisionRejected", 600)
        eventually(
            lambda: {pod["metadata"]["labels"][names.REVISION] for pod in omni.pods()} == {good}
        )
    print(f"{len(traffic.errors)} requests failed. {message}")
    assert traffic.errors and "error" in message
    with Traffic(omni, lambda _: PROMPT) as traffic:
        traffic.goes_on(40)
        eventually(lambda: thinkers(omni)["pvc://models/one"] == 2, 300)
        omni.change(model={"source": "pvc://models/one"}).settled()


def test_a_canary_gets_its_share_until_it_is_promoted(omni):
    old = ask(omni.client(), PROMPT, 24).text
    with Traffic(omni, lambda _: PROMPT) as traffic:
        omni.change(model={"source": "pvc://models/two"}).reported("Canary", 600)
        eventually(lambda: len(omni.pods()) == 4, 300)
        traffic.goes_on(100)
        share = np.mean([answer.text != old for answer in traffic.answers[-100:]])
        print(f"one thinker of two gave {share:.0%} of the answers")
        assert 0.25 < share < 0.75
        assert thinkers(omni) == {"pvc://models/one": 1, "pvc://models/two": 1}

        omni.change(rollout={"canaryReplicas": None}).settled()
        assert thinkers(omni) == {"pvc://models/two": 2}
