"""Spoken answers judged by transformers' `generate`, and one whole pass of its code2wav."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
import torch
from transformers import Qwen3OmniMoeForConditionalGeneration

from omnipipe.protocol.exchange import End
from omnipipe.protocol.prompt import Outputs, Speech
from testbed import tiny
from tests.thinker.oracle import DisagreementError

WAVEFORM_TOLERANCE = 1e-4
HIDDEN_TOLERANCE = 1e-3


def turn(role, *parts):
    return f"<|im_start|>{role}\n", *parts, "<|im_end|>\n"


def chat(*parts, system="be brief", begun=""):
    return *turn("system", system), *turn("user", *parts), f"<|im_start|>assistant\n{begun}"


def spoken(frames, voice="ethan", temperature=0, **flags):
    """The fields of an offer that asks for every output, or for those named."""
    flags = flags or {"audio": True, "codec_frames": True, "hidden_states": True}
    return {"outputs": Outputs(**flags, speech=Speech(voice, frames, temperature))}


@dataclass(frozen=True)
class Expected:
    ids: list
    hidden: np.ndarray
    frames: np.ndarray
    samples: np.ndarray

    def check(self, answer, hidden_tolerance=HIDDEN_TOLERANCE):
        assert isinstance(answer.last, End), answer.last
        assert answer.ids == self.ids
        if not np.array_equal(frames := answer.joined("codec_frames"), self.frames):
            raise DisagreementError(f"the codec frames are {frames}, not {self.frames}")
        _close("hidden states", answer.joined("hidden_states"), self.hidden, hidden_tolerance)
        _close("samples", answer.joined("audio"), self.samples, WAVEFORM_TOLERANCE)


class SpeechOracle:
    def __init__(self):
        self.model = model = Qwen3OmniMoeForConditionalGeneration.from_pretrained(
            tiny.checkpoint("qwen3_omni"), dtype=torch.float32
        )
        # Without it, `generate` raises AttributeError for a prompt with both sound and pictures.
        model.talker.config.audio_config = model.thinker.config.audio_config

    @torch.no_grad()
    def expect(self, case, max_tokens, frames, voice="ethan", stop=None, hidden=None, **options):
        """With `hidden`, the talker reads those states in place of this thinker's own."""
        model, ids, prefills = self.model, case.inputs["input_ids"], []
        layer = model.thinker.model.layers[model.config.talker_config.accept_hidden_layer - 1]
        kinds = ("image", "video", "audio")
        media = np.isin(ids[0], [getattr(model.thinker.config, f"{k}_token_id") for k in kinds])

        def tap(module, inputs, output):
            if not prefills:
                prefills.append(output[0].numpy()[media])
                if hidden is not None:
                    output[0, media] = torch.tensor(hidden)

        with (
            layer.register_forward_hook(tap),
            mock.patch.object(
                model.code2wav, "chunked_decode", wraps=model.code2wav.forward
            ) as decode,
        ):
            sequences, samples = model.generate(
                **case.inputs,
                speaker=voice,
                thinker_do_sample=False,
                thinker_max_new_tokens=max_tokens,
                thinker_eos_token_id=stop,
                talker_do_sample=False,
                talker_max_new_tokens=frames + 1,  # its last code never becomes a frame
                **options,
            )
        return Expected(
            sequences[0, ids.shape[1] :].tolist(),
            prefills[0],
            decode.call_args.args[0][0].T.numpy(),
            samples[0, 0].numpy(),
        )


def _close(name, found, expected, tolerance):
    assert found.shape == expected.shape
    if not (error := np.abs(found - expected).max(initial=0)) <= tolerance:
        raise DisagreementError(f"the {name} are off by {error}")
