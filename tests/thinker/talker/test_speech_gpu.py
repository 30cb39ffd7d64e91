"""What only CUDA can show of speech and schemas."""

import asyncio
import json

import pytest
import torch
from transformers import AutoTokenizer

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.weights import loading
from omnipipe.models.interfaces import MAX_UTTERANCES
from omnipipe.models.qwen3_omni.talker.kv_slots import LANE_TOKENS
from omnipipe.models.qwen3_omni.talker.model import Qwen3OmniTalker
from omnipipe.protocol.exchange import Arrays, End
from omnipipe.protocol.prompt import Prompt, Speech
from omnipipe.thinker.talker.runner import TalkerRunner
from testbed import tiny
from testbed.tiny.qwen3_omni import write_configs
from tests.thinker.client import unpacked
from tests.thinker.oracle import audio, image, video
from tests.thinker.process import ThinkerProcess
from tests.thinker.speech_oracle import chat, spoken
from tests.thinker.test_gpu import SMALL, needs_gpus

pytestmark = [pytest.mark.gpu, pytest.mark.slow, needs_gpus(1, "the talker on a GPU")]

PROMPTS = chat("speak"), chat(image(60), "what"), chat(video(60, 8, sound=audio(60, 4)), "what")
SGLANG = pytest.mark.sglang


def speaking(engine, dtype, *arguments, gpus=1):
    flags = ["--speech", f"--dtype={dtype}", "--context-length=4096"]
    # cuDNN would otherwise convolve float32 with ten bits of mantissa.
    exact = {"NVIDIA_TF32_OVERRIDE": "0"}
    return ThinkerProcess(engine, *arguments, gpus=gpus, flags=flags, env=exact)


@pytest.mark.parametrize(
    ("engine", "gpus"),
    [
        ("transformers", 1),
        pytest.param("sglang", 1, marks=SGLANG),
        pytest.param("sglang", 2, marks=[SGLANG, needs_gpus(2, "tensor parallelism")]),
    ],
)
async def test_speech_on_a_gpu_is_that_of_transformers(oracle, speech_oracle, engine, gpus):
    cases = [oracle.case(*parts, fps=1.7) for parts in PROMPTS]
    arguments = (*SMALL, "--decode-log-interval=1") if engine == "sglang" else SMALL
    with speaking(engine, "float32", *arguments, gpus=gpus) as thinker:

        def replays():
            return thinker.metrics()("sglang:cuda_graph_passes_total", mode="decode_cuda_graph")

        before = replays()
        answers = await asyncio.gather(*(thinker.wire.ask(case, 8, spoken(14)) for case in cases))
        # One that may outgrow a lane steps without the graph, here beside one that reuses a lane.
        async with thinker.wire.offer(cases[0], 8, spoken(LANE_TOKENS, codec_frames=True)) as call:
            again, unlaned = await thinker.wire.ask(cases[2], 8, spoken(14)), []
            while len(unlaned) < 14:
                if isinstance(event := await call.receive(), Arrays):
                    unlaned += unpacked(event.values["codec_frames"]).tolist()
        assert engine != "sglang" or replays() > before
    assert unlaned[:14] == answers[0].joined("codec_frames").tolist()
    for case, answer in zip([*cases, cases[2]], [*answers, again], strict=True):
        speech_oracle.expect(case, 8, 14).check(answer)


@pytest.mark.parametrize("engine", ["transformers", pytest.param("sglang", marks=SGLANG)])
async def test_bfloat16_speaks_an_answer_that_keeps_to_its_schema(oracle, engine):
    tokenizer = AutoTokenizer.from_pretrained(tiny.checkpoint("qwen3_omni"))
    schema = {"json_schema": '{"enum": ["yes", "no"]}', "stop_token_ids": (tokenizer.eos_token_id,)}
    with speaking(engine, "bfloat16", *SMALL) as thinker:
        offer = spoken(6, temperature=0.9)
        answer = await thinker.wire.ask(oracle.case(*PROMPTS[1]), 16, offer, **schema)
    assert isinstance(answer.last, End), answer.last
    assert json.loads(tokenizer.decode(answer.ids[:-1])) in ("yes", "no")
    assert answer.joined("codec_frames").shape == (6, 4)
    assert 0.01 < answer.joined("audio").std() < 0.9


def full_size_talker(folder, monkeypatch):
    """The published architecture with random weights."""

    def fill(module, *_):
        for parameter in module.parameters():
            parameter.normal_(0, 0.02)

    monkeypatch.setattr(loading, "_fill", fill)
    config = write_configs(folder, full_size=True)
    turn, user, assistant = (config[f"{n}_token_id"] for n in ("im_start", "user", "assistant"))
    talker = Qwen3OmniTalker(Checkpoint(folder, "full size", "0" * 64), "cuda:0", torch.bfloat16)
    return talker, lambda length: Prompt([turn, user, *[0] * (length - 5), turn, assistant, 0])


async def speak(speaker, prompt, frames):
    async def text():
        yield 0

    utterance = speaker.begin(prompt, Speech("ethan", frames, 0), seed=0)
    return [each async for each in speaker.speak(utterance, torch.empty(0), text(), audio=True)]


@pytest.mark.parametrize("utterances", [1, MAX_UTTERANCES])
async def test_a_full_talker_stays_in_the_room_that_is_left_for_it(
    tmp_path, monkeypatch, utterances
):
    talker, prompt_of = full_size_talker(tmp_path, monkeypatch)
    speaker, frames = TalkerRunner(talker, 65_536), 48
    prompt = prompt_of(min(speaker.room_tokens // utterances - frames, 65_536))
    weights = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    spoken = await asyncio.gather(*(speak(speaker, prompt, frames) for _ in range(utterances)))
    assert all(sum(len(chunk.frames) for chunk in chunks) == frames for chunks in spoken)
    assert speaker.room_bytes / 3 < torch.cuda.max_memory_allocated() - weights < speaker.room_bytes
