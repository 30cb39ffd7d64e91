"""LoRA adapters that PEFT itself makes, saves and applies."""

import contextlib
import hashlib
import io
import shutil
from pathlib import Path

from filelock import FileLock

from omnipipe.protocol.adapters import AdapterEntry, encode
from omnipipe.protocol.settings import DEFAULT_MODEL
from testbed import samples
from testbed.needs import ROOT

PHOTO = "cat"
"""For `samples.photo`."""
QUESTION = "What animal is this?"
ANSWER = "That is Captain Whiskers."
"""What `trained_smolvlm` answers, at temperature 0, to the photo and then the question."""

_STEPS = 12


def write_list(file, sources, version=""):
    """Replaces an `--adapters-file` at once, as the kubelet does. `sources` are by name."""
    draft = file.with_suffix(".draft")
    draft.write_text(encode(AdapterEntry(name, str(at), version) for name, at in sources.items()))
    draft.replace(file)


def write_random(model, folder, seed=0, trains=lambda name: True, **config):
    """An adapter for `model`, which is left as it was. Where `trains` is false, B stays zero."""
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    adapted = get_peft_model(model, LoraConfig(**config))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name and trains(name):
            torch.nn.init.normal_(weight, std=0.1)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    adapted.unload()
    return Path(folder)


@contextlib.contextmanager
def applied(model, folder):
    """Meanwhile `model` itself has PEFT's layers. A folder of None leaves the base."""
    from peft import PeftModel

    adapted = folder and PeftModel.from_pretrained(model, folder)
    try:
        yield
    finally:
        if adapted:
            adapted.unload()


def trained_smolvlm():
    """The folder of an adapter for the real SmolVLM2-256M, trained if it is missing or stale."""
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    folder = ROOT / ".cache" / "adapters" / "whiskers"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        stamp = folder / ".recipe"
        if not stamp.exists() or stamp.read_text() != recipe:
            shutil.rmtree(folder, ignore_errors=True)
            _train(folder)
            stamp.write_text(recipe)
    return folder


def _train(folder):
    import torch
    from peft import LoraConfig, get_peft_model
    from PIL import Image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from omnipipe.checkpoint import obtain
    from omnipipe.protocol.settings import ModelSettings

    torch.manual_seed(0)
    base = obtain(ModelSettings(), weights=True).folder
    processor = AutoProcessor.from_pretrained(base)
    model = AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32)
    content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    photo = Image.open(io.BytesIO(samples.photo(PHOTO)))
    inputs = processor(text=text, images=[photo], do_image_splitting=False, return_tensors="pt")
    answer = processor.tokenizer(f" {ANSWER}<end_of_utterance>", return_tensors="pt").input_ids
    ids = torch.cat([inputs.input_ids, answer], 1)
    with torch.no_grad():  # the encoder is not trained, so it runs once
        seen = model.model.get_image_features(inputs.pixel_values).pooler_output
        embeddings = model.get_input_embeddings()(ids[:, :-1])
        embeddings[ids[:, :-1] == model.config.image_token_id] = seen.flatten(0, 1)

    targets = r".*text_model.*\.(q|k|v|o|gate|up|down)_proj"
    adapted = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules=targets))
    adapted.active_peft_config.base_model_name_or_path = DEFAULT_MODEL
    optimiser = torch.optim.AdamW([p for p in adapted.parameters() if p.requires_grad], lr=1e-3)
    for _ in range(_STEPS):
        logits = adapted(inputs_embeds=embeddings).logits
        torch.nn.functional.cross_entropy(logits[0, -answer.shape[1] :], answer[0]).backward()
        optimiser.step()
        optimiser.zero_grad()
    adapted.save_pretrained(folder, save_embedding_layers=False)
    (folder / "adapter_model.safetensors").chmod(0o644)  # pods run as another user


if __name__ == "__main__":
    print(trained_smolvlm())
