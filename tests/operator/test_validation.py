"""The API server and `render` refuse the same resources, and name the field."""

import json

import pytest
import yaml

from omnipipe_operator.api import crd
from omnipipe_operator.api.pipeline import InvalidPipelineError, OmniPipeline
from testbed import last_release, needs
from testbed.cluster.resources import resource


def source(text):
    return resource(model={"source": text})


def adapted(*names, source="hf://acme/tuned"):
    return resource(model={"adapters": [{"name": name, "source": source} for name in names]})


def scaled(tier, **policy):
    return resource(**{tier: {"autoscaling": policy}})


WRONG = [
    (resource(model=None), "spec.model"),
    (source("Qwen/Qwen3-Omni"), "spec.model.source"),
    (source("hf://no-organisation"), "spec.model.source"),
    (source("hf://acme/one\n"), "spec.model.source"),
    (source("gs://bucket/model"), "spec.model.source"),
    (source("pvc://Models/one"), "spec.model.source"),
    (source("pvc://models/a/../../etc"), "spec.model.source"),
    (source("pvc://models/.."), "spec.model.source"),
    (resource(model={"source": "pvc://models", "cacheClaim": "cache"}), "cacheClaim"),
    (resource(model={"contextLength": 0}), "spec.model.contextLength"),
    (resource(model={"version": 3}), "spec.model.version"),
    (resource(model={"secretRef": {"name": "No Name"}}), "spec.model.secretRef.name"),
    (adapted("a", "a"), "spec.model.adapters"),
    (adapted("a=b"), "spec.model.adapters[0].name"),
    (adapted("a", source="/folder"), "spec.model.adapters[0].source"),
    (adapted("a", source="pvc://models/../a"), "spec.model.adapters[0].source"),
    (adapted(*map(str, range(257))), "spec.model.adapters"),
    (resource(thinker={"maxAdapterRank": 0}), "spec.thinker.maxAdapterRank"),
    (resource(runtimeVersion="v1:2"), "spec.runtimeVersion"),
    (resource(thinker={"gpu": 1}), "spec.thinker.gpu"),
    (resource(thinker={"engine_args": ["-x"]}), "spec.thinker.engine_args"),
    (resource(thinker={"gpus": -1}), "spec.thinker.gpus"),
    (resource(thinker={"gpus": "2"}), "spec.thinker.gpus"),
    (resource(thinker={"engine": "vllm"}), "spec.thinker.engine"),
    (resource(thinker={"engine": "transformers", "gpus": 2}), "gpus"),
    (resource(thinker={"resources": {"limits": {"nvidia.com/gpu": 4}}}), "gpus"),
    (resource(thinker={"image": "two words"}), "spec.thinker.image"),
    (resource(thinker={"resources": {"limits": {"memory": "8GB"}}}), "limits.memory"),
    (resource(thinker={"pod": {"env": [{"value": "x"}]}}), "spec.thinker.pod.env[0].name"),
    (resource(preprocessor={"replicas": 0}), "spec.preprocessor.replicas"),
    (scaled("thinker", minReplicas=1), "spec.thinker.autoscaling.maxReplicas"),
    (scaled("thinker", minReplicas=3, maxReplicas=2), "maxReplicas"),
    (scaled("thinker", maxReplicas=2, targetLoad=0), "spec.thinker.autoscaling.targetLoad"),
    (scaled("thinker", maxReplicas=2, scaleDownDelay="soon"), "scaleDownDelay"),
    (scaled("preprocessor", minReplicas=0, maxReplicas=2), "minReplicas"),
    (resource(media={"options": {"videoFps": 0}}), "spec.media.options.videoFps"),
    (resource(media={"limits": {"maxBodyBytes": "a lot"}}), "spec.media.limits.maxBodyBytes"),
    (resource(media={"limits": {"maxBodyBytes": 0}}), "spec.media.limits.maxBodyBytes"),
    (resource(media={"limits": {"maxBodyBytes": "0Mi"}}), "spec.media.limits.maxBodyBytes"),
    (resource(calls={"maxCalls": 0}), "spec.calls.maxCalls"),
    (resource(calls={"callIdleTimeout": 0}), "spec.calls.callIdleTimeout"),
    (resource(calls={"maxCallDuration": "0m"}), "spec.calls.maxCallDuration"),
    (resource(rollout={"drainTimeout": -1}), "spec.rollout.drainTimeout"),
    (resource(rollout={"maxUnavailable": "150%"}), "spec.rollout.maxUnavailable"),
    (resource(rollout={"canaryReplicas": 0}), "spec.rollout.canaryReplicas"),
    (resource(thinker={"speechGpus": 1}), "speechGpus"),
    (resource(thinker={"stallTimeout": "0s"}), "spec.thinker.stallTimeout"),
    (resource(thinker={"resources": {"limits": {"cpu": "half"}}}), "limits.cpu"),
    (resource(thinker={"resources": {"limits": {"cpu": -1.5}}}), "limits.cpu"),
    (resource(thinker={"resources": {"claims": [{"name": "a"}]}}), "resources.claims[0]"),
    (resource(expose={"gateway": {"name": "g"}, "pathPrefix": "a"}), "spec.expose.pathPrefix"),
    (resource(expose={"gateway": {"name": "g"}, "hostnames": ["http://a"]}), "hostnames[0]"),
    (resource(service={"type": "ExternalName"}), "spec.service.type"),
    (resource("3b"), "metadata.name"),
    (resource("qwen2.5"), "metadata.name"),
    (resource("a" * 64), "metadata.name"),
]


