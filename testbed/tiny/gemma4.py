"""gemma-4-E2B-it, shrunk. It hears, and has per-layer embeddings and layers that share KV."""

from testbed.tiny.parts import gemma4_common, weights
from testbed.tiny.parts.gemma4_common import FULL, SLIDING

CONFIG = {
    "model_type": "gemma4",
    "text_config": gemma4_common.TEXT
    | {
        "model_type": "gemma4_text",
        "num_hidden_layers": 5,
        "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL],
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 512,
    },
    "vision_config": gemma4_common.VISION | {"use_clipped_linears": True},
    "audio_config": {
        "model_type": "gemma4_audio",
        "num_hidden_layers": 1,
        "hidden_size": 16,
        "num_attention_heads": 2,
        "subsampling_conv_channels": [128, 4],
        "output_proj_dims": 24,
    },
}
EXTRACTOR = {"feature_size": 128, "sampling_rate": 16_000, "frame_length": 320, "hop_length": 160}


def write(folder, seed):
    from transformers import Gemma4ForConditionalGeneration

    config, ids = gemma4_common.write_configs(folder, "Gemma4", CONFIG, EXTRACTOR)
    shapes = weights.shapes(Gemma4ForConditionalGeneration, config)
    # As published, a layer that shares KV has weights for its own. transformers saves none.
    attention = "model.language_model.layers.{}.self_attn.{}.weight"
    for part in ("k_proj", "v_proj", "k_norm"):
        shapes[attention.format(4, part)] = shapes[attention.format(1, part)]
    weights.write_file(folder / "model.safetensors", gemma4_common.draw(shapes, ids, seed))
