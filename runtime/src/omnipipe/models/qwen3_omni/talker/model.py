"""Qwen3-Omni's talker, a codec frame at a time.

Each step reads one token of the answer and the frame before. The talker chooses the new frame's
first code, and the code predictor the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    DynamicCache,
    Qwen3OmniMoeCode2Wav,
    Qwen3OmniMoeConfig,
    Qwen3OmniMoeTalkerForConditionalGeneration,
)

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.weights.loading import load
from omnipipe.models.interfaces import MAX_UTTERANCES, Frame
from omnipipe.models.qwen3_omni.config import dimensions
from omnipipe.models.qwen3_omni.language_model import TEXT
from omnipipe.models.qwen3_omni.talker.batching import TOP_K, Replayed, Together, choose, gumbel
from omnipipe.models.qwen3_omni.talker.kv_slots import Lane, Lanes
from omnipipe.models.qwen3_omni.talker.prompt import MarkerTokens, TalkerPrompt, talker_prompt
from omnipipe.models.qwen3_omni.talker.vocoder import Qwen3OmniVocoder
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.prompt import Prompt, Speech

# transformers' `generate` has these as constants; no config does.
_REPETITION_PENALTY = 1.05
_RESIDUAL_TOP_P = 0.8
_CONTROL_CODES = 1024

_PREFILL_TOKENS = 512
_PLAINLY_CAUSAL = {"full_attention": None}
"""Spares transformers working that out, for which it would wait for the device."""


@dataclass(eq=False)
class Qwen3OmniUtterance:
    script: TalkerPrompt
    speech: Speech
    generator: torch.Generator
    cache: DynamicCache
    begun: list[int]
    prompt_tokens: int
    lane: Lane | None = None
    """Where its KV is, if it has left `cache`."""
    prefilled: int = 0
    position: float = 0
    """The next step's."""
    codec: Tensor | None = None
    """The embedding of the frame before."""
    used: Tensor | None = None
    """Which first codes have been chosen."""