def submit(kube, manifest):
    query = {"dryRun": "All", "fieldValidation": "Strict"}
    return kube.http.post(kube.path("OmniPipeline"), json=manifest, params=query)


@pytest.mark.parametrize(("manifest", "field"), WRONG)
def test_a_wrong_resource_is_refused_by_the_name_of_its_field(
    plane, operator_kubeconfig, manifest, field
):
    response = submit(plane, manifest)
    assert response.is_client_error
    assert field in response.json()["message"]
    with pytest.raises(InvalidPipelineError) as refusal:
        OmniPipeline.of(manifest)
    assert field in str(refusal.value)


def test_kubectl_apply_says_what_to_write(space):
    done = space.attempt("kubectl", "apply", "-f-", input=json.dumps(source("Qwen/Qwen3-Omni")))
    assert done.returncode == 1
    assert "spec.model.source" in done.stderr
    assert "must be hf://org/name[@revision], pvc://claim/path or s3://" in done.stderr


def test_the_api_servers_defaults_are_the_operators(space):
    bare = scaled("thinker", maxReplicas=2)
    filled = submit(space, bare).raise_for_status().json()
    assert filled["spec"]["thinker"]["replicas"] == 1
    assert OmniPipeline.of(filled).spec == OmniPipeline.of(bare).spec


@pytest.mark.parametrize("limit", [2, "2"])
def test_a_gpu_limit_may_repeat_gpus(space, limit):
    repeated = resource(thinker={"gpus": 2, "resources": {"limits": {"nvidia.com/gpu": limit}}})
    assert OmniPipeline.of(submit(space, repeated).raise_for_status().json()).spec.thinker.gpus == 2


def test_the_api_server_fills_in_no_field_that_the_previous_operator_would_refuse(space):
    filled = submit(space, resource()).raise_for_status().json()["spec"]
    assert filled == resource()["spec"] | {
        "thinker": {"gpus": 1, "replicas": 1, "speech": False},
        "preprocessor": {"replicas": 2},
        "rollout": {"drainTimeout": 600, "maxSurge": 1, "maxUnavailable": 1},
    }


def test_scale_works_on_the_bare_resource(space):
    space.apply(resource())
    space.kubectl("scale", "omnipipeline/omni", "--replicas=3")
    assert space.get("OmniPipeline", "omni")["spec"]["thinker"]["replicas"] == 3


def test_every_field_is_described_and_the_crd_is_small():
    def undescribed(node, path):
        for name, field in node.get("properties", {}).items():
            if "description" not in field:
                yield f"{path}.{name}"
            yield from undescribed(field.get("items", field), f"{path}.{name}")

    schema = crd.definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema, "")) == [".metadata"]
    assert len(yaml.dump(crd.definition())) < 100_000


@pytest.mark.parametrize("released", [False, True], ids=["today's", "the last release's"])
def test_the_api_server_accepts_the_examples(space, tmp_path, released):
    root = last_release.unpack(tmp_path, "examples") if released else needs.ROOT
    elsewhere = ("keda.yaml", "argocd-health.yaml")
    examples = [p for p in (root / "examples").glob("*.yaml") if p.name not in elsewhere]
    files = [f"--filename={path}" for path in examples]
    accepted = space.kubectl("create", "--dry-run=server", "--validate=strict", *files)
    assert len(accepted.splitlines()) >= len(examples) > 5


def test_kedas_crd_accepts_its_example(space):
    definition = needs.shared("third-party-crds") / "keda.sh_scaledobjects.yaml"
    space.kubectl("apply", "--server-side", "-f", definition)
    space.kubectl("wait", "--for=condition=Established", "-f", definition)
    example = needs.ROOT / "examples/keda.yaml"
    assert "scaledobject" in space.kubectl("create", "--dry-run=server", "-f", example)
