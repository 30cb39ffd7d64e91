"""gemma-4-12B-it, shrunk. It has no encoders, attends both ways in an image, and hears."""

from testbed.tiny.parts import gemma4_common, weights

CONFIG = {
    "model_type": "gemma4_unified",
    "text_config": gemma4_common.LARGER_TEXT | {"model_type": "gemma4_unified_text"},
    "vision_config": {
        "model_type": "gemma4_unified_vision",
        "mm_embed_dim": 16,
        "output_proj_dims": 16,
    },
    "audio_config": {"model_type": "gemma4_unified_audio"},
}
EXTRACTOR = {"feature_size": 640, "sampling_rate": 16_000, "audio_samples_per_token": 640}


def write(folder, seed):
    from transformers import Gemma4UnifiedForConditionalGeneration

    config, ids = gemma4_common.write_configs(folder, "Gemma4Unified", CONFIG, EXTRACTOR)
    shapes = weights.shapes(Gemma4UnifiedForConditionalGeneration, config)
    published = {_published(name): shape for name, shape in shapes.items()}
    weights.write_file(folder / "model.safetensors", gemma4_common.draw(published, ids, seed))


def _published(name):
    if "multimodal_embedder" in name:
        return name.replace("multimodal_embedder.", "")
    return name.replace("embed_vision", "vision_embedder")
