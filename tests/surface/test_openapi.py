"""The OpenAPI document describes what a running server takes and gives."""

import copy
import json
from base64 import b64encode

import pytest
from jsonschema import Draft202012Validator

from omnipipe.preprocessor.api import openapi
from testbed import samples
from testbed.samples import documents
from testbed.stack import Tier
from tests.preprocessor.asking import body, part

pytestmark = pytest.mark.slow

CHAT, COMPLETIONS, GENERATE = "/v1/chat/completions", "/v1/completions", "/generate"
TRANSCRIPTIONS = "/v1/audio/transcriptions"
RESPONSES = "/v1/responses"
JSON = "application/json"

PICTURE = part("image", samples.encoded(samples.quartered(64, 64), "PNG"))
SOURCE = PICTURE["image_url"]["url"]
SCORED = {"logprobs": True, "top_logprobs": 1, "return_token_ids": True}
SPOKEN = {"modalities": ["text", "audio"], "audio": {"max_frames": 2}}
ARRAYS = {"return_outputs": ["hidden_states", "codec_frames"]}
NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
TOOLS = {"tools": [{"type": "function", "function": {"name": "f", "parameters": NOTHING}}]}
TWO = {"max_new_tokens": 2, "temperature": 0}

_PAGE = documents.pdf(documents.page(size=(40, 40)))
VIDEO = part("video", samples.clock_video(1, sound=True))
PDF = {"type": "file", "file": {"file_data": b64encode(_PAGE).decode()}}

TAKEN = [
    (CHAT, body(PICTURE, return_details=True)),
    (CHAT, body(PICTURE, **SCORED, **SPOKEN, **ARRAYS)),
    (CHAT, body(**TOOLS, tool_choice="required", max_tokens=40)),
    (CHAT, body({"type": "image_url", "image_url": SOURCE}, "bare", stop="x", user="u", n=1)),
    (
        CHAT,
        body(messages=[{"role": "user", "content": "Hi."}], images=SOURCE, seed=None, stop=None),
    ),
    (COMPLETIONS, {"prompt": [1, 2], "max_tokens": 2, "logprobs": 1}),
    (COMPLETIONS, {"prompt": ["Once"], "max_tokens": 1}),
    (
        GENERATE,
        {"text": "Hi", "sampling_params": TWO, "return_logprob": True, "top_logprobs_num": 1},
    ),
    (
        GENERATE,
        {"text": "Hi", "sampling_params": {"stop_token_ids": [7], "logit_bias": {"7": 100}}},
    ),
    (
        GENERATE,
        {"text": "<|vision_start|><|image_pad|><|vision_end|>", "image_data": {"url": SOURCE}}
        | {"sampling_params": TWO, "return_outputs": ["hidden_states"]},
    ),
    (CHAT, body({"type": "image", "image": SOURCE, "max_pixels": 4096, "uuid": "u"}, n=2)),
    (CHAT, body(prompt_logprobs=1, max_tokens=0, priority=0)),
    (COMPLETIONS, {"prompt": ["a b", "c"], "max_tokens": 1, "echo": True, "logprobs": 1}),
    (
        GENERATE,
        {"text": ["a b", "c"], "sampling_params": TWO, "return_logprob": True}
        | {"logprob_start_len": 0, "top_logprobs_num": 1},
    ),
]
REFUSED = [
    (CHAT, {}),
    (CHAT, body(temperatur=1)),
    (CHAT, body(temperature=3)),
    (CHAT, body(n=17)),
    (CHAT, body(stop=["x"] * 17)),
    (CHAT, body({"type": "picture"})),
    (COMPLETIONS, {"prompt": "one", "best_of": 2}),
    (GENERATE, {"text": "Hi", "extra_key": "tenant"}),
]


