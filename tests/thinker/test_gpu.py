"""What only CUDA can show."""

import numpy as np
import pytest
import torch

from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.registry import family_of
from omnipipe.thinker.encoder.passes import run_pass
from omnipipe.thinker.engines.injection import Placement, Window, inject
from testbed import tiny
from testbed.planning import at
from tests.thinker.all_experts import AllExperts
from tests.thinker.oracle import TOLERANCE, audio, image, video
from tests.thinker.process import ThinkerProcess

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

BFLOAT16_TOLERANCE = 0.1
# The tiny model is for any card.
SMALL = ("--max-total-tokens=8192", "--chunked-prefill-size=64")


def needs_gpus(count, why):
    found = torch.cuda.device_count()
    return pytest.mark.skipif(found < count, reason=f"{why} needs {count} CUDA GPUs; found {found}")


async def check_a_mixed_prompt(thinker, oracle, tolerance):
    case = oracle.case("a", image(1), video(1, 8, sound=audio(1, 4)), "what", fps=1.7)
    for _ in ("prefilled", "from the prefix cache"):
        oracle.check(case, await thinker.wire.ask(case, 16, top_logprobs=5), tolerance)


def on_gpu(engine, dtype, *arguments, gpus=1):
    flags = [f"--dtype={dtype}", "--context-length=4096"]
    return ThinkerProcess(engine, *arguments, gpus=gpus, flags=flags)


@needs_gpus(1, "bfloat16 on a GPU")
@pytest.mark.parametrize(
    "engine", ["transformers", pytest.param("sglang", marks=pytest.mark.sglang)]
)
async def test_bfloat16_stays_close_to_float32(tmp_path, engine):
    model, flags = AllExperts(tmp_path), ["--dtype=bfloat16", "--context-length=4096"]
    with model.thinker(engine, *SMALL, gpus=1, flags=flags) as thinker:
        await check_a_mixed_prompt(thinker, model.oracle, BFLOAT16_TOLERANCE)


@needs_gpus(1, "replaying a CUDA graph")
@pytest.mark.sglang
async def test_decoding_replays_cuda_graphs_at_fractional_positions(oracle):
    with on_gpu("sglang", "float32", *SMALL, "--decode-log-interval=1") as thinker:
        await check_a_mixed_prompt(thinker, oracle, 10 * TOLERANCE)
        assert thinker.metrics()("sglang:cuda_graph_passes_total", mode="decode_cuda_graph") > 0


@needs_gpus(2, "tensor parallelism")
@pytest.mark.sglang
async def test_every_rank_gets_the_embeddings(oracle):
    with on_gpu("sglang", "float32", *SMALL, gpus=2) as thinker:
        await check_a_mixed_prompt(thinker, oracle, 10 * TOLERANCE)


@needs_gpus(1, "SGLang's kernel for seeded sampling")
@pytest.mark.sglang
async def test_a_seed_repeats_an_answer_on_sglang(oracle):
    case = oracle.case("sample this")
    with on_gpu("sglang", "bfloat16", *SMALL, "--disable-radix-cache") as thinker:
        answers = [await thinker.wire.ask(case, 12, temperature=1.5, seed=n) for n in (1, 1, 2)]
    assert answers[0].ids == answers[1].ids != answers[2].ids


@needs_gpus(1, "detecting a wait for the device")
def test_injection_never_waits_for_the_gpu():
    embeddings = torch.zeros(8, 4, device="cuda")
    window = Window(1, 8, [Placement(np.array([(0, 3, 0), (5, 3, 3)]), torch.ones(6, 8))])
    torch.cuda.set_sync_debug_mode("error")
    try:
        deepstack = inject(embeddings, [window])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert embeddings.sum() == deepstack.sum() == 5 * 4


@needs_gpus(1, "detecting a wait for the device")
def test_an_encoder_pass_waits_only_for_its_output_in_pinned_memory():
    checkpoint = at(tiny.checkpoint("qwen3_omni"))
    encoders = (
        family_of(checkpoint)
        .torch_parts()
        .encoders(ModuleLoader(checkpoint, "cuda:0", torch.bfloat16))
    )
    assert encoders.stream.cuda != torch.cuda.default_stream()
    torch.cuda.set_sync_debug_mode("error")  # which allows waiting for an event
    try:
        for kind, shape in encoders.warm_up_shapes().items():
            data = torch.ones(shape, dtype=torch.float32 if kind == "audio" else torch.uint8)
            first, second = run_pass(encoders, kind, [data, data])
            assert first.is_pinned()
            assert second.data_ptr() == first.data_ptr() + first.nbytes
    finally:
        torch.cuda.set_sync_debug_mode("default")
