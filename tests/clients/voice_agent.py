"""What a scripted thinker says in a call of three turns: a story, the weather, and a recap."""

from omnipipe.protocol.exchange import Array, Arrays, End, Tokens
from testbed.planning import planner
from testbed.samples.sounds import tone_samples

STORY = [f"word{number}" for number in range(100, 160)]
FORECAST = "There is sleet in Oslo."
TRANSCRIPT = "Something was said."
_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
_RATE = 24_000
_WORD_SOUND = Array("float32", (_RATE // 3,), tone_samples(1 / 3, rate=_RATE).tobytes())


class VoiceAgent:
    """Reads its history from the prompt, so each answer shows what the call has kept."""

    def __init__(self, thinker):
        self._thinker = thinker

    def __iter__(self):
        offer, tokenizer = self._thinker.offer, planner("qwen3_omni").tokenizer
        prompt = tokenizer.decode(offer.prompt.token_ids, skip_special_tokens=False)
        answer = self._answer(prompt, len(offer.prompt.media))
        yield from (Tokens([token]) for token in tokenizer.encode(answer).ids)
        if offer.outputs.speech and answer != _CALL:
            for index in range(len(answer.split())):
                yield Arrays({"audio": _WORD_SOUND} | ({} if index else {"sample_rate": _RATE}))
        yield End("stop")

    def _answer(self, prompt, turns):
        if "get_weather" not in prompt:
            return TRANSCRIPT
        if turns == 1:
            return " ".join(STORY)
        if "<tool_response>\nsleet" not in prompt.replace('"', ""):
            return _CALL
        if turns == 2:
            return FORECAST
        return f"You heard {sum(word in prompt for word in STORY)} words."
