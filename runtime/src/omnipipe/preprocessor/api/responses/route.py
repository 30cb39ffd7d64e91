"""The entry for `/v1/responses` in the table of routes."""

from omnipipe.preprocessor.api.common.route import Route
from omnipipe.preprocessor.api.responses import shapes
from omnipipe.preprocessor.api.responses.parsing import parse_response
from omnipipe.preprocessor.api.responses.reply import ResponseReply
from omnipipe.preprocessor.api.responses.schema import ResponsesRequest

ROUTE = Route(
    name="response",
    path="/v1/responses",
    parser=lambda _: parse_response,
    reply=ResponseReply,
    summary="Answer a conversation in OpenAI's Responses format. Nothing is stored.",
    request=ResponsesRequest,
    whole=shapes.Response,
    events=(shapes.ResponseEvent, shapes.OutputItemEvent, shapes.ContentEvent, shapes.ErrorEvent),
)
