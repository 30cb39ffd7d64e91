"""OmniPipeline manifests for tests."""

import copy

from omnipipe_operator.api.pipeline import API_VERSION, KIND


def merged(base, patch):
    """As a JSON merge patch: None removes a field."""
    if not (isinstance(base, dict) and isinstance(patch, dict)):
        return copy.deepcopy(patch)
    fields = base | {key: merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in fields.items() if value is not None}


def resource(name="omni", **spec):
    spec = merged({"model": {"source": "hf://acme/one"}}, spec)
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}


def conditions(pipeline):
    return {each["type"]: each for each in pipeline.get("status", {}).get("conditions", [])}
