"""`POST /inspect`: what the model would get of a chat request's media. It needs no thinker."""

from dataclasses import replace
from typing import Annotated, TypedDict

import pybase64
from msgspec import Meta

from omnipipe.media.probes import Source
from omnipipe.preprocessor.api.chat.parsing import parse_chat
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.common.details import PlannedMedium, planned
from omnipipe.preprocessor.api.common.reply import Reply
from omnipipe.preprocessor.api.common.route import Route
from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.request import Request


class InspectedMedium(PlannedMedium):
    thumbnails: Annotated[list[str], Meta(description="Each frame or tile, as a data: URL.")]


class Inspection(TypedDict):
    prompt_tokens: int
    media: list[InspectedMedium]


def parse_inspect(body: Source, served: ServedModel) -> tuple[Request, ReplyOptions]:
    return replace(parse_chat(body, served)[0], n=0, wants_thumbnails=True), ReplyOptions()


class InspectReply(Reply):
    def whole(self) -> Inspection:
        (plan,) = self.plans
        media: list[InspectedMedium] = [
            {**planned(decoding), "thumbnails": [_data_url(jpeg) for jpeg in jpegs]}
            for decoding, jpegs in zip(plan.decodings, self.thumbnails, strict=True)
        ]
        return {"prompt_tokens": plan.prompt.length, "media": media}


def _data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{pybase64.b64encode_as_string(jpeg)}"


ROUTE = Route(
    name="inspect",
    path="/inspect",
    parser=lambda _: parse_inspect,
    reply=InspectReply,
    summary="The frames and tokens that a chat request's media become. It needs no thinker.",
    request=ChatRequest,
    whole=Inspection,
)
