"""What the model got of each medium, and where the time to first token went."""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

from omnipipe.media.targets import AudioTarget, VideoTarget
from omnipipe.preprocessor.tracker import RequestTracker
from omnipipe.prompt.conversation import Decoding, Plan
from omnipipe.protocol.prompt import Kind


class PlannedMedium(TypedDict):
    """A video with sound is two of these, and a PDF is one for each page."""

    place: Annotated[str, Meta(description="Where the request has it.")]
    kind: Kind
    tokens: int
    page: NotRequired[Annotated[int, Meta(description="From 1.")]]
    seconds: NotRequired[Annotated[float, Meta(description="The length of a sound.")]]
    frames: NotRequired[Annotated[int, Meta(description="A video's frames, or an image's tiles.")]]
    width: NotRequired[int]
    height: NotRequired[int]
    timestamps: NotRequired[Annotated[list[float], Meta(description="Each frame's second.")]]


class AnsweredMedium(PlannedMedium):
    cached: Annotated[bool, Meta(description="The thinker had it, so it was not decoded.")]


class AnswerDetails(TypedDict):
    prompt_tokens: int
    cached_tokens: int
    media: list[AnsweredMedium]
    stage_seconds: Annotated[dict[str, float], Meta(description="The stages of Server-Timing.")]


def planned(decoding: Decoding) -> PlannedMedium:
    attachment, target = decoding.attachment, decoding.target
    medium = PlannedMedium(
        place=attachment.place, kind=decoding.medium.kind, tokens=decoding.medium.num_embeddings
    )
    if isinstance(target, AudioTarget):
        medium["seconds"] = target.samples / target.rate
    else:
        medium["frames"], medium["height"], medium["width"], _ = target.shape
    if isinstance(target, VideoTarget):
        medium["timestamps"] = [round(time, 4) for time in target.times]
    if attachment.page is not None:
        medium["page"] = attachment.page + 1
    return medium


def answer_details(plan: Plan, cached_tokens: int, tracker: RequestTracker) -> AnswerDetails:
    return {
        "prompt_tokens": plan.prompt.length,
        "cached_tokens": cached_tokens,
        "media": [
            {**planned(each), "cached": each.medium.key not in tracker.decoded_keys}
            for each in plan.decodings
        ],
        "stage_seconds": {stage: round(spent, 5) for stage, spent in tracker.seconds.items()},
    }
