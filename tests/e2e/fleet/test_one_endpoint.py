"""The two pipelines of examples/litellm, behind LiteLLM and behind a Gateway."""

import httpx
import openai
import pytest
import yaml

from testbed import needs, samples
from testbed.cluster.resources import merged
from tests.e2e.fleet import proxies
from tests.e2e.pipelines import ApiClient, tiny
from tests.e2e.traffic import Traffic, ask, hello, part, text
from tests.e2e.waiting import eventually

EXAMPLE = needs.ROOT / "examples/litellm"
KEY = "key-of-litellm"
HOST = "models.example.com"


@pytest.fixture(scope="module")
def pipelines(module_space):
    """As the example has them, but with tiny models on the CPU."""
    module_space.secret("omnipipe-keys", {"litellm": KEY})
    manifests = yaml.safe_load_all((EXAMPLE / "pipelines.yaml").read_text())
    applied = []
    for manifest, folder in zip(manifests, ("one", "two"), strict=True):
        spec = merged(manifest["spec"], {"model": {"source": f"pvc://models/{folder}"}})
        applied.append(tiny(module_space, manifest["metadata"]["name"], **spec))
    return [each.settled() for each in applied]


@pytest.fixture(scope="module")
def greetings(pipelines):
    """What each pipeline answers to "Hello"."""
    found = {each.name: ask(each.client(KEY)).text for each in pipelines}
    assert len(set(found.values())) == 2
    return found


def test_litellm_streams_from_the_pipeline_that_a_request_names(pipelines, greetings, tmp_path):
    config = (EXAMPLE / "config.yaml").read_text()
    for each in pipelines:  # This machine has no cluster DNS.
        config = config.replace(f"//{each.name}:", f"//{each.address()}:")
    (tmp_path / "config.yaml").write_text(config)
    media = [
        part("image", samples.photo(size=(64, 64)), detail="low"),
        part("video", samples.clock_video(2)),
        text("What is this?"),
    ]
    keys = {"OMNIPIPE_API_KEY": KEY, "LITELLM_MASTER_KEY": "sk-of-a-client"}
    with proxies.litellm(tmp_path / "config.yaml", **keys) as port:
        for each in pipelines:
            client = ApiClient(f"http://127.0.0.1:{port}/v1", "sk-of-a-client", each.name)
            assert {model.id for model in client.models.list()} == greetings.keys()
            assert ask(client).text == greetings[each.name]
            assert ask(client, media).text == ask(each.client(KEY), media).text
            assert each.total("preprocessor", "omnipipe_key_tokens_total", key="litellm")


def test_the_service_takes_a_type_and_annotations(pipelines, greetings, storage):
    omni = pipelines[0]
    with Traffic(omni.client(KEY), clients=1):
        omni.change(service={"type": "NodePort", "annotations": {"team": "search"}}).settled()
    service = omni.space.get("Service", omni.name)
    assert service["metadata"]["annotations"]["team"] == "search"
    node = omni.pods()[0]["status"]["hostIP"]
    url = f"http://{node}:{service['spec']['ports'][0]['nodePort']}/v1"
    assert ask(ApiClient(url, KEY, "qwen3-omni")).text == greetings[omni.name]


def test_pipelines_share_a_hostname_by_path_and_by_header(pipelines, greetings, tmp_path):
    omni, vision = pipelines
    gateway = {"gateway": {"name": proxies.GATEWAY, "sectionName": "web"}, "hostnames": [HOST]}
    with Traffic(omni.client(KEY), clients=1):
        omni.change(expose=gateway | {"pathPrefix": "/omni"}).reported("GatewayAPIMissing")

    def client(prefix, model, **headers):
        return ApiClient(
            f"http://127.0.0.1:{port}{prefix}/v1", KEY, model, headers | {"Host": HOST}
        )

    def greeting(through):
        try:
            return ask(through).text
        except openai.NotFoundError:  # Traefik has yet to see the route.
            return None

    with proxies.traefik(omni.space, tmp_path) as port:
        wrong = merged(gateway, {"gateway": {"sectionName": "absent"}})
        vision.change(expose=wrong | {"pathPrefix": "/vision"}).reported("RouteNotAccepted", 400)
        assert vision.status["route"]["accepted"] is False
        vision.change(expose=gateway)
        for each, model in zip(pipelines, ("qwen3-omni", "qwen3-vl"), strict=True):
            route = each.settled().status["route"]
            assert route["accepted"] and HOST in route["url"]
            assert route["url"].endswith(f"/{each.name}/v1")
            by_path = client(f"/{each.name}", model)
            assert eventually(lambda c=by_path: greeting(c)) == greetings[each.name]
        metrics = f"http://127.0.0.1:{port}/omni/metrics"
        assert httpx.get(metrics, headers={"Host": HOST}, trust_env=False).status_code == 404

        for each, model in zip(pipelines, ("qwen3-omni", "qwen3-vl"), strict=True):
            each.change(expose={"pathPrefix": None, "modelHeader": True})
            by_header = client("", model, **{"X-Gateway-Model-Name": model})
            assert eventually(lambda c=by_header: greeting(c)) == greetings[each.name]

        # A rollout of both tiers fails no request that comes through the Gateway.
        with Traffic(by_header, hello, tokens=16) as traffic:
            vision.change(model={"source": "pvc://models/one"}).settled()
        assert {answer.text for answer in traffic.answers} == set(greetings.values())

        vision.change(expose=None)
        eventually(lambda: greeting(by_header) is None)
