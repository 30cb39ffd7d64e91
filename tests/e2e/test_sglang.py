"""images/thinker, on a stand-in for SGLang's image, serves on the CPU."""

import openai
import pytest

from testbed import samples
from testbed.stack import Stack
from tests.e2e.building import REUSE
from tests.e2e.pipelines import MODEL, has_restarted, tiny
from tests.e2e.traffic import begin, part, text
from tests.e2e.waiting import eventually
from tests.images import sealed

pytestmark = pytest.mark.sglang

TOKENS = 8


@pytest.fixture(scope="module")
def thinker_image(images):
    if REUSE:
        return images.name("thinker")
    base = images.build("sglang-stand-in", "tests/images/sglang_stand_in/Dockerfile")
    return images.build("thinker", "images/thinker/Dockerfile", f"--build-arg=BASE_IMAGE={base}")


@pytest.fixture(scope="module")
def source(storage, tiny_omni):
    return storage.put(tiny_omni, "omni")


def answer(client):
    content = [
        part("image", samples.photo(size=(96, 64))),
        part("video", samples.clock_video(2, 4, sound=True)),
        part("audio", samples.tone(1)),
        text("What do you see and hear?"),
    ]
    return client.chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": content}],
        max_tokens=TOKENS,
        temperature=0,
        logprobs=True,
        extra_body={"use_audio_in_video": True},
    )


def logprobs(completion):
    return [token.logprob for token in completion.choices[0].logprobs.content]


def test_real_weights_name_the_cat_and_a_frozen_engine_is_restarted(
    space, storage, thinker_image, smolvlm2
):
    thinker = {"engine": "sglang", "image": thinker_image, "stallTimeout": "45s"}
    patient = {"limits": {"thinkerTimeout": "15m"}}
    smol = tiny(space, model={"source": smolvlm2}, thinker=thinker, media=patient).settled(900)
    client = smol.client()
    cat = [part("image", samples.photo("cat"), detail="low"), text("What animal is this?")]

    def animal():
        messages = [{"role": "user", "content": cat}]
        reply = client.chat.completions.create(
            model=MODEL, messages=messages, temperature=0, max_tokens=24, timeout=1200
        )
        print(reply.choices[0].message.content)
        return reply.choices[0].message.content.lower()

    assert "cat" in animal()
    assert smol.total("thinker", "sglang:prompt_tokens_total") > 64

    (pod,) = smol.pods("thinker")
    story = begin(smol.client(), "Write a long story about a lighthouse.", 1000)
    eventually(lambda: story.first_token, period=0.05)
    storage.signal(pod, "STOP", title="sglang::scheduler")
    assert "cat" in animal()  # It has no token yet, so it waits for a thinker that works.
    assert isinstance(story.error, openai.APIError) and story.error.code == "thinker_failed"
    assert has_restarted(space, pod)


def test_a_pipeline_on_sglang_sees_and_hears_as_the_transformers_engine_does(
    space, thinker_image, source, tiny_omni
):
    pipeline = tiny(
        space,
        model={"source": source},
        thinker={"engine": "sglang", "image": thinker_image},
    )
    reference = Stack(
        tiny_omni,
        thinker=["--engine=transformers", "--gpus=0"],
        preprocessor=[f"--served-name={MODEL}"],
    )
    with reference:
        expected = answer(reference.client)

    found = answer(pipeline.settled(900).client())
    assert found.choices[0].message.content == expected.choices[0].message.content
    assert found.usage.prompt_tokens == expected.usage.prompt_tokens
    assert len(logprobs(found)) == TOKENS
    assert logprobs(found) == pytest.approx(logprobs(expected), abs=1e-4)

    (thinker,), (preprocessor,) = map(pipeline.pod_names, ("thinker", "preprocessor"))
    assert pipeline.metric(thinker, "sglang:prompt_tokens_total") >= found.usage.prompt_tokens
    for kind in ("image", "video", "audio"):
        assert pipeline.metric(preprocessor, "omnipipe_tokens_total", kind=kind) > 0


@pytest.mark.usefixtures("source")
def test_the_image_answers_as_an_unknown_user_with_a_read_only_root_and_no_network(
    new_space, images, thinker_image
):
    with new_space("privileged") as space:
        sealed.start(space, images.name("preprocessor"), thinker_image, "omni", "--engine=sglang")
        assert sealed.ask(space, samples.tone(1))
