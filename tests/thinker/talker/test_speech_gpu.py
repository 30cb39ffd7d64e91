"""What only CUDA can show of speech and schemas."""

import asyncio
import json

import pytest
import torch
from transformers import AutoTokenizer

from omnipipe.models.common.speech import MAX_UTTERANCES
from omnipipe.models.qwen3_omni.talker.memory import talker_memory
from omnipipe.protocol.exchange import End
from omnipipe.thinker.talker.runner import TalkerRunner
from testbed import random_weights, tiny
from testbed.planning import at
from tests.thinker.all_experts import AllExperts
from tests.thinker.oracle import audio, image, video
from tests.thinker.speech_oracle import HIDDEN_TOLERANCE, chat, spoken
from tests.thinker.test_gpu import SMALL, needs_gpus

pytestmark = [pytest.mark.gpu, pytest.mark.slow, needs_gpus(1, "the talker on a GPU")]

PROMPTS = chat("speak"), chat(image(60), "what"), chat(video(60, 8, sound=audio(60, 4)), "what")
SGLANG = pytest.mark.sglang
SECOND_GPU = needs_gpus(2, "a second rank, or a talker with its own GPU,")
HIDDEN_TOLERANCES = {"transformers": HIDDEN_TOLERANCE, "sglang": 0.03}
"""SGLang's Triton kernel for experts rounds float32 to float16, and no setting stops that."""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return AllExperts(tmp_path_factory.mktemp("model"))


def speaking(model, engine, dtype, *arguments, gpus=1, speech_gpus=0):
    flags = ["--speech", f"--speech-gpus={speech_gpus}", f"--dtype={dtype}"]
    # cuDNN and Triton would otherwise multiply float32 with ten bits of mantissa.
    exact = {"NVIDIA_TF32_OVERRIDE": "0", "TRITON_F32_DEFAULT": "ieee"}
    return model.thinker(
        engine, *arguments, gpus=gpus, flags=[*flags, "--context-length=4096"], env=exact
    )


@pytest.mark.parametrize(
    ("engine", "gpus", "speech_gpus"),
    [
        ("transformers", 1, 0),
        pytest.param("transformers", 1, 1, marks=SECOND_GPU),
        pytest.param("sglang", 1, 0, marks=SGLANG),
        pytest.param("sglang", 2, 0, marks=[SGLANG, SECOND_GPU]),
    ],
)
async def test_speech_on_a_gpu_is_that_of_transformers(model, engine, gpus, speech_gpus):
    cases = [model.oracle.case(*parts, fps=1.7) for parts in PROMPTS]
    arguments = (*SMALL, "--decode-log-interval=1") if engine == "sglang" else SMALL
    with speaking(
        model, engine, "float32", *arguments, gpus=gpus, speech_gpus=speech_gpus
    ) as thinker:

        def replays():
            return thinker.metrics()("sglang:cuda_graph_passes_total", mode="decode_cuda_graph")

        before = replays() if engine == "sglang" else None
        answers = await asyncio.gather(*(thinker.wire.ask(case, 8, spoken(14)) for case in cases))
        assert before is None or replays() > before
    for case, answer in zip(cases, answers, strict=True):
        # The talker must be exact for the hidden states that the engine gave it.
        expected = model.speech_oracle.expect(case, 8, 14, hidden=answer.joined("hidden_states"))
        expected.check(answer, HIDDEN_TOLERANCES[engine])


@pytest.mark.parametrize("engine", ["transformers", pytest.param("sglang", marks=SGLANG)])
async def test_bfloat16_speaks_an_answer_that_keeps_to_its_schema(model, engine):
    tokenizer = AutoTokenizer.from_pretrained(tiny.checkpoint("qwen3_omni"))
    schema = {"json_schema": '{"enum": ["yes", "no"]}', "stop_token_ids": (tokenizer.eos_token_id,)}
    with speaking(model, engine, "bfloat16", *SMALL) as thinker:
        offer = spoken(6, temperature=0.9)
        answer = await thinker.wire.ask(model.oracle.case(*PROMPTS[1]), 16, offer, **schema)
    assert isinstance(answer.last, End), answer.last
    assert json.loads(tokenizer.decode(answer.ids[:-1])) in ("yes", "no")
    assert answer.joined("codec_frames").shape == (6, 4)
    assert 0.01 < answer.joined("audio").std() < 0.9


async def test_a_full_talker_stays_within_its_memory_estimate(tmp_path):
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    runner, frames = TalkerRunner(random_weights.talker(tmp_path, "cuda:0"), 65_536), 48

    async def count(tokens):
        return sum(
            [len(each.frames) async for each in random_weights.speak(runner, tokens, frames)]
        )

    share = (runner.room_tokens - 65_536 - frames) // (MAX_UTTERANCES - 1) - frames
    counts = await asyncio.gather(*map(count, [65_536, *[share] * (MAX_UTTERANCES - 1)]))
    assert max(counts) == frames  # a random talker may end one early
    estimate = talker_memory(at(tmp_path), 65_536, 2)
    assert estimate.weights + estimate.kv < free - torch.cuda.mem_get_info()[0] < estimate.total