class Reader:
    """Checks values against the document, and notes the fields of replies that it has met."""

    def __init__(self):
        self.document = copy.deepcopy(openapi.document())
        schemas = self.document["components"]["schemas"]
        self.replies = {name: schemas[name] for name in openapi.REPLIES.components}
        for schema in self.replies.values():
            schema["additionalProperties"] = False  # published open, so that a release may add
        self.unmet = {field for schema in self.replies.values() for field in schema["properties"]}

    def validator(self, schema):
        return Draft202012Validator(schema | {"components": self.document["components"]})

    def takes(self, path, request):
        (content,) = self.document["paths"][path]["post"]["requestBody"]["content"].values()
        return self.validator(content["schema"]).is_valid(request)

    def check(self, path, response):
        responses = self.document["paths"][path][response.request.method.lower()]["responses"]
        described = responses[str(response.status_code)]
        if "$ref" in described:
            described = self.document["components"]["responses"][str(response.status_code)]
        kind = response.headers["content-type"].partition(";")[0]
        validator = self.validator(described["content"][kind].get("schema", {}))
        if kind == "text/plain":
            return validator.validate(response.text)
        events = [line[6:] for line in response.text.split("\n") if line.startswith("data: {")]
        assert events or kind == JSON
        for text in events or [response.text]:
            validator.validate(json.loads(text, object_hook=self._meet))
        return None

    def _meet(self, value):
        self.unmet -= value.keys()
        return value


@pytest.fixture(scope="module")
def front(tiny_omni, omni_thinker):
    flags = (f"--thinkers={omni_thinker.address}", "--served-name=omni", "--workers=1")
    with Tier("preprocessor", tiny_omni, *flags, "--adapters=tuned=/adapter") as preprocessor:
        yield preprocessor


def test_the_server_gives_the_document(front):
    assert front.http.get("/openapi.json").json() == json.loads(json.dumps(openapi.document()))


def test_replies_have_the_fields_that_are_described_and_no_others(front, tiny_omni):
    reader = Reader()
    added = json.loads((tiny_omni / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    (think,) = (number for number, token in added.items() if token["content"] == "<think>")
    reasoning = (CHAT, body(logit_bias={think: 100}, max_tokens=3))
    for path, request in [*TAKEN, reasoning]:
        usage = {} if path == GENERATE else {"stream_options": {"include_usage": True}}
        for sent in (request, request | {"stream": True} | usage):
            assert reader.takes(path, sent), sent
            reader.check(path, front.http.post(path, json=sent).raise_for_status())

    for path, request in (
        ("/tokenize", {"prompt": "Hi", "return_token_strs": True}),
        ("/detokenize", {"tokens": [1, 2]}),
        ("/inspect", body(VIDEO, PDF)),
    ):
        assert reader.takes(path, request), request
        reader.check(path, front.http.post(path, json=request).raise_for_status())

    tools = [{"type": "function", "name": "f", "parameters": NOTHING}]
    thinking = {"logit_bias": {think: 100}, "max_output_tokens": 3}
    for fields in (
        {"max_output_tokens": 2, "include": ["message.output_text.logprobs"]},
        {"max_output_tokens": 40, "tools": tools, "tool_choice": "required"},
        thinking,
        thinking | {"reasoning": {"summary": "auto"}},
    ):
        for stream in (False, True):
            sent = {"input": "Hi.", "temperature": 0, "stream": stream} | fields
            assert reader.takes(RESPONSES, sent), sent
            reader.check(RESPONSES, front.http.post(RESPONSES, json=sent).raise_for_status())

    scored = {"include[]": "logprobs"}
    formats = ({"response_format": name} for name in ("text", "verbose_json"))
    for form in (scored, scored | {"stream": "true"}, *formats):
        sent = {"data": form | {"max_completion_tokens": 2}, "files": {"file": samples.tone(0.3)}}
        reader.check(TRANSCRIPTIONS, front.http.post(TRANSCRIPTIONS, **sent).raise_for_status())

    reader.check("/v1/models/{name}", front.http.get("/v1/models/other"))
    for path, operations in reader.document["paths"].items():
        if "get" in operations and path != "/openapi.json":
            reader.check(path, front.http.get(path.format(name="omni")).raise_for_status())
    assert not reader.unmet


def test_what_the_document_rules_out_is_refused(front):
    reader = Reader()
    for path, request in REFUSED:
        assert not reader.takes(path, request), request
        response = front.http.post(path, json=request)
        assert response.status_code == 400, request
        reader.check(path, response)