class Qwen3OmniTalker:
    sample_rate = 24_000

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype
    ) -> None:
        self._whole = whole = Qwen3OmniMoeConfig(**checkpoint.json("config.json"))
        self._config = config = whole.talker_config
        self._device = device
        text, ours = whole.thinker_config.text_config, config.text_config
        if (layer := config.accept_hidden_layer) != dimensions(checkpoint).hidden_layer:
            raise StartError(
                StartFailure.MODEL_BROKEN,
                f"the talker's accept_hidden_layer in config.json is {layer}, which is not between "
                f"two of the thinker's {text.num_hidden_layers} layers",
            )
        self._words = load(
            lambda: nn.Embedding(text.vocab_size, text.hidden_size),
            checkpoint,
            f"{TEXT}.embed_tokens",
            "cpu",
            dtype,
        )
        self._talker = load(
            lambda: Qwen3OmniMoeTalkerForConditionalGeneration(config),
            checkpoint,
            "talker",
            device,
            dtype,
        )
        self._code2wav = load(
            lambda: Qwen3OmniMoeCode2Wav(whole.code2wav_config),
            checkpoint,
            "code2wav",
            device,
            dtype,
        )
        codes = torch.arange(ours.vocab_size, device=device)
        control = codes >= ours.vocab_size - _CONTROL_CODES
        self._unspeakable = control & (codes != config.codec_eos_token_id)
        self._markers = MarkerTokens(
            whole.im_start_token_id,
            whole.user_token_id,
            whole.assistant_token_id,
            config.vision_start_token_id,
        )
        self._speakers = {name.lower(): code for name, code in (config.speaker_id or {}).items()}
        self.voices = sorted(self._speakers)
        self.codebooks: int = config.num_code_groups
        self.end_of_text: int = whole.tts_eos_token_id
        self.no_text: int = whole.tts_pad_token_id
        self.warm_up_prompt = Prompt([whole.im_start_token_id, whole.assistant_token_id, 0, 0])
        # Its KV, and a layer's copies of that: padded for the batch, and repeated for each head.
        heads = (ours.num_hidden_layers + 1) * ours.num_key_value_heads + ours.num_attention_heads
        head_size = self._talker.model.layers[0].self_attn.head_dim
        self.token_bytes: int = 2 * heads * head_size * dtype.itemsize
        self._predict: Callable[..., Sequence[Tensor]] = self._fill_frames
        self._lanes: Lanes | None = None
        if codes.is_cuda:  # where nearly all of a step's time would be Python's
            # cuDNN's attention makes a plan for each new length, which takes longer than a frame.
            torch.backends.cuda.enable_cudnn_sdp(False)
            self._lanes = Lanes(self._talker.model)
            self._predict = Replayed(
                self._fill_frames,
                codes.new_zeros(MAX_UTTERANCES, ours.hidden_size, dtype=dtype),
                codes.new_zeros(MAX_UTTERANCES),
                codes.new_zeros(MAX_UTTERANCES, self.codebooks, TOP_K, dtype=torch.float32),
            )

    def begin(self, prompt: Prompt, speech: Speech, seed: int | None) -> Qwen3OmniUtterance:
        script = talker_prompt(prompt, self._markers)
        generator = torch.Generator()
        if seed is None:
            generator.seed()
        else:
            generator.manual_seed(seed)
        cache = DynamicCache(config=self._config.text_config)
        return Qwen3OmniUtterance(script, speech, generator, cache, script.begun, len(script.ids))

    @torch.inference_mode()
    def prefill(self, utterance: Qwen3OmniUtterance, hidden: Tensor) -> bool:
        script = utterance.script
        if utterance.prefilled == len(script.ids):
            self._open_answer(utterance)
            return True
        window = slice(utterance.prefilled, utterance.prefilled + _PREFILL_TOKENS)
        embeddings = self._text(script.ids[window].tolist())
        rows = torch.from_numpy(script.hidden_indices[window])
        if (media := rows >= 0).any():
            states = hidden[rows[media]].to(self._device)
            embeddings[media] = self._talker.hidden_projection(states)
        self._extend(utterance, embeddings, torch.from_numpy(script.positions[:, window]))
        utterance.prefilled += len(embeddings)
        return False

    @torch.inference_mode()
    def step(
        self, utterances: Sequence[Qwen3OmniUtterance], tokens: Sequence[int]
    ) -> list[Frame | FloatingPointError | None]:
        hidden = self._advance(utterances, tokens)
        noise = torch.stack([self._noise(each) for each in utterances]).to(self._device)
        logits = self._talker.codec_head(hidden).float()
        used = _stacked([each.used for each in utterances])
        penalised = torch.where(
            logits < 0, logits * _REPETITION_PENALTY, logits / _REPETITION_PENALTY
        )
        scores = torch.where(used, penalised, logits).masked_fill(self._unspeakable, -torch.inf)
        first = choose(scores, noise[:, 0])
        codes, codec = self._predict(hidden, first, noise)
        used.scatter_(1, first[:, None], True)
        for index, utterance in enumerate(utterances):
            utterance.codec, utterance.used = codec[index], used[index]
        frames = torch.where(logits.isfinite().all(1, keepdim=True), codes, -1).cpu().numpy()
        return [self._outcome(frame) for frame in frames.astype(np.int32)]

    def end(self, utterance: Qwen3OmniUtterance) -> None:
        utterance.lane, utterance.cache = None, DynamicCache()

    def waveform(self) -> Qwen3OmniVocoder:
        return Qwen3OmniVocoder(self._code2wav)

    def _open_answer(self, utterance: Qwen3OmniUtterance) -> None:
        """The assistant's head, and then the voice, beside text that says nothing yet."""
        config, head = self._config, utterance.script.head
        codes = [
            config.codec_nothink_id,
            config.codec_think_bos_id,
            config.codec_think_eos_id,
            self._speakers[utterance.speech.voice],
            config.codec_pad_id,
            config.codec_bos_id,
        ]
        codec = self._talker.model.codec_embedding(torch.tensor(codes, device=self._device))
        embeddings = self._text([*head, *[self.no_text] * 4, self._whole.tts_bos_token_id])
        embeddings[len(head) :] += codec[:-1]
        positions = utterance.position + torch.arange(len(embeddings)).expand(3, -1).float()
        self._extend(utterance, embeddings, positions)
        utterance.codec, utterance.used = codec[-1], torch.zeros_like(self._unspeakable)
        if self._lanes and (lane := self._lanes.take(utterance.cache, utterance.speech.max_frames)):
            utterance.lane, utterance.cache = lane, DynamicCache()

    def _extend(self, utterance: Qwen3OmniUtterance, embeddings: Tensor, positions: Tensor) -> None:
        self._talker.model(
            inputs_embeds=embeddings[None],
            position_ids=positions[:, None].to(self._device),
            past_key_values=utterance.cache,
            use_cache=True,
        )
        utterance.position = float(positions[0, -1]) + 1

    def _advance(self, utterances: Sequence[Qwen3OmniUtterance], tokens: Sequence[int]) -> Tensor:
        embeddings = self._text(tokens) + _stacked([each.codec for each in utterances])
        positions = torch.tensor([[each.position] for each in utterances], device=self._device)
        hidden = torch.empty_like(embeddings)
        lanes = {index: each.lane for index, each in enumerate(utterances) if each.lane}
        if self._lanes and (at := list(lanes)):
            hidden[at] = self._lanes.advance([*lanes.values()], embeddings[at], positions[at])
        if at := [index for index in range(len(utterances)) if index not in lanes]:
            caches = Together([utterances[index].cache for index in at])
            hidden[at] = self._talker.model(
                inputs_embeds=embeddings[at, None],
                position_ids=positions[at].expand(3, -1, -1),
                attention_mask=caches.mask(embeddings),
                past_key_values=caches,
                use_cache=True,
            ).last_hidden_state[:, 0]
        for utterance in utterances:
            utterance.position += 1
        return hidden

    def _fill_frames(self, hidden: Tensor, first: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Whole frames from their first codes, and the sum of each frame's embeddings."""
        predictor = self._talker.code_predictor
        cache = DynamicCache(config=predictor.config)
        codes, embeddings = [first], [self._talker.model.codec_embedding(first)]
        inputs = torch.stack([hidden, embeddings[0]], 1)
        for head, table in zip(predictor.lm_head, predictor.model.codec_embedding, strict=True):
            states = predictor.model(
                inputs_embeds=inputs,
                attention_mask=_PLAINLY_CAUSAL,
                past_key_values=cache,
                use_cache=True,
            )
            logits = head(states.last_hidden_state[:, -1])
            codes.append(choose(logits, noise[:, len(codes)], _RESIDUAL_TOP_P))
            embeddings.append(table(codes[-1]))
            inputs = embeddings[-1][:, None]
        return torch.stack(codes, 1), torch.stack(embeddings, 1).sum(1)

    def _noise(self, utterance: Qwen3OmniUtterance) -> Tensor:
        """The temperature is the first code's; the rest are sampled at 1, unless all are greedy."""
        noise = gumbel(self.codebooks, utterance.generator)
        noise[0] *= utterance.speech.temperature
        return noise if utterance.speech.temperature else torch.zeros_like(noise)

    def _outcome(self, frame: Frame) -> Frame | FloatingPointError | None:
        if frame[0] < 0:
            return FloatingPointError("the talker's logits are not finite; try a wider --dtype")
        return None if frame[0] == self._config.codec_eos_token_id else frame

    def _text(self, tokens: Sequence[int]) -> Tensor:
        words = self._words(torch.tensor(tokens)).to(self._device)
        projected: Tensor = self._talker.text_projection(words)
        return projected


def _stacked(states: Sequence[Tensor | None]) -> Tensor:
    """Of utterances that have been prefilled, so none is missing."""
    return torch.stack([each for each in states if each is not None])
