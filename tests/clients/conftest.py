"""Four servers, and each client's program run once against them.

SEEING is real SmolVLM2, which can answer. HEARING is the tiny Qwen3-Omni, whose random weights can
follow a schema. CALLING and TALKING have scripted thinkers, since neither model can choose a tool.
"""

import contextlib
import functools
import json
import subprocess

import pytest

from omnipipe.checkpoint import obtain
from omnipipe.protocol.exchange import End, Tokens
from omnipipe.protocol.settings import DEFAULT_MODEL, ModelSettings
from testbed import samples
from testbed.planning import planner
from testbed.samples.speech import spoken
from testbed.stack import Stack, Tier
from tests.clients.environments import command_for
from tests.clients.voice_agent import VoiceAgent
from tests.preprocessor.scripted import Scripted

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
_NAMED = ("--served-name=omni", "--default-max-tokens=200")


def _call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class WeatherAgent:
    """Takes each step only if the client has sent back all of the step before."""

    def __init__(self, thinker):
        self._thinker = thinker

    def __iter__(self):
        tokenizer = planner("qwen3_omni").tokenizer
        prompt = tokenizer.decode(self._thinker.offer.prompt.token_ids, skip_special_tokens=False)
        prompt = prompt.replace('":"', '": "')  # some clients write a call's arguments anew
        first = ["I will look Ada up.", _call("find_city", person="Ada")]
        second = _call("get_weather", city="Oslo")
        has_city = all(prompt.count(each) == 1 for each in (*first, "<tool_response>\nOslo\n"))
        if has_city and second in prompt and "<tool_response>\nsleet\n" in prompt:
            answer = "There is sleet in Oslo."
        elif has_city and second not in prompt:
            answer = second
        elif "<tool_response>" in prompt:
            answer = f"The conversation came back changed: {prompt[-400:]!r}".replace("<", "(")
        else:
            answer = "<think>\nI need her city.\n</think>\n\n" + "\n".join(first)
        yield from (Tokens([token]) for token in tokenizer.encode(answer).ids)
        yield End("stop")


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """The clients send no temperature, so the checkpoint's own default is made greedy."""
    folder = tmp_path_factory.mktemp("greedy")
    for file in obtain(ModelSettings(source=DEFAULT_MODEL), weights=True).folder.iterdir():
        (folder / file.name).symlink_to(file)
    config = folder / "generation_config.json"
    greedy = json.loads(config.read_text()) | {"temperature": 0}
    config.unlink()
    config.write_text(json.dumps(greedy))
    small = ("--image-max-pixels=262144", *_NAMED)
    with Stack(folder, thinker=("--engine=transformers", "--gpus=0"), preprocessor=small) as stack:
        yield stack


@pytest.fixture(scope="session")
def hearing(tiny_omni, omni_thinker):
    flags = (f"--thinkers={omni_thinker.address}", "--served-name=omni", "--default-max-tokens=64")
    with Tier("preprocessor", tiny_omni, *flags) as preprocessor:
        yield preprocessor


def _scripted(agent, model):
    with contextlib.closing(Scripted()) as thinker:
        thinker.events = agent(thinker)
        flags = (f"--thinkers={thinker.address}", "--served-name=omni")
        with Tier("preprocessor", model, *flags) as preprocessor:
            yield preprocessor


@pytest.fixture(scope="session")
def calling(tiny_omni):
    yield from _scripted(WeatherAgent, tiny_omni)


@pytest.fixture(scope="session")
def talking(tiny_omni):
    yield from _scripted(VoiceAgent, tiny_omni)


@pytest.fixture(scope="session")
def transcript(hearing):
    return hearing.client.audio.transcriptions.create(model="omni", file=samples.tone(1)).text


@pytest.fixture(scope="session")
def outcome(seeing, hearing, calling, talking, tmp_path_factory):
    """What a scenario of a client's program returned."""
    folder = tmp_path_factory.mktemp("clients")
    (folder / "cat.jpg").write_bytes(samples.photo("cat"))
    (folder / "speech.wav").write_bytes(samples.tone(1))
    for name in ("story", "weather", "thanks"):
        (folder / f"{name}.pcm").write_bytes(spoken(name))
    servers = {"SEEING": seeing, "HEARING": hearing, "CALLING": calling, "OPENAI_BASE": seeing}
    servers["TALKING"] = talking
    environment = {f"{name}_URL": f"{server.url}/v1" for name, server in servers.items()}
    environment |= {"OPENAI_API_KEY": "unused", "HOME": str(folder), **NO_TELEMETRY}

    @functools.cache
    def run(client):
        command = command_for(client)
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    def outcome(client, scenario):
        done = run(client)
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout.splitlines()[-1])[scenario]
        if isinstance(result, dict) and "failed" in result:
            pytest.fail(result["failed"], pytrace=False)
        return result

    return outcome
