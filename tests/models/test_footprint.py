"""Each family's arithmetic, held to its real modules on the meta device."""

import json
import math
import shutil
import weakref

import pytest
import torch
from safetensors.torch import load_file
from torch.fx.experimental import _config as fx_config
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from omnipipe.models.common import attention
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.registry import family_of
from omnipipe.thinker.memory.reserve import blank
from testbed import tiny
from testbed.planning import at
from testbed.tiny import qwen3_omni

pytestmark = pytest.mark.slow

SIZES = {
    *("intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim"),
    *("hidden_size", "num_hidden_layers", "vocab_size", "layer_types", "num_heads", "depth"),
    *("projection_dim", "mlp_ratio", "width", "layers", "heads", "deepstack_visual_indexes"),
}
# Their published configs leave out whatever is the default. The others give their text's sizes.
TERSE_TEXT = ("llava", "gemma3", "janus")


def enlarged(name, folder):
    """The tiny checkpoint's configs without their sizes, so that the real defaults apply."""
    if name == "qwen3_omni":
        folder.mkdir()
        qwen3_omni.write_configs(folder, full_size=True)
        return at(folder)
    shutil.copytree(tiny.checkpoint(name), folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    config = json.loads((folder / "config.json").read_text())
    for section in ("vision_config", *(["text_config"] if name.startswith(TERSE_TEXT) else [])):
        config[section] = {k: v for k, v in config[section].items() if k not in SIZES}
    if "projector_config" in config:
        config["projector_config"]["input_dim"] = 1024
    (folder / "config.json").write_text(json.dumps(config))
    return at(folder)


@pytest.fixture(scope="module", params=tiny.CHECKPOINTS)
def both_sizes(request, tmp_path_factory):
    name = request.param
    return at(tiny.checkpoint(name)), enlarged(name, tmp_path_factory.mktemp(name) / "model")


def count_parameters(holder):
    held = [each for each in vars(holder).values() if isinstance(each, torch.nn.Module)]
    parameters = {id(p): p for module in held for p in module.parameters()}
    parameters |= {id(p): p for p in vars(holder).values() if isinstance(p, torch.nn.Parameter)}
    return sum(parameter.numel() for parameter in parameters.values())


def on_meta(loader, checkpoint):
    return loader(ModuleLoader(checkpoint, "meta", torch.bfloat16))


def test_the_encoders_have_exactly_the_counted_parameters(both_sizes):
    for checkpoint in both_sizes:
        family = family_of(checkpoint)
        encoders = on_meta(family.torch_parts().encoders, checkpoint)
        assert family.footprint(checkpoint).encoders.parameters == count_parameters(encoders)


def test_the_language_model_has_exactly_the_counted_parameters_and_kv(both_sizes):
    family = family_of(small := both_sizes[0])
    if not (build := family.torch_parts().language_model):  # then its weights are the witness
        decoder = family.footprint(small).decoder
        prefixes = (decoder.prefixes[0], "language.", "lm_head.")
        shards = (load_file(path) for path in small.folder.glob("*.safetensors"))
        stored = [
            t.shape for each in shards for name, t in each.items() if name.startswith(prefixes)
        ]
        assert sum(map(math.prod, decoder.shapes.values())) == sum(map(math.prod, stored))
        return
    for checkpoint in both_sizes:
        decoder, language = family.footprint(checkpoint).decoder, on_meta(build, checkpoint)
        assert sum(map(math.prod, decoder.shapes.values())) == count_parameters(language)
        attention = [each.self_attn for each in language.model.layers if hasattr(each, "self_attn")]
        # Not by `k_proj`: SGLang keeps room for the KV of a layer that reads another's too.
        keys = [each.o_proj.in_features // each.num_key_value_groups for each in attention]
        assert decoder.kv_values == 2 * sum(keys)


class PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made on the meta device hold at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.is_nonzero.default and args[0].is_meta:
            return True  # SmolVLM asks whether no patch is padding
        given = {id(t.untyped_storage()) for t in tree_leaves(args) if torch.is_tensor(t)}
        result = operation(*args, **kwargs or {})
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            storage = tensor.untyped_storage()
            if tensor.is_meta and id(storage) not in given | self.live.keys():
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def test_a_pass_holds_no_more_than_is_counted_and_not_far_less(both_sizes, monkeypatch):
    def fused(query, *_, **__):  # as on a GPU, where the scores are never stored
        return torch.empty_like(query)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", fused)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", fused)
    family = family_of(checkpoint := both_sizes[1])
    counted = family.footprint(checkpoint).encoders
    default = torch.get_default_dtype()
    torch.set_default_dtype(
        torch.bfloat16
    )  # the meta device keeps the type that a module is built in
    try:
        encoders = on_meta(family.torch_parts().encoders, checkpoint)
    finally:
        torch.set_default_dtype(default)
    passes = [("image", counted.picture.shape, 1)]
    passes += [(kind, shape, 16) for kind, shape in encoders.warm_up_shapes().items()]
    shares = []
    for kind, shape, count in passes:
        unpadded = fx_config.patch(meta_nonzero_assume_all_nonzero=True)
        with torch.no_grad(), unpadded, PeakMemory() as memory:
            encoders.encode(kind, [blank(kind, shape)] * count)
        values = counted.audio_values if kind == "audio" else counted.vision_values
        shares.append(memory.peak / (2 * values * count * encoders.num_embeddings(kind, shape)))
    assert 0.5 < max(shares) <= 1
