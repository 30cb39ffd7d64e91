"""All that the last release recorded of its public surface is still there.

Its files come from git history. `test_snapshots.py` holds today's files to today's code.
"""

import pytest

from testbed import last_release
from testbed.needs import ROOT
from tests.surface import losses
from tests.surface.schemas import Comparison

RECORDS = {
    "docs/openapi.json": losses.api,
    "docs/reference/api.md": losses.error_codes,
    "docs/reference/settings.md": losses.flag_defaults,
    "docs/reference/resource.md": losses.conditions,
    "crds/omnipipelines.yaml": losses.resource,
    "charts/omnipipe/values.schema.json": losses.chart_schema,
    "charts/omnipipe/monitoring/alerts.yaml": losses.alerts,
    "tests/surface/values.yaml": losses.chart_defaults,
    "tests/surface/commands.yaml": losses.commands,
    "tests/surface/metrics.yaml": losses.metrics,
    "pyproject.toml": losses.extras,
}

# Differences in the files that no program written against the release can meet. A corrected wrong
# result belongs here too, and in the install guide's section on upgrades.
HARMLESS = {
    "docs/openapi.json": [
        # The first token of a prompt has null. The release refused to score prompts.
        *(
            f"POST {route} 200 {kind}.{field}: may now be null"
            for kind in ("json", "event-stream")
            for route, field in (
                ("/v1/completions", "choices[].logprobs.token_logprobs[]"),
                ("/v1/completions", "choices[].logprobs.top_logprobs[]"),
                ("/generate", "meta_info.output_token_logprobs[][0]"),
                ("/generate", "meta_info.output_top_logprobs[][][0]"),
            )
        ),
        # For a batch of prompts, or `n` above 1, which the release refused.
        "POST /generate 200 json: may now be array",
        # It had no effect then, and has none now.
        "POST /generate json.sampling_params.spaces_between_special_tokens: "
        "the default was True and is None",
        # It is a list now, and a form sends a list of one as it sends a lone value.
        "POST /v1/audio/transcriptions form-data.include: 'logprobs' is gone",
    ],
    "crds/omnipipelines.yaml": [
        # Without `speechGpus`, the first is the release's own rule, and the second always holds.
        "v1alpha1.spec.thinker: a new rule, 'with speechGpus must equal the nvidia.com/gpu of "
        "resources.limits, which they set'",
        "v1alpha1.spec.thinker: a new rule, 'needs speech: true, and gpus of at least 1'",
    ],
    # A process still has one series of it.
    "tests/surface/metrics.yaml": ["omnipipe_model_info digest: is new"],
}


def released(path):
    return last_release.text(path.replace("docs/reference/", "docs/"))


@pytest.mark.parametrize("path", RECORDS)
def test_nothing_that_was_released_is_removed_or_narrowed(path):
    found = RECORDS[path](released(path), (ROOT / path).read_text())
    assert sorted(found) == sorted(HARMLESS.get(path, ()))


@pytest.mark.parametrize(
    ("file", "was", "becomes", "loss"),
    [
        ("openapi.json", '"/healthz"', '"/alive"', "GET /healthz: is gone"),
        ("openapi.json", '"top_k"', '"topk"', "json.top_k: is gone"),
        ("openapi.json", '"cached_tokens"', '"cached"', "cached_tokens: is gone"),
        ("openapi.json", '"low"', '"small"', "detail: 'low' is gone"),
        ("openapi.json", '"Server-Timing"', '"Timing"', "200 Server-Timing: is gone"),
        ("openapi.json", '"text/plain"', '"text/html"', "text/plain: is gone"),
        ("openapi.json", '"security": []', '"security": [{"a": []}]', "other credentials"),
        ("api.md", "| 409 |", "| 400 |", "409 source_changed: is gone"),
        ("settings.md", "| 2048 |", "| 1024 |", "--default-max-tokens N (2048): is gone"),
        ("settings.md", "\\|float16", "", "--dtype"),
        ("settings.md", "Default: the CPU quota", "Default: 1", "--workers"),
        ("resource.md", "`NameTaken`", "`Taken`", "NameTaken: is gone"),
        ("omnipipelines.yaml", "cacheClaim:", "claim:", "spec.model.cacheClaim: is gone"),
        ("omnipipelines.yaml", "readyReplicas:", "ready:", "thinker.readyReplicas: is gone"),
        ("omnipipelines.yaml", "default: 600", "default: 60", "drainTimeout: the default was"),
        ("omnipipelines.yaml", "self.matches(", "self.contains(", "a new rule"),
        ("omnipipelines.yaml", "served: true", "served: false", "v1alpha1: is not served"),
        ("omnipipelines.yaml", "scale:", "other:", "v1alpha1 scale: is gone"),
        ("values.schema.json", '"minimum": 0', '"minimum": 1', "replicas: minimum is now 1"),
        ("alerts.yaml", "alert: Omni", "alert: Any", "is gone"),
        ("values.yaml", "replicas: '2'", "replicas: '1'", "replicas: was 2 and is 1"),
        ("commands.yaml", "omnipipe ask:", "omnipipe say:", "omnipipe ask: is gone"),
        ("commands.yaml", "--voice:", "--speaker:", "--voice: is gone"),
        ("commands.yaml", "$OMNIPIPE_URL", "$URL", "omnipipe ask --url: was"),
        ("commands.yaml", "NO_GPU: 17", "NO_GPU: 18", "NO_GPU: was 17 and is 18"),
        ("commands.yaml", "  question:", "  --a: option, required\n  question:", "--a: is new"),
        ("metrics.yaml", "omnipipe_load:", "omnipipe_work:", "omnipipe_load: is gone"),
        ("metrics.yaml", "  state: pinned", "  kind: pinned", "bytes state: is gone"),
        ("metrics.yaml", "hit|miss", "hit", "result miss: is gone"),
        ("metrics.yaml", "|0.0025|", "|", "le 0.0025: is gone"),
        ("pyproject.toml", "serve = ", "all = ", "serve: is gone"),
    ],
)
def test_a_loss_is_found(file, was, becomes, loss):
    (path,) = (path for path in RECORDS if path.endswith(file))
    text = released(path)
    assert any(loss in line for line in RECORDS[path](text, text.replace(was, becomes)))


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ({"type": "number"}, {"type": "integer"}),
        ({"type": ["string", "null"]}, {"anyOf": [{"type": "string"}]}),
        ({"type": "string"}, {"enum": ["a", "b"]}),
        ({"maximum": 2}, {"maximum": 1}),
        ({"type": "integer", "minimum": 1}, {"const": 1}),
        ({}, {"pattern": "a"}),
        ({}, {"required": ["a"]}),
        ({}, {"additionalProperties": False}),
        ({"items": {}}, {"items": {"maxLength": 1}}),
    ],
)
def test_an_input_may_widen_but_not_narrow(wide, narrow):
    inputs = Comparison({}, {})
    assert inputs.losses(wide, narrow, "")
    assert not inputs.losses(narrow, wide, "")


def test_a_reply_may_gain_a_field_but_not_drop_one_or_make_it_null():
    def reply(*required, **types):
        return {"required": required, "properties": {n: {"type": t} for n, t in types.items()}}

    old, replies = reply("a", a="integer"), Comparison({}, {}, is_reply=True)
    assert replies.losses(old, reply("a", "b", a="integer", b="string"), "") == []
    assert replies.losses(old, reply(a="integer"), "") == [".a: may now be absent"]
    assert replies.losses(old, reply("a", a=["integer", "null"]), "") == [".a: may now be null"]
