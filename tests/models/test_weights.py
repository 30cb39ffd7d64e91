"""The torch halves: what they load, and that batching and cutting change no row."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.thinker.encoder.passes import run_pass
from testbed import tiny
from testbed.planning import at

pytestmark = pytest.mark.slow


def load(part, folder, dtype=torch.float32, device="cpu"):
    return getattr(family_of(at(folder)).torch_parts(), part)(
        ModuleLoader(at(folder), device, dtype)
    )


def data(kind, shape, seed=0):
    random = torch.Generator().manual_seed(seed)
    if kind == "audio":
        return torch.randn(shape, generator=random)
    return torch.randint(256, shape, dtype=torch.uint8, generator=random)


def logits(language, windows=(6,)):
    ids, positions = torch.arange(40, 46), torch.arange(6.0).expand(3, -1)
    cache = language.new_cache()
    for window, where in zip(ids.split(windows), positions.split(windows, 1), strict=True):
        last = language.forward(language.embed(window), where, None, cache)
    return last.float().cpu()


def rewrite(folder, change):
    """Replace a checkpoint's weights by one file of what `change` makes of them."""
    tensors = {}
    for path in folder.glob("model*.safetensors*"):
        tensors |= load_file(path) if path.suffix == ".safetensors" else {}
        path.unlink()
    save_file(change(tensors), folder / "model.safetensors")


@pytest.mark.parametrize(
    ("family", "kind", "shapes"),
    [
        ("qwen3_omni", "image", [(1, 64, 96, 3), (1, 160, 32, 3)]),
        ("qwen3_omni", "video", [(6, 64, 96, 3), (2, 32, 32, 3)]),
        ("qwen3_omni", "audio", [(2410, 128), (10, 128), (100, 128), (2, 128), (333, 128)]),
        ("smolvlm", "image", [(3, 512, 512, 3), (1, 512, 512, 3)]),
    ],
)
def test_embeddings_do_not_depend_on_the_batch_or_on_cuts_at_the_split_multiple(
    family, kind, shapes
):
    encoders = load("encoders", tiny.checkpoint(family))
    media = [data(kind, shape, seed) for seed, shape in enumerate(shapes)]
    for medium, rows in zip(media, encoders.encode(kind, media), strict=True):
        assert rows.shape == (
            encoders.num_embeddings(kind, tuple(medium.shape)),
            encoders.width(kind),
        )
        split_multiple = encoders.split_multiple(kind)
        pieces = medium.tensor_split(
            list(range(split_multiple, len(medium) - split_multiple + 1, split_multiple))
        )
        alone = torch.cat([encoders.encode(kind, [piece])[0] for piece in pieces])
        torch.testing.assert_close(alone, rows, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "kind", "shape"),
    [
        ("qwen3_omni", "image", (1, 48, 64, 3)),
        ("qwen3_omni", "image", (1, 64, 64, 4)),
        ("qwen3_omni", "image", (64, 64)),
        ("qwen3_omni", "video", (3, 64, 64, 3)),
        ("qwen3_omni", "audio", (100, 80)),
        ("smolvlm", "video", (1, 256, 256, 3)),
        ("smolvlm", "audio", (100, 128)),
    ],
)
def test_data_that_no_encoder_takes_is_refused(family, kind, shape):
    with pytest.raises(ValueError, match=kind):
        load("encoders", tiny.checkpoint(family)).num_embeddings(kind, shape)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_stays_close_to_float32(family, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    folder = tiny.checkpoint(family)
    exact, rough = load("encoders", folder), load("encoders", folder, torch.bfloat16, device)
    for kind, shape in exact.warm_up_shapes().items():
        (expected,), (rows,) = (run_pass(t, kind, [data(kind, shape)]) for t in (exact, rough))
        assert (rows.dtype, rows.device.type) == (torch.bfloat16, "cpu")
        assert torch.cosine_similarity(rows.float(), expected).min() > 0.99
    expected = logits(load("language_model", folder))
    found = logits(load("language_model", folder, torch.bfloat16, device))
    assert torch.cosine_similarity(found, expected, dim=0) > 0.99


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_prompt_in_windows_gives_the_logits_of_the_whole(family):
    language = load("language_model", tiny.checkpoint(family))
    torch.testing.assert_close(logits(language, (2, 1, 3)), logits(language), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "part", "prefixes"),
    [
        ("qwen3_omni", "encoders", ("thinker.visual.", "thinker.audio_tower.")),
        ("qwen3_omni", "language_model", ("thinker.model.", "thinker.lm_head.")),
        ("smolvlm", "encoders", ("model.vision_model.", "model.connector.")),
        ("smolvlm", "language_model", ("model.text_model.", "lm_head.")),
    ],
)
def test_each_half_needs_its_own_weights_and_no_others(copy_of, family, part, prefixes):
    folder = copy_of(family).folder
    rewrite(folder, lambda all_: {n: t for n, t in all_.items() if n.startswith(prefixes)})
    load(part, folder)
    with pytest.raises(StartError, match=r"lack \d+ tensors") as refusal:
        load("language_model" if part == "encoders" else "encoders", folder)
    assert refusal.value.failure == StartFailure.MODEL_BROKEN


def test_experts_that_were_saved_stacked_load_the_same(copy_of):
    from transformers import Qwen3OmniMoeForConditionalGeneration

    folder = copy_of("qwen3_omni").folder
    expected = logits(load("language_model", folder))
    stacked = Qwen3OmniMoeForConditionalGeneration.from_pretrained(folder).state_dict()
    assert "thinker.model.layers.0.mlp.experts.gate_up_proj" in stacked
    rewrite(folder, lambda _: stacked)
    assert logits(load("language_model", folder)).equal(expected)


def test_a_tied_head_is_the_embeddings(copy_of):
    copy = copy_of("smolvlm")
    embeddings = "model.text_model.embed_tokens.weight"
    rewrite(copy.folder, lambda all_: all_ | {"lm_head.weight": all_[embeddings].clone()})
    expected = logits(load("language_model", copy.folder))
    rewrite(copy.folder, lambda all_: {n: t for n, t in all_.items() if n != "lm_head.weight"})
    copy.edit("config.json", lambda config: config.update(tie_word_embeddings=True))
    assert logits(load("language_model", copy.folder)).equal(expected)


@pytest.mark.parametrize(
    ("change", "said"),
    [(lambda head: head[:1].clone(), "has the shape"), (lambda head: head.char(), "is quantised")],
)
def test_a_tensor_that_does_not_fit_is_named(copy_of, change, said):
    folder = copy_of("smolvlm").folder
    rewrite(folder, lambda all_: all_ | {"lm_head.weight": change(all_["lm_head.weight"])})
    with pytest.raises(StartError, match=f"lm_head.weight {said}"):
        load("language_model", folder)


def test_a_file_that_is_cut_short_is_named(copy_of):
    path = copy_of("smolvlm").folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(StartError, match=r"cannot read .*model\.safetensors"):
        load("encoders", path.parent)


def test_seeds_give_different_models():
    first, second = (
        logits(load("language_model", tiny.checkpoint("smolvlm", seed))) for seed in (0, 1)
    )
    assert (first - second).abs().max() > 1
