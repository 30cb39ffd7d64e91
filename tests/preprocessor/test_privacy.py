"""No text that a client sends reaches a log or a trace.

The fields come from the OpenAPI document and from the types of a call's events, so a new route or
field is covered as it is added.
"""

import json

import pytest
from websockets.exceptions import InvalidStatus

from omnipipe.preprocessor.api.realtime.client_events import BY_TYPE
from testbed import samples
from testbed.caller import Caller, frame
from testbed.samples.speech import silence, spoken
from testbed.stack import Stack, eventually
from tests.preprocessor.asking import ROUTE, body, part

pytestmark = pytest.mark.slow

MARKER = "zqxmarker"
VALID = {
    ROUTE: {"messages": [{"role": "user", "content": "Hi."}]},
    "/generate": {"text": "Hi."},
    "/tokenize": {"prompt": "Hi."},
    "/inspect": {"messages": [{"role": "user", "content": "Hi."}]},
    "/v1/responses": {"input": "Hi."},
}
"""What a route needs beyond the fields that its schema requires."""


class Planter:
    def __init__(self, document, url):
        self._schemas = document["components"]["schemas"]
        # As plain text, as a URL, as a broken regex or grammar, and as schemas that are refused.
        self._objects = [
            {"$ref": url},
            {"type": "string", "pattern": f"({MARKER}"},
            {"type": "object", "properties": {MARKER: {"type": MARKER}}},
        ]
        self._texts = [MARKER, url, f"({MARKER}", *map(json.dumps, self._objects[:2])]

    def resolved(self, schema):
        if "allOf" in schema:
            return self.resolved(schema["allOf"][0])
        return self._schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def planted(self, schema, seen=()):
        """Values of this schema, each with the marker in one place."""
        if schema.get("$ref") in seen:
            return
        seen, schema = (*seen, schema.get("$ref", "")), self.resolved(schema)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            for choice in choices:
                yield from self.planted(choice, seen)
        elif "properties" in schema:
            least = self.least(schema)
            yield least | {MARKER: MARKER}
            for name, field in schema["properties"].items():
                yield from (least | {name: value} for value in self.planted(field, seen))
        elif schema.get("type") == "array":
            yield from ([value] for value in self.planted(schema.get("items", {}), seen))
        elif "enum" in schema or "const" in schema:
            yield MARKER
        elif schema.get("type") in ("string", "object", None):
            yield from self._objects if schema.get("type") == "object" else self._texts

    def least(self, schema):
        schema = self.resolved(schema)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self.least(choices[0])
        if "properties" in schema:
            needed = {*schema.get("required", ()), "type"} & set(schema["properties"])
            return {name: self.least(schema["properties"][name]) for name in needed}
        if schema.get("type") == "array":
            return [self.least(schema.get("items", {}))]
        plain = {"string": "a", "object": {}}.get(schema.get("type"), 1)
        return schema.get("const") or schema.get("enum", [plain])[0]


def plant_in_a_call(server, url):
    """The types of the events in which the marker came back."""
    for options in ({"model": MARKER}, {"options": {"origin": f"https://{MARKER}.example"}}):
        with pytest.raises(InvalidStatus):
            Caller(server, **options)
    hearing = {"transcription": {"prompt": MARKER}}
    audio = {"input": hearing, "output": {"max_frames": 1}}
    with Caller(server, key=MARKER, instructions=MARKER, audio=audio) as caller:
        caller.write(MARKER, id=MARKER)
        caller.stream(spoken("stop") + silence(0.8))
        caller.until("conversation.item.input_audio_transcription.completed")
        caller.socket.send(MARKER)
        caller.socket.send(MARKER.encode())
        caller.send("conversation.item.create", item=frame(MARKER.encode()))
        for kind, event in BY_TYPE.items():
            schema = event.model_json_schema()
            planter = Planter({"components": {"schemas": schema.get("$defs", {})}}, url)
            for fields in planter.planted(schema):
                # The planter's own values for what a session must have would all be refused.
                for name in {"session", "response"} & fields.keys():
                    given = fields[name].items()
                    fields[name] = {key: value for key, value in given if MARKER in f"{key}{value}"}
                caller.socket.send(json.dumps(fields))
                if kind == "response.create":
                    caller.send("response.cancel")
        caller.send("response.cancel", response_id=MARKER, event_id="the last")
        while caller.read().get("error", {}).get("event_id") != "the last":
            pass
        caller.socket.close(1000, MARKER)
    return {event["type"] for event in caller.events if MARKER in json.dumps(event)}


def test_a_marker_in_any_text_field_of_any_route_reaches_no_log_or_trace(
    tiny_omni, collector, origin
):
    url = f"{origin.url}/{MARKER}?signature={MARKER}"
    with Stack(
        tiny_omni,
        "--log-level=debug",
        thinker=["--engine=transformers", "--speech"],
        preprocessor=["--allowed-hosts=127.0.0.1", "--default-max-tokens=1"],
        env=collector.environment,
    ) as stack:
        http, statuses = stack.preprocessor.http, set()
        document = http.get("/openapi.json").json()
        planter = Planter(document, url)
        posts = {path: each["post"] for path, each in document["paths"].items() if "post" in each}
        for path, operation in posts.items():
            for kind, content in operation["requestBody"]["content"].items():
                fields = planter.resolved(content["schema"])["properties"]
                least = planter.least(content["schema"]) | VALID.get(path, {})
                for name, field in [*fields.items(), (MARKER, {})]:
                    for value in planter.planted(field):
                        if kind == "application/json":
                            response = http.post(path, json=least | {name: value})
                        else:
                            file = {"file": (f"{MARKER}.wav", samples.tone(0.1))}
                            response = http.post(path, data={name: str(value)}, files=file)
                        assert response.status_code < 500, (path, name, value, response.text)
                        statuses.add((path, response.status_code))

        schema = {"type": "json_schema", "json_schema": {"schema": {"$ref": url}}}
        refusal = http.post(ROUTE, json=body(model=stack.model, response_format=schema))
        assert MARKER in refusal.text, "the thinker's refusal should quote it to the client"
        http.post(ROUTE, json=body(part("image", MARKER.encode()), model=stack.model))
        http.post(f"{ROUTE}?{MARKER}", content=MARKER, headers={"Authorization": MARKER})
        for path in (f"/{MARKER}", f"/v1/models/{MARKER}"):
            http.get(path)

        echoed = plant_in_a_call(stack.url, url)
        assert {"error", "session.updated", "conversation.item.added", "response.done"} <= echoed

        last = "0af7651916cd43dd8448eb211c80319c"
        trace = {"traceparent": f"00-{last}-b7ad6b7169203331-01"}
        http.post(ROUTE, json=body(model=stack.model), headers=trace)
        eventually(lambda: len({span[1] for span in collector.spans if span[0] == last}) == 2)
        assert {path for path, _ in statuses} == {path for path, code in statuses if code == 200}
        assert origin.requests
        assert MARKER.encode() not in collector.received
        for tier in (stack.preprocessor, stack.thinker):
            assert "request=" in tier.log()
            assert MARKER not in tier.log() + tier.http.get("/metrics").text
