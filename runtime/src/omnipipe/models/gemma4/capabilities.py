"""Gemma 4 reasons and calls tools, and the sizes that hear transcribe."""

from omnipipe.models.gemma4.syntax import TOKENS, Gemma4Syntax
from omnipipe.prompt.capabilities import Capabilities

_LANGUAGES = """
ar=Arabic bg=Bulgarian bn=Bengali cs=Czech da=Danish de=German el=Greek en=English es=Spanish
fa=Persian fi=Finnish fr=French he=Hebrew hi=Hindi hr=Croatian hu=Hungarian id=Indonesian it=Italian
ja=Japanese ko=Korean ms=Malay nl=Dutch no=Norwegian pl=Polish pt=Portuguese ro=Romanian ru=Russian
sk=Slovak sv=Swedish sw=Swahili ta=Tamil te=Telugu th=Thai tr=Turkish uk=Ukrainian ur=Urdu
vi=Vietnamese zh=Chinese
"""
_FORM = "Only output the transcription, with no newlines, and write numbers as digits."

CAPABILITIES = Capabilities(
    syntax=Gemma4Syntax(),
    reasons=True,
    parsed_tokens=TOKENS,
    transcribing={
        "": f"Transcribe this speech segment in its original language. {_FORM}",
        **{
            code: f"Transcribe this speech segment in {name} into {name} text. {_FORM}"
            for code, name in (pair.split("=") for pair in _LANGUAGES.split())
        },
    },
)
