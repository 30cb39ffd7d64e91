"""The resource's other fields, seen by what a running pipeline does."""

import json

import openai
import pytest

from testbed import needs, samples
from tests.e2e.pipelines import MODEL, tiny
from tests.e2e.traffic import ask, begin, part, text
from tests.e2e.waiting import eventually

pytestmark = pytest.mark.thorough

TRICKY = "$(HOME) $$ `id`; 'é'"
DRAW = "from PIL import Image; Image.new('RGB', (64, 64)).save('/media/drawn.png')"


@pytest.fixture(scope="module")
def omni(module_space, images, storage, host):
    module_space.secret("keys", {"team": "first\nsecond\n", "unused": "third"})
    module_space.secret("extra", {"FROM_SECRET": "yes"})
    module_space.kubectl("create", "serviceaccount", "reader")
    mounts = [{"name": "media", "mountPath": "/media"}]
    draw = {"name": "draw", "image": images.name("preprocessor"), "command": ["python", "-c", DRAW]}
    node = module_space.get("Node", storage.node)["metadata"]["labels"]["kubernetes.io/hostname"]
    pod = {
        "env": [{"name": "TRICKY", "value": TRICKY}],
        "envFrom": [{"secretRef": {"name": "extra"}}],
        "initContainers": [draw | {"volumeMounts": mounts}],
        "volumes": [{"name": "media", "emptyDir": {}}],
        "volumeMounts": mounts,
        "securityContext": {"runAsUser": 4321},
        "serviceAccountName": "reader",
        "nodeSelector": {"kubernetes.io/hostname": node},
    }
    # Its name would give every pod OMNIPIPE_PORT, if pods got variables for Services.
    return tiny(
        module_space,
        "omnipipe",
        model={"contextLength": 4096},
        thinker={"engine": "transformers", "pod": {"securityContext": {"runAsUser": 4321}}},
        preprocessor={"pod": pod},
        auth={"apiKeySecretRef": {"name": "keys", "key": "team"}},
        media={
            "options": {"videoMaxFrames": 2},
            "limits": {"maxMedia": 2},
            "allowedHosts": [host],
            "allowedFolders": ["/media"],
        },
        rollout={"drainTimeout": "1s", "maxUnavailable": 0},
    ).settled()


@pytest.fixture
def client(omni):
    omni.settled().address() or needs.missing("the API server's proxy drops API keys")
    return omni.client("second")


def at(url):
    return [{"type": "image_url", "image_url": {"url": url, "detail": "low"}}, text("What?")]


def test_only_the_keys_of_the_named_entry_are_taken(omni, client):
    assert [(m.id, m.max_model_len) for m in client.models.list()] == [(MODEL, 4096)]
    with pytest.raises(openai.AuthenticationError):
        omni.client("third").models.list()


def test_variables_arrive_as_written_under_any_user_and_services_add_none(omni):
    script = "import json, os; print(json.dumps([os.getuid(), dict(os.environ)]))"
    (pod,) = omni.pod_names("preprocessor")
    user, variables = json.loads(omni.space.kubectl("exec", pod, "--", "python", "-c", script))
    assert (user, variables["TRICKY"], variables["FROM_SECRET"]) == (4321, TRICKY, "yes")
    assert "OMNIPIPE_PORT" not in variables


def test_no_tier_is_process_1_which_would_ignore_an_early_sigterm(omni):
    for pod in omni.pod_names():
        assert "omnipipe" not in omni.space.kubectl("exec", pod, "--", "cat", "/proc/1/cmdline")


def test_media_come_from_the_allowed_folder_and_host(client, hub, tmp_path):
    (tmp_path / "cat.jpg").write_bytes(samples.photo())
    hub.publish("acme/photos", tmp_path)
    assert ask(client, at("/media/drawn.png")).text
    assert ask(client, at(f"{hub.url}/acme/photos/resolve/main/cat.jpg")).text
    with pytest.raises(openai.APIStatusError, match="allowed"):
        ask(client, at("/omnipipe/model/one/config.json"))


def test_media_options_and_limits_apply(client):
    def prompt_tokens(seconds):
        messages = [{"role": "user", "content": [part("video", samples.clock_video(seconds))]}]
        reply = client.chat.completions.create(model=MODEL, messages=messages, max_tokens=1)
        return reply.usage.prompt_tokens

    assert prompt_tokens(8) < prompt_tokens(2) + 64  # a frame is 64 tokens
    with pytest.raises(openai.APIStatusError, match="over the limit of 2"):
        ask(client, at("/media/drawn.png") * 3)


def test_the_disruption_budget_refuses_an_eviction(omni):
    (pod,) = omni.pod_names("thinker")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    response = omni.space.http.post(f"{omni.space.path('Pod', pod)}/eviction", json=eviction)
    assert response.status_code == 429
    assert "disruption budget" in response.text


def test_an_answer_that_outlasts_the_drain_timeout_ends_in_an_error(omni, client, storage):
    (thinker,) = omni.pods("thinker")
    answer = begin(client, "Hello", 4000)
    eventually(lambda: answer.first_token, period=0.05)
    storage.signal(thinker, "STOP")
    omni.space.delete("Pod", *omni.pod_names("preprocessor"))
    eventually(lambda: answer.ended)
    storage.signal(thinker, "CONT")
    assert "shutting down" in answer.error.message
