"""The plan stage: from a conversation of probed media to a prepared prompt, with no decoding."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.prompt.assembly import Draft
from omnipipe.prompt.budget import Budget, Room, media_turns
from omnipipe.prompt.chat_template import ChatTemplate
from omnipipe.prompt.conversation import Attachment, Plan, RawPrompt, TemplateInputs, Turn
from omnipipe.prompt.placeholders import Placeholders, Sized
from omnipipe.prompt.replacement import MediaProcessor, MediaSize
from omnipipe.prompt.tokenizer import PromptTokenizer, TokenizerReader
from omnipipe.prompt.too_long import TooLongError, too_long, too_much_text
from omnipipe.protocol.errors import RequestError, blaming

_ANSWER_SHARE = 4
"""With no `max_tokens`, media shrink to leave the answer up to a quarter of the free context."""
_NO_INPUTS = TemplateInputs()


class _GenerationConfig(Struct, frozen=True):
    eos_token_id: int | list[int] | None = None


class Planner:
    """Never changes once made, so any number of threads may plan at once."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        family: str,
        processor: MediaProcessor,
        vocab_size: int,
        context_length: int,
        read_tokenizer: TokenizerReader | None = None,
    ) -> None:
        self.family = family
        self.vocab_size = vocab_size
        self.context_length = context_length
        self._fingerprint = checkpoint.fingerprint
        self._processor = processor
        self._prompt_tokenizer = PromptTokenizer(
            checkpoint,
            processor.placeholders.values(),
            processor.capabilities.markup,
            read_tokenizer,
        )
        self._template = ChatTemplate(checkpoint, self._processor, self._prompt_tokenizer)
        self._placeholders = Placeholders(self._processor.placeholders, self._prompt_tokenizer)
        self.capabilities = self._processor.capabilities
        self.takes_tools = self._template.takes_tools
        self.kinds = frozenset(self._processor.placeholders)
        self.tokenizer = self._prompt_tokenizer.tokenizer
        """Its `encode` reads a control token as text."""
        self.named_tokens = {"eos_token": processor.end_of_turn, **self._prompt_tokenizer.named}
        self.chat_template = self._template.source
        self.stop_token_ids = self._stop_token_ids(checkpoint)

    def plan(
        self,
        turns: Sequence[Turn],
        max_tokens: int | None,
        default_max_tokens: int,
        inputs: TemplateInputs = _NO_INPUTS,
        place: str = "messages",
        advice: str = "",
        *,
        must_fit: bool = True,
    ) -> Plan:
        """Errors name `place`. `advice` replaces the usual advice for a prompt that is too long.

        Without `must_fit`, text that is longer than the context is planned all the same.
        """
        attachments = attachments_of(turns)
        media = self._all_sized(attachments)
        with self._refusing(place, advice):
            characters = sum(len(p) for turn in turns for p in turn.parts if isinstance(p, str))
            self._refuse_endless_text(characters, len(turns))
            texts, order = self._template.render(turns, attachments, inputs)
            texts[-1], opening = self._open_answer(texts[-1], turns, inputs)
            shown = [media[at] for at in order]
            plan = self._fit(texts, shown, max_tokens, default_max_tokens, must_fit)
        return replace(plan, opening=opening) if opening else plan

    def plan_raw(
        self,
        prompt: RawPrompt,
        attachments: Sequence[Attachment],
        max_tokens: int | None,
        default_max_tokens: int,
        *,
        must_fit: bool = True,
    ) -> Plan:
        media = self._all_sized(attachments)
        texts: Sequence[str | list[int]] = [prompt.content]
        with self._refusing(prompt.place, has_parts=False):
            if isinstance(prompt.content, str):
                self._refuse_endless_text(len(prompt.content), 0)
            if prompt.has_media:
                texts, media = self._placeholders.cut(prompt.content, media)
            return self._fit(texts, media, max_tokens, default_max_tokens, must_fit)

    def _open_answer(
        self, prompt_end: str, turns: Sequence[Turn], inputs: TemplateInputs
    ) -> tuple[str, str]:
        if (syntax := self.capabilities.syntax) is None or inputs.begins == "closed":
            return prompt_end, ""
        if inputs.begins == "continuing":
            said = "".join(part for part in turns[-1].parts if isinstance(part, str))
            return prompt_end, syntax.left_open(said)
        return syntax.open_answer(prompt_end, inputs)

    def _fit(
        self,
        texts: Sequence[str | list[int]],
        media: Sequence[Sized],
        max_tokens: int | None,
        default_max_tokens: int,
        must_fit: bool,
    ) -> Plan:
        attachments = [medium.attachment for medium in media]
        fewest = sum(min(size.num_embeddings for size in medium.sizes) for medium in media)

        def room_for_embeddings(text: int, fewest: int) -> int:
            left = self.context_length - text
            share = max(1, (left - fewest) // _ANSWER_SHARE)
            return left - (
                min(default_max_tokens, share) if max_tokens is None else max_tokens or 1
            )

        def refusal(text: int) -> TooLongError:
            shown = list(zip(attachments, (size.num_embeddings for size in sizes), strict=True))
            return too_long(text, shown, max_tokens, self.context_length, "audio" in self.kinds)

        for sizes in self._candidates(texts, media, room_for_embeddings):
            draft, embeddings = None, sum(size.num_embeddings for size in sizes)
            if embeddings <= self.context_length:  # which bounds the work of a draft
                draft = Draft(texts, [size.write() for size in sizes], self._prompt_tokenizer)
                text = draft.length - embeddings
                if embeddings <= room_for_embeddings(text, fewest):
                    break
        if draft is None:
            raise refusal(sum(map(len, self._ids(texts))))

        room = self.context_length - draft.length
        if must_fit and room < (max_tokens or 1):
            raise refusal(text)
        prompt, decodings = draft.finish(attachments, self._fingerprint)
        longest = min(default_max_tokens, room) if max_tokens is None else max_tokens
        return Plan(prompt, decodings, longest)

    def _candidates(
        self, texts: Sequence[str | list[int]], media: Sequence[Sized], room: Room
    ) -> Iterator[list[MediaSize]]:
        """Ever smaller sizes for the media. The first or the second nearly always fits."""
        yield (first := [medium.sizes[0] for medium in media])
        if all(len(medium.sizes) == 1 for medium in media):
            return
        budget = Budget(
            [medium.sizes for medium in media], self.context_length, room, self._text_of
        )
        for turn in media_turns(self._ids(texts), self.stop_token_ids):
            budget.add(turn)
        if budget.sizes != first:
            yield budget.sizes
        while budget.step():  # tokens merge across a medium's edges, so its count can be a few off
            yield budget.sizes

    def _ids(self, texts: Sequence[str | list[int]]) -> list[list[int]]:
        words = [text for text in texts if isinstance(text, str)]
        return self._prompt_tokenizer.encode(words) or [t for t in texts if isinstance(t, list)]

    def _text_of(self, size: MediaSize) -> int:
        no_text: list[list[int]] = [[], []]
        return Draft(no_text, [size.write()], self._prompt_tokenizer).length - size.num_embeddings

    def _all_sized(self, attachments: Sequence[Attachment]) -> list[Sized]:
        counts = Counter(attachment.kind for attachment in attachments)
        images, videos = counts["image"], counts["video"]
        return [self._sized(replace(each, images=images, videos=videos)) for each in attachments]

    def _sized(self, attachment: Attachment) -> Sized:
        if attachment.kind not in self.kinds:
            taken = ", ".join(("text", *self._processor.placeholders))
            message = f"this model does not take {attachment.kind}; it takes {taken}"
            raise RequestError(message, "unsupported_modality", param=attachment.place)
        with blaming(attachment.place):
            return Sized(attachment, list(self._processor.sizes(attachment)))

    def _refuse_endless_text(self, characters: int, turns: int) -> None:
        """Tokenising the largest body would take minutes and gigabytes."""
        fewest = turns + characters // self._prompt_tokenizer.longest_token
        if fewest > self.context_length:
            raise too_much_text(fewest, characters)

    @contextlib.contextmanager
    def _refusing(self, place: str, advice: str = "", has_parts: bool = True) -> Iterator[None]:
        try:
            yield
        except TooLongError as error:
            message = (
                f"this model's maximum context length is {self.context_length} tokens, but the "
                f"request needs {error.needs}. {advice or error.advice(has_parts)}"
            )
            raise RequestError(message, "context_length_exceeded", param=place) from None
        except RequestError as error:
            raise error.at(place) from None

    def _stop_token_ids(self, checkpoint: Checkpoint) -> tuple[int, ...]:
        given = checkpoint.read_optional("generation_config.json", _GenerationConfig).eos_token_id
        tokens = (self._processor.end_of_turn, self._prompt_tokenizer.named.get("eos_token", ""))
        ids = [*map(self.tokenizer.token_to_id, tokens)]
        ids += given if isinstance(given, list) else [given]
        return tuple(sorted({index for index in ids if index is not None}))


def attachments_of(turns: Sequence[Turn]) -> list[Attachment]:
    return [part for turn in turns for part in turn.parts if not isinstance(part, str)]
