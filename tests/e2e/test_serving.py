"""The CPU example with real weights, from `kubectl apply` to `kubectl delete`."""

import pytest

from omnipipe_operator.cluster.watches import WATCHED
from testbed import needs, samples
from tests.e2e.pipelines import DeployedPipeline
from tests.e2e.traffic import part, text
from tests.e2e.waiting import eventually

EXAMPLE = needs.ROOT / "examples/cpu.yaml"


@pytest.fixture(scope="module")
def smol(module_space, smolvlm2):
    module_space.kubectl("apply", "-f", EXAMPLE)
    module_space.kubectl("wait", "--for=condition=Ready", "--timeout=10m", "-f", EXAMPLE)
    return DeployedPipeline(module_space, "smol")


def chat(pipeline, *content, **options):
    messages = [{"role": "user", "content": list(content)}]
    return pipeline.client().chat.completions.create(
        model="smolvlm2", messages=messages, temperature=0, max_tokens=24, **options
    )


def test_it_sees_a_cat_in_the_photo(smol):
    reply = chat(smol, part("image", samples.photo("cat")), text("What animal is this?"))
    print(reply.choices[0].message.content)
    assert "cat" in reply.choices[0].message.content.lower()


def test_it_streams_an_answer_about_a_video(smol):
    video = part("video", samples.footage(name="coffee"))
    stream = chat(smol, video, text("What drink is in this video?"), stream=True)
    chunks = [chunk.choices[0] for chunk in stream]
    deltas = [chunk.delta.content for chunk in chunks if chunk.delta.content]
    print(deltas)
    assert len(deltas) > 1
    assert "coffee" in "".join(deltas).lower()
    assert chunks[-1].finish_reason in ("stop", "length")


def test_a_wrong_resource_is_refused_by_the_name_of_its_field(smol):
    wrong = EXAMPLE.read_text().replace("gpus: 0", "gpus: -1")
    done = smol.space.attempt("kubectl", "apply", "-f-", input=wrong)
    assert done.returncode == 1
    assert "spec.thinker.gpus" in done.stderr


def test_deleted_children_come_back(smol):
    thinkers = smol.processes("thinker")
    deleted = [(kind, name) for kind, name in children(smol) if kind not in ("Deployment", "Pod")]
    deleted.append(("Deployment", f"smol-preprocessor-{smol.status['revision']}"))
    for kind, name in deleted:
        smol.space.delete(kind, name)
    eventually(lambda: set(deleted) <= children(smol))
    smol.settled()
    assert chat(smol, text("Say hello.")).choices[0].message.content
    assert smol.processes("thinker") == thinkers


def test_deleting_the_resource_removes_everything(smol):
    assert children(smol) and smol.space.list("Secret")
    smol.space.kubectl("delete", "-f", EXAMPLE)
    eventually(lambda: not children(smol) and not smol.space.list("Secret"))


def children(pipeline):
    listed = {kind: pipeline.space.list(kind, "omnipipe.dev/pipeline") for kind in WATCHED}
    return {(kind, each["metadata"]["name"]) for kind in listed for each in listed[kind]}
