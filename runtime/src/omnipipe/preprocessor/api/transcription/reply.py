"""The segments' answers as one transcript, whole or streamed."""

import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from statistics import fmean
from typing import cast

from omnipipe.preprocessor.api.common.reply import Reply, ReplyChoice, Shape
from omnipipe.preprocessor.api.transcription import shapes, subtitles
from omnipipe.preprocessor.api.transcription.parsing import TranscriptionOptions
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import Logprob

_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "THAI")
"""How Unicode's names begin for the scripts that put no space between words."""


class TranscriptionReply(Reply):
    options: TranscriptionOptions
    recalled = ("text", "token_ids", "scores", "finish_reason")

    _streaming = 0
    """The segment whose words the stream has reached."""
    _last_character = ""
    _at_cut = False

    @cached_property
    def _unsent(self) -> defaultdict[int, list[Delta]]:
        return defaultdict(list)

    def events(self, choice: ReplyChoice, delta: Delta) -> list[shapes.TranscriptDelta]:
        """Segments run side by side, so a later one's words wait for those before them."""
        self._unsent[choice.index].append(delta)
        events = []
        while deltas := self._unsent.pop(self._streaming, None):
            events += [self._event(each) for each in deltas if each.text or each.scores]
            if deltas[-1].finish_reason:
                self._streaming, self._at_cut = self._streaming + 1, True
        return [event for event in events if event["delta"] or event.get("logprobs")]

    def last_events(self) -> Iterator[shapes.TranscriptDone]:
        yield {"type": "transcript.text.done", **self.whole()}

    def whole(self) -> shapes.Transcript:
        form, answers = self.options.form, [choice.so_far() for choice in self.choices]
        text = ""
        for answer in answers:
            text += _separator(text[-1:], answer.text[:1]) + answer.text
        is_cut = any(answer.finish_reason == "length" for answer in answers)
        transcript = shapes.Transcript(
            text=text, usage=self._usage(), finish_reason="length" if is_cut else "stop"
        )
        if form.include:
            transcript["logprobs"] = [each for answer in answers for each in self._logprobs(answer)]
        if form.response_format == "verbose_json":
            transcript["task"] = "transcribe"
            transcript["language"] = form.language or ",".join(form.languages)
            transcript["duration"] = seconds = round(self.options.segmenter.duration, 3)
            transcript["segments"] = [self._segment(*each) for each in enumerate(answers)]
            if not form.stream:  # OpenAI's types have this form here, and tokens in a stream
                transcript["usage"] = {"type": "duration", "seconds": seconds}
        return transcript

    async def send_whole(self, body: Shape) -> None:
        transcript = cast(shapes.Transcript, body)
        headers: dict[str, str] = {"x-finish-reason": transcript["finish_reason"]}
        texts = (choice.so_far().text for choice in self.choices)
        cues = zip(self.options.segmenter.segments, texts, strict=True)
        match self.options.form.response_format:
            case "text":
                await self.client.send_text(transcript["text"] + "\n", headers)
            case "srt":
                await self.client.send_text(subtitles.srt(cues), headers)
            case "vtt":
                headers["content-type"] = "text/vtt; charset=utf-8"
                await self.client.send_text(subtitles.vtt(cues), headers)
            case _:
                await self.client.send_json(transcript, headers=headers)

    def _event(self, delta: Delta) -> shapes.TranscriptDelta:
        text = delta.text
        if text:
            text = _separator(self._last_character, text[0]) * self._at_cut + text
            self._last_character, self._at_cut = text[-1], False
        event = shapes.TranscriptDelta(type="transcript.text.delta", delta=text)
        if self.options.form.include:
            event["logprobs"] = self._logprobs(delta)
        return event

    def _segment(self, index: int, answer: Delta) -> shapes.TranscriptSegment:
        times, written = self.options.segmenter.segments[index], answer.text.encode()
        return {
            "id": index,
            "seek": round(times.start * 100),
            "start": times.start,
            "end": round(times.end, 3),
            "text": answer.text,
            "tokens": answer.token_ids,
            "temperature": self.options.form.temperature,
            "avg_logprob": fmean([score.logprob for score in answer.scores] or [0.0]),
            "compression_ratio": len(written) / len(zlib.compress(written)),
            "no_speech_prob": 0.0,
            "finish_reason": answer.finish_reason or "stop",
        }

    def _usage(self) -> shapes.TranscriptUsage:
        usage = self.usage()
        audio = sum(choice.plan.prompt.num_embeddings for choice in self.choices)
        text = usage["prompt_tokens"] - audio
        return {
            "type": "tokens",
            "input_tokens": usage["prompt_tokens"],
            "input_token_details": {"audio_tokens": audio, "text_tokens": text},
            "output_tokens": usage["completion_tokens"],
            "total_tokens": usage["total_tokens"],
        }

    def _logprobs(self, delta: Delta) -> list[Logprob]:
        return [self.vocabulary.logprob(score.token_id, score.logprob) for score in delta.scores]


def _separator(before: str, after: str) -> str:
    """What goes between the last character of one segment and the first of the next."""
    if not before.strip() or not after.strip():
        return ""
    is_unspaced = all(unicodedata.name(c, "").startswith(_UNSPACED) for c in (before, after))
    return "" if is_unspaced else " "
