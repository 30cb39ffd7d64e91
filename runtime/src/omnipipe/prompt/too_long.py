"""What a prompt that does not fit the context needs, and what would make that prompt fit."""

from collections import Counter
from collections.abc import Iterator, Sequence

from omnipipe.media.probes import FramesProbe, VideoProbe
from omnipipe.prompt.conversation import Attachment

_SHORTEN_TEXT = "shorten the text"
_MINOR = 10
"""What is under a tenth of the prompt gets no advice, unless that alone could make it fit."""
_SIZING_OPTIONS = {
    "image": ("image_min_pixels", "image_max_pixels"),
    "video": (
        "video_fps",
        "video_max_frames",
        "video_min_pixels",
        "video_max_pixels",
        "video_total_pixels",
    ),
}


class TooLongError(Exception):
    def __init__(self, needs: str, remedies: Sequence[str], ranges: Sequence[str] = ()) -> None:
        """`ranges` are the kinds of media of which a shorter time range would help."""
        self.needs, self._remedies, self._ranges = needs, remedies, ranges

    def advice(self, has_parts: bool) -> str:
        """A request that has no content parts can give a time range only in a source."""
        ranges = [
            f"ask for a part of the {kind} with "
            + (f"{kind}_start and {kind}_end, or with " if has_parts else "")
            + "#t=60,80 after its URL"
            for kind in self._ranges
        ]
        return "To make it fit, " + "; or ".join([*ranges, *self._remedies])


def too_much_text(fewest_tokens: int, characters: int) -> TooLongError:
    needs = f"at least {fewest_tokens} tokens of text ({characters} characters)"
    return TooLongError(needs, [_SHORTEN_TEXT])


def too_long(
    text: int,
    media: Sequence[tuple[Attachment, int]],
    max_tokens: int | None,
    context_length: int,
    hears: bool,
) -> TooLongError:
    """`media` are the attachments with their tokens, once default budgets have shrunk fully."""
    by_kind = Counter[str]()
    counts: dict[object, tuple[int, str]] = {}
    for index, (attachment, tokens) in enumerate(media):
        by_kind[attachment.kind] += tokens
        is_page = attachment.page is not None
        key = attachment.place if is_page else index  # a PDF's pages are counted together
        name = f"the {'PDF' if is_page else attachment.kind} at {attachment.place}"
        counts[key] = counts.get(key, (0,))[0] + tokens, name
    prompt = text + by_kind.total()
    total = prompt + (max_tokens or 1)
    listed = [
        f"{text} for text",
        *(f"{tokens} for {name}" for tokens, name in counts.values()),
        f"{max_tokens or 'at least 1'} for the completion",
    ]

    least = min(total - context_length, total / _MINOR)
    heavy = [each for each, _ in media if by_kind[each.kind] >= least]
    remedies = [remedy for each in heavy for remedy in _remedies(each, hears)]
    if text >= least:
        remedies.append(_SHORTEN_TEXT)
    if max_tokens and max_tokens >= least and max_tokens > 1:
        room = context_length - prompt
        remedies.append("ask for a shorter completion" + f" (at most {room} tokens)" * (room > 0))
    timed = (e.kind for e in heavy if e.kind != "image" and not isinstance(e.probe, FramesProbe))
    needs = f"{total} tokens: {', '.join(listed)}"
    return TooLongError(needs, list(dict.fromkeys(remedies)), list(dict.fromkeys(timed)))


def _remedies(attachment: Attachment, hears: bool) -> Iterator[str]:
    probe, options = attachment.probe, attachment.options
    has_sound = isinstance(probe, VideoProbe) and probe.has_audio
    if hears and has_sound and options.use_audio_in_video is not False:
        yield "leave out the video's sound with use_audio_in_video: false"
    # Options that were given are never overridden, so only they keep a medium large.
    if given := [o for o in _SIZING_OPTIONS.get(attachment.kind, ()) if getattr(options, o)]:
        yield f"lower {' or '.join(given)}"
    if attachment.kind == "image":
        yield "send fewer images" if attachment.page is None else "send fewer pages"
    elif isinstance(probe, FramesProbe):
        yield "send fewer frames"
