"""What a scripted thinker says in a call of three turns: a story, the weather, and a recap."""

from omnipipe.protocol.exchange import End, Tokens
from testbed.planning import planner
from tests.preprocessor.api.realtime.scripts import sound

STORY = [f"word{number}" for number in range(100, 160)]
FORECAST = "There is sleet in Oslo."
TRANSCRIPT = "Something was said."
_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


class VoiceAgent:
    """Reads its history from the prompt, so each answer shows what the call has kept."""

    def __init__(self, thinker):
        self._thinker = thinker

    def __iter__(self):
        offer, tokenizer = self._thinker.offer, planner("qwen3_omni").tokenizer
        prompt = tokenizer.decode(offer.prompt.token_ids, skip_special_tokens=False)
        answer = self._answer(prompt, len(offer.prompt.media))
        yield from (Tokens([token]) for token in tokenizer.encode(answer).ids)
        if offer.outputs.speech:
            yield sound(0)
            yield from [sound(1 / 3)] * (0 if answer == _CALL else len(answer.split()))
        yield End("stop")

    def _answer(self, prompt, turns):
        if "get_weather" not in prompt:
            return TRANSCRIPT
        if turns == 0:
            return "Hello there."
        if turns == 1:
            return " ".join(STORY)
        if "<tool_response>\nsleet" not in prompt.replace('"', ""):
            return _CALL
        if turns == 2:
            return FORECAST
        return f"You heard {sum(word in prompt for word in STORY)} words."
