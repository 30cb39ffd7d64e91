"""Qwen3-Omni reasons, speaks and transcribes."""

from omnipipe.models.common.syntax.qwen import CALL, END_CALL, END_THINK, THINK, QwenSyntax
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.output_rules import Along
from omnipipe.protocol.prompt import Unspoken

_LANGUAGES = {
    "ar": "Arabic",
    "de": "German",
    "en": "English",
    "es": "Spanish",
    "fr": "French",
    "id": "Indonesian",
    "it": "Italian",
    "ja": "Japanese",
    "ko": "Korean",
    "ms": "Malay",
    "nl": "Dutch",
    "pt": "Portuguese",
    "ru": "Russian",
    "tr": "Turkish",
    "ur": "Urdu",
    "vi": "Vietnamese",
    "yue": "Cantonese",
    "zh": "Chinese",
}

CAPABILITIES = Capabilities(
    syntax=QwenSyntax(),
    reasons=True,
    voice="ethan",
    openai_voices={
        **dict.fromkeys(("alloy", "ash", "cedar", "echo", "onyx"), "ethan"),
        **dict.fromkeys(("ballad", "fable", "verse"), "aiden"),
        **dict.fromkeys(("coral", "marin", "nova", "sage", "shimmer"), "chelsie"),
    },
    reasoning_marks=Unspoken(THINK, END_THINK),
    # With its line break, the mark cannot be part of a JSON string in the arguments.
    call_marks=Unspoken(CALL, f"\n{END_CALL}"),
    transcribing={
        "": "Transcribe the audio into text.",
        **{code: f"Transcribe the {name} audio into text." for code, name in _LANGUAGES.items()},
    },
    rules={"codec_frames": Along(0, dimensions=2)},
)
