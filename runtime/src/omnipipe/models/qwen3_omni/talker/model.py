"""Qwen3-Omni's talker, a codec frame at a time.

Each step reads one token of the answer and the frame before. A step is two CUDA graphs, the
decoder's and the code predictor's, and the vocoder has a third. Only prefill runs outside them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import (
    Qwen3OmniMoeCode2Wav,
    Qwen3OmniMoeConfig,
    Qwen3OmniMoeTalkerForConditionalGeneration,
)

from omnipipe.models.common.attention import Attend, delegate_attention
from omnipipe.models.common.device import DeviceStream, upload
from omnipipe.models.common.qwen_tokenizer import read_tokenizer
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.interfaces import Frame
from omnipipe.models.qwen3_omni.config import dimensions
from omnipipe.models.qwen3_omni.language_model import TEXT
from omnipipe.models.qwen3_omni.talker import graphs
from omnipipe.models.qwen3_omni.talker.frames import FrameSampler
from omnipipe.models.qwen3_omni.talker.kv_cache import PagedKVCache
from omnipipe.models.qwen3_omni.talker.layers import fuse_norms, use_recordable_experts
from omnipipe.models.qwen3_omni.talker.memory import PREFILL_BYTES, PREFILL_TOKENS
from omnipipe.models.qwen3_omni.talker.pages import PageList
from omnipipe.models.qwen3_omni.talker.prompt import TalkerPrompt, talker_prompt
from omnipipe.models.qwen3_omni.talker.sampling import TOP_K, gumbel
from omnipipe.models.qwen3_omni.talker.vocoder import Qwen3OmniVocoder
from omnipipe.prompt.tokenizer import PromptTokenizer
from omnipipe.protocol.errors import broken_model
from omnipipe.protocol.prompt import Prompt, Speech


@dataclass(eq=False)
class Qwen3OmniUtterance:
    prompt: TalkerPrompt
    speech: Speech
    generator: torch.Generator
    begun: list[int]
    prompt_tokens: int
    hidden_tokens: int
    slot: int = 0
    kv: PageList = field(default_factory=lambda: PageList([]))
    is_cleared: bool = False
    """Whether its slot and its new pages are rid of what their last owner left."""
    vocoded_frames: int = 0

    @property
    def position(self) -> float:
        """The position of the next frame."""
        return float(self.prompt.positions[0, -1]) + 1 + self.kv.tokens - self.prompt_tokens

    def noise(self, codebooks: int) -> Tensor:
        """The temperature applies to the first code. The rest are sampled at 1, unless it is 0."""
        if not self.speech.temperature:
            return torch.zeros(codebooks, TOP_K)
        noise = gumbel(codebooks, self.generator)
        noise[0] *= self.speech.temperature
        return noise


class Qwen3OmniTalker:
    sample_rate = 24_000

    def __init__(self, loader: ModuleLoader) -> None:
        self._checkpoint = checkpoint = loader.checkpoint
        self._config = whole = Qwen3OmniMoeConfig(**checkpoint.json("config.json"))
        config, text = whole.talker_config, whole.thinker_config.text_config
        if (layer := config.accept_hidden_layer) != dimensions(checkpoint).hidden_layer:
            raise broken_model(
                f"the talker's accept_hidden_layer in config.json is {layer}, which is not between "
                f"two of the thinker's {text.num_hidden_layers} layers"
            )
        self._words = replace(loader, device="cpu").load(
            lambda: nn.Embedding(text.vocab_size, text.hidden_size), f"{TEXT}.embed_tokens"
        )

        def part(prefix: str, build: Any, part_config: Any) -> Any:
            module = loader.load(lambda: build(part_config), prefix, whole=True)
            fuse_norms(module)
            return module

        self._talker = part("talker", Qwen3OmniMoeTalkerForConditionalGeneration, config)
        self._code2wav = part("code2wav", Qwen3OmniMoeCode2Wav, whole.code2wav_config)
        delegate_attention(self._talker.model)
        use_recordable_experts(self._talker.model)
        self._stream = DeviceStream(loader.device, urgent=True)
        self._speakers = {name.lower(): code for name, code in (config.speaker_id or {}).items()}
        self._free_slots = list(range(1, graphs.NUM_SLOTS))
        self.voices = sorted(self._speakers)
        self.codebooks: int = config.num_code_groups
        self.end_of_text: int = whole.tts_eos_token_id
        self.no_text: int = whole.tts_pad_token_id
        turn = whole.im_start_token_id
        self.warm_up_prompt = Prompt(
            [turn, whole.user_token_id, *[0] * 64, turn, whole.assistant_token_id, 0, 0]
        )

    def prepare(self, kv_tokens: int) -> None:
        with self._stream.use():
            self._cache = PagedKVCache(self._talker.model, kv_tokens)
            self._sampler = FrameSampler(self._talker)
            recorder = graphs.GraphRecorder(self._stream)
            self._vocoder = Qwen3OmniVocoder(self._code2wav, self._stream, recorder)
            words, hidden = self._words.weight, self._sampler.last_frame
            decoding, sampling = [], []
            for batch in graphs.BATCH_SIZES:
                zeros = torch.zeros(batch, dtype=torch.long)
                inputs = (words.new_zeros(batch, words.shape[1]), zeros.float(), zeros, zeros)
                sizes = [size for size in self._cache.table_sizes if size >= batch]
                decoding += [(*inputs, zeros.new_zeros(3, size)) for size in sizes]
                sampling.append((hidden[:batch], zeros, torch.zeros(batch, self.codebooks, TOP_K)))
            self._decode = recorder.record(self._decode_step, decoding)
            self._sample = recorder.record(self._sampler.sample, sampling)
            if self._stream.cuda is not None:
                # torch keeps this for prefill, on this stream, so the engine cannot take it.
                torch.empty(PREFILL_BYTES, dtype=torch.uint8, device=self._stream.device)

    def begin(self, prompt: Prompt, speech: Speech, seed: int | None) -> Qwen3OmniUtterance:
        own = talker_prompt(prompt, self._config, self._speakers[speech.voice])
        generator = torch.Generator()
        if seed is None:
            generator.seed()
        else:
            generator.manual_seed(seed)
        return Qwen3OmniUtterance(
            own, speech, generator, own.begun, len(own.ids), own.hidden_tokens
        )

    def text_of(self, token: int) -> str:
        text: str = self._tokenizer.decode([token])
        return text

    def reserve(self, utterance: Qwen3OmniUtterance, hidden: Tensor) -> None:
        if not self._free_slots:
            raise MemoryError("the talker has no free slot")
        tokens = utterance.prompt_tokens + utterance.speech.max_frames
        utterance.kv = self._cache.pool.allocate(tokens, utterance.prompt.page_keys(hidden))
        utterance.slot = self._free_slots.pop()

    def release(self, utterance: Qwen3OmniUtterance) -> None:
        self._cache.pool.free(utterance.kv)
        self._free_slots.append(utterance.slot)

    def prefill(
        self, utterances: Sequence[Qwen3OmniUtterance], hidden: Sequence[Tensor]
    ) -> list[bool]:
        owners, windows, budget = [], [], PREFILL_TOKENS
        stops = [u.prompt.readable(len(h)) for u, h in zip(utterances, hidden, strict=True)]
        with self._stream.use():
            for utterance, states, stop in zip(utterances, hidden, stops, strict=True):
                if not utterance.is_cleared:
                    self._cache.clear(utterance.kv)
                    self._sampler.reset(utterance.slot)
                    utterance.is_cleared = True
                start = utterance.kv.tokens
                count = min(stop - start, budget)
                owners.append(utterance.kv)
                windows.append(self._window(utterance.prompt, slice(start, start + count), states))
                if not (budget := budget - count):
                    break
            inputs, is_media, codes, positions = (
                upload(torch.cat(each), self._stream.device) for each in zip(*windows, strict=True)
            )
            talker = self._talker
            embeddings = torch.where(
                is_media[:, None], talker.hidden_projection(inputs), talker.text_projection(inputs)
            )
            embeddings += talker.model.codec_embedding(codes.clamp(min=0)) * (codes >= 0)[:, None]
            attend = self._cache.prefill_attention(owners, [len(each[0]) for each in windows])
            self._run_layers(embeddings[None], positions.T[:, None], attend)
        return [each.kv.tokens == stop for each, stop in zip(utterances, stops, strict=True)]

    def step(
        self, utterances: Sequence[Qwen3OmniUtterance], tokens: Sequence[int]
    ) -> list[Frame | FloatingPointError | None]:
        batch = graphs.round_up(len(utterances), graphs.BATCH_SIZES)
        with self._stream.use():
            words = self._words(torch.tensor(graphs.padded(tokens, batch, 0)))
            positions = torch.tensor(graphs.padded([u.position for u in utterances], batch, 0.0))
            slots = torch.tensor(graphs.padded([u.slot for u in utterances], batch, 0))
            pages = self._cache.append_one([u.kv for u in utterances], batch)
            hidden = self._decode(words, positions, slots, *pages)
            noise = [u.noise(self.codebooks) for u in utterances]  # while the device decodes
            codes = self._sample(hidden, slots, torch.stack(graphs.padded(noise, batch, noise[0])))
            (frames,) = self._stream.download(codes)
        found = frames.numpy()[: len(utterances)].astype(np.int32)
        return [self._outcome(*each) for each in zip(utterances, found, strict=True)]

    def vocode(
        self, utterances: Sequence[Qwen3OmniUtterance], chunks: Sequence[NDArray[np.int32]]
    ) -> list[NDArray[np.float32]]:
        starts = [each.vocoded_frames for each in utterances]
        for utterance, chunk in zip(utterances, chunks, strict=True):
            utterance.vocoded_frames += len(chunk)
        with self._stream.use():
            return self._vocoder.decode([each.slot for each in utterances], starts, chunks)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return PromptTokenizer(self._checkpoint, (), read=read_tokenizer).tokenizer

    def _window(self, prompt: TalkerPrompt, window: slice, hidden: Tensor) -> tuple[Tensor, ...]:
        """On the host: each token's input, whether it is of a medium, its code and its position."""
        ids, indices, codes, positions = (
            torch.from_numpy(each[window])
            for each in (prompt.ids, prompt.hidden_indices, prompt.codes, prompt.positions.T)
        )
        inputs = self._words(ids)
        if (is_media := indices >= 0).any():
            inputs[is_media] = hidden[indices[is_media]]
        return inputs, is_media, codes, positions

    def _decode_step(
        self, words: Tensor, positions: Tensor, slots: Tensor, addresses: Tensor, table: Tensor
    ) -> Tensor:
        embeddings = self._talker.text_projection(words) + self._sampler.last_frame[slots]
        attend = self._cache.decode_attention(addresses, table)
        return self._run_layers(embeddings[:, None], positions[None, :, None], attend)[:, 0]

    def _run_layers(self, embeddings: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        hidden: Tensor = self._talker.model(
            inputs_embeds=embeddings, position_ids=positions, use_cache=False, attend=attend
        ).last_hidden_state
        return hidden

    def _outcome(
        self, utterance: Qwen3OmniUtterance, frame: Frame
    ) -> Frame | FloatingPointError | None:
        if frame[0] < 0:
            return FloatingPointError("the talker's logits are not finite; try a wider --dtype")
        utterance.kv.verified = utterance.kv.tokens
        return None if frame[0] == self._config.talker_config.codec_eos_token_id else frame
